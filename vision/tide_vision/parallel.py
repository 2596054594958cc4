"""Parallel work whose result does not depend on the number of threads."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import TypeVar

import torch

from tide_schema.runtime import map_ahead

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_HELD = 8
_lock = threading.Lock()
_open: list[tuple[int, int]] = []
"""For each open pool, the thread that opened it and the number of threads that torch had before any did."""


class ImagePool:
    """Threads that each run torch on one thread. Without a `pool`, the caller's own thread does the work."""

    def __init__(self, pool: ThreadPoolExecutor | None = None, threads: int = 1) -> None:
        self._pool, self._threads = pool, threads

    def each(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """A function's values, in order."""
        return list((self._pool.map if self._pool else map)(function, items))

    def stream(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """As `each`, but only a few values are computed before they are asked for."""
        return map_ahead(function, items, 4 * self._threads, self._pool) if self._pool else map(function, items)

    def total(self, function: Callable[[_Item], _Result], items: Sequence[_Item]) -> _Result:
        """The sum of a function's values, added in a fixed order and a few at a time."""
        chunks = (items[start : start + _HELD] for start in range(0, len(items), _HELD))
        return reduce(add, (reduce(add, self.each(function, chunk)) for chunk in chunks))


@contextmanager
def image_pool(device: torch.device | None = None) -> Iterator[ImagePool]:
    """Make torch single-threaded for a while, and yield a pool of as many threads as it had.

    A sum split between threads rounds differently for each thread count. Whole pictures on single threads
    give the same bits on any count. MPS dies if two threads use it, so work that is on that `device`, or may be,
    stays on the caller's thread.
    """
    on_mps = device.type == "mps" if device else torch.backends.mps.is_available()
    with _lock:
        caller, threads = threading.get_ident(), _open[0][1] if _open else torch.get_num_threads()
        _open.append((caller, threads))
        _use_one_thread()
    try:
        with ThreadPoolExecutor(threads, initializer=_use_one_thread) as pool:
            yield ImagePool(None if on_mps else pool, threads)
    finally:
        with _lock:
            _open.remove((caller, threads))
            if (caller, threads) not in _open:
                torch.set_num_threads(threads)


def _use_one_thread() -> None:
    torch.get_num_threads()  # A thread's first call sets its count, and would undo the next line.
    torch.set_num_threads(1)
