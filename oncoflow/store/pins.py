"""Pins, by which a run tells `oncoflow gc` what it uses of the store's cache.

A run writes its pin and then waits for any sweep (a deletion pass of `gc`) to end. A sweep writes its marker and then
reads the pins. One of the two therefore always sees the other, and nothing is removed from under a run.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from oncoflow.errors import CacheDeleted, OncoflowError

if TYPE_CHECKING:
    from oncoflow.store.base import Store

RUN_VARIABLE = "ONCOFLOW_RUN"
PINS, SWEEPS = "work/pins", "work/sweeps"

# A marker outlasts its sweep by enough to allow for clocks that differ. A killed sweep delays a run by that long.
_SWEEP_SECONDS, _MARKER_SECONDS = 15, 60


def cache_entry(key: str) -> str:
    """The entry of the cache, `work/<area>/<name>`, that a key belongs to."""
    return "/".join(key.split("/")[:3])


class Pins:
    """The pins that one process writes for a run."""

    def __init__(self, store: "Store", run: str) -> None:
        self._store, self._run, self._markers = store, run, dict[str, str]()

    def add(self, key: str) -> None:
        """Keep the cache entry of a key from being swept."""
        if self._run and key.startswith("work/") and (entry := cache_entry(key)) not in self._markers:
            marker = f"{PINS}/{self._run}/{entry.removeprefix('work/').replace('/', '.', 1)}"
            self._store.create(marker, b"")
            while any(int(name) > time.time_ns() for name in self._store.names(SWEEPS) if name.isdecimal()):
                time.sleep(0.2)
            self._markers[entry] = marker

    def check(self) -> None:
        """Fail if the whole cache was deleted since the first pin, as erasing a patient's data does."""
        if (first := next(iter(self._markers.values()), None)) and self._store.read(first) is None:
            raise CacheDeleted


@contextmanager
def pinning(store: "Store", run: str) -> Iterator[None]:
    """Pin what the block uses, for work that is done in this process and not by a pipeline's steps."""
    earlier, store.pins = store.pins, Pins(store, run)
    try:
        yield
    finally:
        store.pins = earlier
        with suppress(OncoflowError, OSError):
            store.remove_folder(f"{PINS}/{run}")


def read_pins(store: "Store") -> dict[str, dict[str, float]]:
    """For each run, the cache entries that it has pinned and when it did."""
    pins: dict[str, dict[str, float]] = {}
    for name, stored in store.listing(PINS).items():
        run, _, entry = name.partition("/")
        pins.setdefault(run, {})[f"work/{entry.replace('.', '/', 1)}"] = stored.time
    return pins


@contextmanager
def sweeping(store: "Store") -> Iterator[float]:
    """Hold back new pins. Yields the `time.time()` by which the block must stop removing entries."""
    now = time.time_ns()
    store.create(marker := f"{SWEEPS}/{now + _MARKER_SECONDS * 10**9}", b"")
    try:
        yield now / 10**9 + _SWEEP_SECONDS
    finally:
        store.remove([marker])
