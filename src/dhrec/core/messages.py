"""Notes go to the `dhrec` logger, warnings to Python's warnings. The command prints both."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

note = logging.getLogger("dhrec").info


class DHRecWarning(UserWarning):
    """The work went on, but left something out."""


def warn(message: str) -> None:
    warnings.warn(message, DHRecWarning, stacklevel=3)


@dataclass(frozen=True)
class Progress:
    """One finished step of long work. `validation` is NDCG@20, where it was measured."""

    stage: str
    done: int
    total: int
    loss: float | None = None
    validation: float | None = None


Listener = Callable[[Progress], None]


@dataclass(frozen=True)
class Message:
    """A note or a warning on its way from another process."""

    text: str
    is_warning: bool


def repeat(message: Message) -> None:
    (warn if message.is_warning else note)(message.text)


class _Collector(logging.Handler):
    def __init__(self, collect: Callable[[Message], None]) -> None:
        super().__init__()
        self.collect = collect

    def emit(self, record: logging.LogRecord) -> None:
        self.collect(Message(record.getMessage(), False))


@contextmanager
def collecting(collect: Callable[[Message], None]) -> Iterator[None]:
    """Hand this process's notes and warnings to a function."""
    logger, handler = logging.getLogger("dhrec"), _Collector(collect)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", DHRecWarning)
            warnings.showwarning = lambda text, *_, **__: collect(Message(str(text), True))
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
