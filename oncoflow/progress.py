"""Progress events. The library emits them, and the caller decides how they are shown."""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_SECONDS_BETWEEN_EVENTS = 0.2


@dataclass(frozen=True)
class Event:
    """`done` of `total` units of the work named by `title`. A title holds no patient data."""

    title: str
    done: int
    total: int | None


Listener = Callable[[Event], None]

_listener: ContextVar[Listener] = ContextVar("listener", default=lambda event: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the events of the enclosed work to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def track[T](
    items: Iterable[T], title: str, total: int | None = None, size: Callable[[T], int] = lambda item: 1
) -> Iterator[T]:
    """Yield `items`, and report how far the loop has come."""
    emit = _listener.get()
    if total is None and isinstance(items, Sized):
        total = len(items)
    done, last_emitted = 0, time.monotonic()
    emit(Event(title, 0, total))
    try:
        for item in items:
            yield item
            done += size(item)
            if time.monotonic() - last_emitted > _SECONDS_BETWEEN_EVENTS and done != total:
                emit(Event(title, done, total))
                last_emitted = time.monotonic()
    finally:  # A loop that ends early also closes its progress bar.
        emit(Event(title, done, done))
