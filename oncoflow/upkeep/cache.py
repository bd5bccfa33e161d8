"""Frees the part of a store's cache that no run needs.

A pin is a marker that a run uses a cache entry, and a sweep is a round of deletion, during which new pins wait. A run
is kept if it is in progress, or if it is the newest or the newest finished one of its study (its configuration) and
mode. What those runs have pinned stays, and so does what earlier runs with the same inputs pinned, since KFP reuses
their steps.
"""

import json
import time
from collections import defaultdict
from dataclasses import dataclass, field
from operator import itemgetter

from oncoflow.audit.runs import find_outcome
from oncoflow.store import Store
from oncoflow.store.pins import PINS, SWEEPS, cache_entry, read_pins, sweeping

_WEEK_SECONDS = 7 * 86_400
_INPUTS = "work/inputs/"
# Runs do not pin these folders, so an entry is freed only once it is a week old, and while no run is in progress.
_UNPINNED_AREAS = ("acceptance", "checkpoints", "checks", "pipelines", "progress", "trials")
_PUBLISHED_AREAS = ("bundles", "cases", "evaluations", "tables", "weights")


@dataclass
class Garbage:
    """The size in bytes of each cache entry and each abandoned upload that can be freed, by key."""

    entries: dict[str, int] = field(default_factory=dict)
    uploads: dict[str, int] = field(default_factory=dict)
    kept_bytes: int = 0
    running: list[str] = field(default_factory=list)

    @property
    def by_area(self) -> dict[str, list[int]]:
        """The sizes of the things to free in each area of the cache."""
        sizes = defaultdict(list, {"abandoned uploads": list(self.uploads.values())} if self.uploads else {})
        for key, size in self.entries.items():
            sizes[key.rpartition("/")[0]].append(size)
        return dict(sorted(sizes.items()))


def find_garbage(store: Store, keep_days: float = 0) -> Garbage:
    """What `free` would remove. Runs of the last `keep_days` are kept too."""
    sizes, times = defaultdict[str, int](int), defaultdict[str, float](float)
    for name, stored in store.listing("work").items():
        if (entry := cache_entry(f"work/{name}")).count("/") == 2 and not entry.startswith((PINS, SWEEPS)):
            sizes[entry], times[entry] = sizes[entry] + stored.size, max(times[entry], stored.time)
    runs, week_ago = _Runs(store, keep_days), time.time() - _WEEK_SECONDS
    garbage = Garbage(running=runs.running)
    for entry, size in sizes.items():
        if runs.need(entry) or (entry.split("/")[1] in _UNPINNED_AREAS and times[entry] > week_ago):
            garbage.kept_bytes += size
        else:
            garbage.entries[entry] = size
    for area in _PUBLISHED_AREAS:
        uploads = store.abandoned_uploads(area)
        garbage.uploads |= {key: stored.size for key, stored in uploads.items() if stored.time < week_ago}
    return garbage


def free(store: Store, garbage: Garbage, keep_days: float = 0) -> int:
    """Remove the garbage, except what a run has pinned since it was found. Returns the number of bytes freed."""
    # The inputs go first, so that KFP reuses no step whose results are gone.
    pending, freed = sorted(garbage.entries, key=lambda entry: entry.startswith(_INPUTS)), 0
    while True:
        with sweeping(store) as deadline:
            runs = _Runs(store, keep_days)
            while pending and time.time() < deadline:
                if not runs.need(entry := pending.pop()):
                    store.remove_folder(entry)
                    store.remove([entry])  # On S3, a single object is no folder.
                    freed += garbage.entries[entry]
            if not pending:
                for run in runs.dropped:
                    store.remove_folder(f"{PINS}/{run}")
                break
    store.remove(f"{SWEEPS}/{name}" for name in store.names(SWEEPS) if name < str(time.time_ns()))
    store.remove(garbage.uploads)
    return freed + sum(garbage.uploads.values())


class _Runs:
    """The runs that have pins, as they stand now."""

    def __init__(self, store: Store, keep_days: float) -> None:
        pins, now = read_pins(store), time.time()
        inputs = {run: {entry for entry in entries if entry.startswith(_INPUTS)} for run, entries in pins.items()}
        kept, newest = set(), {}
        self.running: list[str] = []
        for run in sorted(pins, key=lambda run: min(pins[run].values())):
            outcome, age = find_outcome(store, run), now - max(pins[run].values())
            if outcome is None and age < _WEEK_SECONDS:
                self.running.append(run)
            if age < 86_400 * keep_days:
                kept.add(run)
            for kind in filter(None, (_study_and_mode(store, key) for key in inputs[run])):
                newest[kind, False] = newest[kind, outcome is not None and not outcome.failure] = run
        kept |= {*self.running, *newest.values()}
        kept_inputs = {key for run in kept for key in inputs[run]}
        kept |= {run for run in pins if inputs[run] & kept_inputs}
        self.dropped = pins.keys() - kept
        self._pinned = {entry for run in kept for entry in pins[run]}

    def need(self, entry: str) -> bool:
        return entry in self._pinned or (bool(self.running) and entry.split("/")[1] in _UNPINNED_AREAS)


def _study_and_mode(store: Store, key: str) -> tuple[str, str] | None:
    stored = store.read(key)  # A sweep that was killed may have removed it.
    return itemgetter("study", "mode")(json.loads(stored)) if stored else None
