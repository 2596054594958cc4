"""Ordered parallel work that reads only a little ahead."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], ahead: int = 32, threads: ThreadPoolExecutor | None = None
) -> Iterator[R]:
    """`map` on `threads`, by default new ones, with at most `ahead` results waiting, so that memory stays flat."""
    with nullcontext(threads) if threads else ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
