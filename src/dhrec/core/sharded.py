"""Work on a log that is cut into shards. One machine has a single shard, and a cluster one for each worker."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
Result = TypeVar("Result")


def total(results: Sequence[Any]) -> Any:
    """The sum of numbers or arrays, or of tuples of them place by place. Results that are None give None."""
    if isinstance(results[0], tuple):
        return tuple(total(part) for part in zip(*results, strict=True))
    return None if results[0] is None else reduce(add, results)


class Sharded(Generic[Value]):
    """A value for each shard. This class holds them all in one process, and `OnWorkers` holds them on a cluster.

    The methods call `function(value, *arguments)` where the value is. An argument that is `Sharded` too stands for
    that shard's own value, and a `Pool` for that shard's own threads. Arrays that come back may be read-only.
    """

    def __init__(self, *values: Value) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    @property
    def alone(self) -> Value | None:
        """The value, if there is just one and this process holds it."""
        return self._values[0] if len(self._values) == 1 else None

    def at(self, shard: int, function: Callable[..., Result], *arguments: Any) -> Result:
        own = [each._values[shard] if isinstance(each, Sharded) else each for each in (self, *arguments)]
        return function(*own)

    def each(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        return [self.at(shard, function, *arguments) for shard in range(len(self))]

    def summed(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return total(self.each(function, *arguments))

    def mapped(self, function: Callable[..., Result], *arguments: Any) -> "Sharded[Result]":
        """Each result stays with its shard."""
        return Sharded(*self.each(function, *arguments))

    def exchanged(self, function: Callable[..., Sequence[Result]], *arguments: Any) -> "Sharded[list[Result]]":
        """The function gives a piece for every shard. Each shard gets its pieces, in the order of their senders."""
        return Sharded(*map(list, zip(*self.each(function, *arguments), strict=True)))

    def beside(self, values: Sequence[Result]) -> "Sharded[Result]":
        """These values, one with each shard."""
        return Sharded(*values)
