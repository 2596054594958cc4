"""Parallel work whose result does not depend on the number of threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import TypeVar

import torch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_HELD = 8


class ImagePool:
    """Threads that each run torch on one thread."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool

    def each(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """A function's values, in order."""
        return list(self._pool.map(function, items))

    def total(self, function: Callable[[_Item], _Result], items: Sequence[_Item]) -> _Result:
        """The sum of a function's values, added in a fixed order and a few at a time."""
        chunks = (items[start : start + _HELD] for start in range(0, len(items), _HELD))
        return reduce(add, (reduce(add, self.each(function, chunk)) for chunk in chunks))


@contextmanager
def image_pool() -> Iterator[ImagePool]:
    """Make torch single-threaded for a while, and yield as many pool as it had threads.

    A sum split between threads rounds differently for each thread count. Whole pictures on single threads
    give the same bits on any count.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads, initializer=_use_one_thread) as pool:
            yield ImagePool(pool)
    finally:
        torch.set_num_threads(threads)


def _use_one_thread() -> None:
    torch.get_num_threads()  # A thread's first call sets its count, and would undo the next line.
    torch.set_num_threads(1)
