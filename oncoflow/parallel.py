"""Divides work between threads, and between a pipeline's tasks."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map[T, R](function: Callable[[T], R], items: Iterable[T], workers: int = min(CORES, 16)) -> Iterator[R]:
    """`map` on several threads, in order, for work that releases the interpreter lock.

    Unlike `Executor.map`, it holds only a few results at a time.
    """
    if workers == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Part(NamedTuple):
    """One of `total` equal shares of some work, numbered from 0. As text it is numbered from 1, as in `2/8`."""

    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """The part that a text names."""
        number, total = map(int, text.split("/"))
        return cls(number - 1, total)

    def __str__(self) -> str:
        return f"{self.number + 1}/{self.total}"

    def of[T](self, items: Sequence[T]) -> Sequence[T]:
        """The items that fall to this part."""
        return items[self.number :: self.total]
