"""The interface of every store. `work/` holds its disposable cache.

Only `oncoflow gc` and `oncoflow erase` remove or replace anything outside that cache.
"""

import os
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from oncoflow.digests import folder_digests
from oncoflow.errors import OncoflowError
from oncoflow.files import temporary_folder_in
from oncoflow.read_range import ReadRange, read_range
from oncoflow.store.chain import CHECKSUM_MANIFEST, LogEntry, StoreDamaged, checksum_manifest, entry_key
from oncoflow.store.pins import RUN_VARIABLE, Pins

_CACHE_ID = "work/cache-id"


class Stored(NamedTuple):
    """An object's size in bytes, and the Unix time at which it was written."""

    size: int
    time: float


class Store(ABC):
    """Write-once objects and folders under `/`-separated keys."""

    address: str
    local: Path
    """The local folder that holds fetched and newly built folders."""

    def __init__(self) -> None:
        # A pin is a marker that keeps `oncoflow gc` from freeing a cache entry that this run uses.
        self.pins = Pins(self, os.environ.get(RUN_VARIABLE, ""))

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """An object's bytes, or None if it is absent."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write an object atomically and durably, unless it exists. True if this call wrote it."""

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """The sorted names directly under a prefix."""

    @abstractmethod
    def find_folder(self, key: str) -> Path | None:
        """A published folder on the local disk, for reading only, or None if it is absent."""

    @abstractmethod
    def publish(self, key: str, built: Path) -> None:
        """Publish a folder atomically under `key`, unless one is there. `built` may be moved."""

    @abstractmethod
    def read_from(self, key: str, name: str) -> bytes:
        """One file of a published folder, read from the store and not from a local cache. Empty if it is absent."""

    @abstractmethod
    def digests(self, key: str) -> dict[str, str] | None:
        """The SHA-256 of each file of a published folder, bypassing any local cache. None if the folder is absent."""

    @abstractmethod
    def listing(self, prefix: str) -> dict[str, Stored]:
        """Every object under a prefix, at any depth, by its relative name."""

    @abstractmethod
    def remove(self, keys: Iterable[str]) -> None:
        """Remove some objects."""

    @abstractmethod
    def remove_folder(self, key: str) -> None:
        """Remove everything under a key. A published folder is never seen half removed."""

    @abstractmethod
    def replace(self, key: str, data: bytes) -> None:
        """Overwrite an object atomically."""

    @abstractmethod
    def rewrite(self, key: str, files: Mapping[str, bytes]) -> None:
        """Replace some files of a published folder, each atomically."""

    def keys_starting(self, prefix: str) -> list[str]:
        """The sorted keys that start with a prefix and have no further `/`."""
        parent, _, start = prefix.rpartition("/")
        return [f"{parent}/{name}" for name in self.names(parent) if name.startswith(start)]

    def has_folder(self, key: str) -> bool:
        """Whether a folder is published. It is not fetched."""
        return self.find_folder(key) is not None

    def abandoned_uploads(self, area: str) -> dict[str, Stored]:
        """By key, the objects that interrupted writers left among the published folders under the prefix `area`."""
        return {}

    def clear_local_copies(self) -> None:  # noqa: B027
        """Remove what this machine has fetched from a remote store, except models, which a server may be using."""

    def purge_history(self, prefix: str) -> None:  # noqa: B027
        """Delete any earlier versions that the storage keeps of the objects whose keys start with a prefix."""

    @abstractmethod
    def check(self) -> None:
        """Fail if two writers could both create one object here, which would lose records."""

    def discard(self, key: str) -> None:
        """Remove everything under `work/<key>`."""
        self.remove_folder(f"work/{key}".rstrip("/"))

    def cache_id(self) -> str:
        """A random id that lasts as long as `work/`. Cache keys include it, so deleting `work/` invalidates them."""
        if self.read(_CACHE_ID) is None:
            self.check()  # This is the store's first run, or its first since `work/` was deleted.
            self.create(_CACHE_ID, secrets.token_hex(16).encode())
        return (self.read(_CACHE_ID) or b"").decode()

    def keep_from_gc(self, key: str) -> None:
        """Keep `oncoflow gc` from freeing a cached entry while the current run uses it."""
        self.pins.add(key)

    def folder(self, key: str) -> Path:
        """A folder that an earlier step published."""
        self.keep_from_gc(key)
        path = self.find_folder(key)
        if path is None:
            raise OncoflowError(
                f"The store {self.address} has lost {key}. Restore it, or delete the store's whole "
                "work/ folder and run again."
            )
        return path

    def readers(self, key: str) -> dict[str, ReadRange]:
        """A reader for each file of a published folder, by name. Unlike `folder`, this need not use the local disk."""
        return {path.name: partial(read_range, path) for path in self.folder(key).iterdir()}

    def build(self, key: str, builder: Callable[[Path], object]) -> Path:
        """The folder under `key`. If it is absent, `builder` first fills an empty one."""
        self.ensure(key, builder)
        return self.folder(key)

    def ensure(self, key: str, builder: Callable[[Path], object]) -> None:
        """Like `build`, but a folder that is already published is not fetched."""
        self.keep_from_gc(key)
        if not self.has_folder(key):
            with temporary_folder_in(self.local / "work") as scratch:
                built = scratch / "built"
                built.mkdir()
                builder(built)
                if not key.startswith(("work/", "bundles/")):  # A model bundle's manifest lists its checksums.
                    (built / CHECKSUM_MANIFEST).write_bytes(checksum_manifest(folder_digests(built)))
                self.pins.check()
                self.publish(key, built)

    def entry(self, log: str, number: int) -> LogEntry | None:
        """One entry of a hash-chained log, or None if it is absent."""
        stored = self.read(key := entry_key(log, number))
        return None if stored is None else LogEntry.from_bytes(key, stored)

    def entries(self, log: str) -> list[bytes]:
        """The body of every entry of a log, oldest first, once the chain has been checked."""
        bodies, previous = [], ""
        last_anchored = max((number for number, _ in self.anchors(log)), default=0)
        for number in range(1, max(last_anchored, len(self.names(log))) + 1):
            entry = self.entry(log, number)
            if entry is None or entry.previous != previous:
                raise StoreDamaged(
                    entry_key(log, number), "does not follow the entry before it" if entry else "is missing"
                )
            bodies.append(entry.body)
            previous = entry.digest
        return bodies

    def append(self, log: str, after: int, body: bytes) -> bool:
        """Add an entry to a log that holds `after` entries. False if another writer came first."""
        previous = self.entry(log, after) if after else None
        entry = LogEntry(entry_key(log, after + 1), body, previous.digest if previous else "")
        if added := self.add(entry):
            self.anchor(entry)
        return added

    def extend(self, log: str, body: bytes) -> None:
        """Add an entry to the end of a log, retrying if other writers append first."""
        after = len(self.names(log))
        while not self.append(log, after, body):
            after += 1

    def add(self, entry: LogEntry) -> bool:
        """Write an entry. False if a different entry has its key.

        An identical entry counts as success, since a write may be retried after its response was lost.
        """
        return self.create(entry.key, entry.to_bytes()) or self.read(entry.key) == entry.to_bytes()

    def anchor(self, entry: LogEntry) -> None:
        """Write a log anchor: a marker under `witnesses/` that an entry exists.

        A hash chain alone cannot reveal that its last entries were deleted.
        """
        with suppress(OncoflowError, OSError):  # The entry is valid without its anchor.
            self.create(f"witnesses/{entry.key.removesuffix('.jsonl')}-{entry.digest[:16]}", b"")

    def anchors(self, log: str) -> list[tuple[int, str]]:
        """The number and the digest prefix of each entry that has a log anchor."""
        matches = (re.fullmatch(r"(\d{6})-([0-9a-f]+)", name) for name in self.names(f"witnesses/{log}"))
        return [(int(match[1]), match[2]) for match in matches if match]
