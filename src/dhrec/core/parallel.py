"""Threads over serial kernels.

Numba's own pool aborts the process when two threads call into it, and threaded BLAS
sums in an order that depends on the thread count. So kernels and BLAS run serially,
on tasks that share no output, and only this pool runs them side by side.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from dhrec.core.limits import BLAS_THREAD_VARIABLES, MAX_THREADS, check_whole
from dhrec.core.machine import usable_cores

Task = TypeVar("Task")
Result = TypeVar("Result")

# Below this much work a second thread costs more than it saves.
LEAST_SHARED_WORK = 4096
# Each range takes this share of the work that is left for a thread. The last are short, so all threads end together.
RANGES_PER_THREAD, RANGE_SHARE = 4, 0.7
REUSED_BYTES = 31 << 20


class Pool:
    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self._cuts = 1 - (1 - RANGE_SHARE / threads) ** np.arange(1, threads * RANGES_PER_THREAD)
        self._helpers = ThreadPoolExecutor(max(threads - 1, 1), thread_name_prefix="dhrec")

    def map(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """Results in the order of the tasks. The calling thread works too."""
        results: list[Any] = [None] * len(tasks)
        waiting = list(range(len(tasks)))[::-1]

        def drain() -> None:
            try:
                while (number := _pop(waiting)) is not None:
                    results[number] = work(tasks[number])
            finally:
                waiting.clear()

        helpers = [self._helpers.submit(drain) for _ in range(min(self.threads, len(tasks)) - 1)]
        try:
            drain()
        finally:
            wait(helpers)
        for helper in helpers:
            helper.result()
        return results

    def rows(self, kernel: Callable[..., object], rows: int | np.ndarray, *arguments: object) -> None:
        """Call kernel(start, stop, *arguments) over a row count, or over a CSR index pointer."""
        count, work = (len(rows) - 1, int(rows[-1]) // 8) if isinstance(rows, np.ndarray) else (rows, rows)
        if self.threads == 1 or work < LEAST_SHARED_WORK:
            kernel(0, count, *arguments)
            return
        if isinstance(rows, np.ndarray):
            cuts = rows.searchsorted((self._cuts * int(rows[-1])).astype(rows.dtype))
        else:
            cuts = (self._cuts * count).astype(int)
        self.map(lambda span: kernel(*span, *arguments), list(pairwise([0, *cuts.tolist(), count])))

    def elementwise(self, function: np.ufunc, *tables: np.ndarray, out: np.ndarray) -> np.ndarray:
        """function(*tables, out=out), by ranges of rows."""

        def apply(start: int, stop: int) -> None:
            function(*(table[start:stop] for table in tables), out=out[start:stop])

        self.rows(apply, len(out))
        return out

    def close(self) -> None:
        self._helpers.shutdown()


def _pop(waiting: list[int]) -> int | None:
    try:
        return waiting.pop()
    except IndexError:
        return None


SERIAL = Pool()


class _SerialBlas:
    """The BLAS limit is process-wide, so the first caller sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        if any(os.environ.get(variable) != "1" for variable in BLAS_THREAD_VARIABLES):
            # SciPy brings its own BLAS, and only a loaded one can be limited.
            import scipy.linalg  # noqa: F401

        with self._lock:
            if self._callers == 0:
                self._limit.enter_context(threadpool_limits(1, user_api="blas"))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                self._limit.close()


serial_blas = _SerialBlas()


@contextmanager
def thread_pool(threads: int | None) -> Iterator[Pool]:
    """A pool of that many threads, BLAS included. None takes every usable core."""
    pool = Pool(usable_cores() if threads is None else check_whole("threads", threads, 1, MAX_THREADS))
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it would hand each
    # tile's arrays back to the system, and fault them in again for the next.
    np.empty(REUSED_BYTES, np.uint8)
    try:
        with serial_blas:
            yield pool
    finally:
        pool.close()


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
