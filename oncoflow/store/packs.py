"""Reads the streams of a log such as a study's predictions, whether their entries are loose or packed.

A stream is the hash-chained log that one process writes, and its name starts with the time at which it began.
`oncoflow gc` moves loose entries, which are one object each, into packs. A pack is an xz file of entries' bodies with a
blank line between them, from which their digests are computed again. Each day has a hash-chained index of the packs of
the streams that began then.
"""

import hashlib
import lzma
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby

from pydantic import BaseModel

from oncoflow.errors import OncoflowError
from oncoflow.parallel import thread_map
from oncoflow.store.base import Store
from oncoflow.store.chain import LogEntry, StoreDamaged, entry_key

_SEPARATOR = b"\n\n"
_READ_THREADS = 8


class Segment(BaseModel):
    """The entries `first` to `last` of a stream. `previous` and `digest` are the chain's digests before and after."""

    stream: str
    first: int
    last: int
    previous: str
    digest: str
    lines: int
    newest: datetime


class Expiry(BaseModel):
    """Who ended the retention of the packs before this record, when, and under what period."""

    time: datetime
    by: str
    days: int


class IndexRecord(BaseModel):
    """An entry of a day's index: either a pack, by its SHA-256, or an expiry."""

    format: int = 1
    pack: str = ""
    segments: list[Segment] = []
    expiry: Expiry | None = None


class Expired(OncoflowError):
    """An entry was deleted because its retention period ended."""

    def __init__(self, expiry: Expiry) -> None:
        super().__init__(
            f"That record was deleted on {expiry.time:%Y-%m-%d} by {expiry.by}, under a retention period of "
            f"{expiry.days:,} days."
        )


def start_time(stream: str) -> int:
    """The Unix time at which a stream began."""
    return int(stream[:8], 16)


def day_of(stream: str) -> str:
    """The date, in UTC, on which a stream began."""
    return f"{datetime.fromtimestamp(start_time(stream), UTC):%Y-%m-%d}"


def pack_bytes(entries: Sequence[LogEntry]) -> bytes:
    """The pack of some entries."""
    return lzma.compress(_SEPARATOR.join(entry.body for entry in entries), preset=1)


def expiry_of(records: Sequence[IndexRecord], position: int) -> Expiry | None:
    """The expiry that covers the pack at a position of a day's index, if one does."""
    return next((record.expiry for record in records[position:] if record.expiry), None)


def stream_logs(store: Store) -> list[str]:
    """The names of all logs that are made of streams."""
    return sorted({name for root in ("predictions", "witnesses/predictions", "archives") for name in store.names(root)})


class Streams:
    """The streams under `predictions/<name>`. Entries may be packed while they are read."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self._indexes: dict[str, list[IndexRecord]] = {}
        self._unpack = lru_cache(8)(self._read_bodies)

    def log_key(self, stream: str) -> str:
        """The key of a stream's loose entries."""
        return f"predictions/{self.name}/{stream}"

    def index_key(self, day: str) -> str:
        """The key of a day's index."""
        return f"archives/{self.name}/{day}"

    def pack_key(self, day: str, pack: str) -> str:
        """The key of a pack."""
        return f"packs/{self.name}/{day}/{pack}"

    def loose(self) -> list[str]:
        """The streams that have loose entries or anchors, the markers under `witnesses/` that an entry was written."""
        roots = f"predictions/{self.name}", f"witnesses/predictions/{self.name}"
        return sorted({name for root in roots for name in self.store.names(root) if re.fullmatch("[0-9a-f]{16}", name)})

    def loose_by_day(self) -> dict[str, list[str]]:
        """Those streams, by the day on which they began."""
        return {day: list(streams) for day, streams in groupby(self.loose(), day_of)}

    def loose_numbers(self, stream: str) -> list[int]:
        """The numbers of a stream's loose entries, in order."""
        matches = (re.fullmatch(r"(\d{6})\.jsonl", name) for name in self.store.names(self.log_key(stream)))
        return [int(match[1]) for match in matches if match]

    def days(self) -> list[str]:
        """The days that have an index."""
        return self.store.names(f"archives/{self.name}")

    def index(self, day: str) -> list[IndexRecord]:
        """A day's index, as it is now."""
        records = [IndexRecord.model_validate_json(body) for body in self.store.entries(self.index_key(day))]
        self._indexes[day] = records
        return records

    def segments(self, since_day: str = "") -> list[tuple[Segment, Expiry | None]]:
        """Every packed segment of the streams that began on or after a day, in order, each with any expiry."""
        return [
            (segment, expiry_of(records, position))
            for records in thread_map(self.index, [day for day in self.days() if day >= since_day], _READ_THREADS)
            for position, record in enumerate(records)
            for segment in record.segments
        ]

    def body(self, stream: str, number: int) -> bytes | None:
        """An entry's body, or None if there never was one. Raises `Expired` if its retention has ended."""
        day = day_of(stream)
        if body := self._packed_body(self._indexes.get(day, []), stream, number):
            return body
        if entry := self.store.entry(self.log_key(stream), number):
            return entry.body
        # An entry is packed before its loose copy is removed, so the index is read again last.
        return self._packed_body(self.index(day), stream, number)

    def packed_entries(self, day: str, position: int) -> dict[str, LogEntry]:
        """The entries, by key, of the pack at a position of the day's index that was read last."""
        record, bodies, entries = self._indexes[day][position], iter(self._read_bodies(day, position)), {}
        for segment in record.segments:
            previous, log = segment.previous, self.log_key(segment.stream)
            for number in range(segment.first, segment.last + 1):
                entry = LogEntry(entry_key(log, number), next(bodies, b""), previous)
                entries[entry.key], previous = entry, entry.digest
            if previous != segment.digest:
                key = self.pack_key(day, record.pack)
                raise StoreDamaged(key, f"does not hold the entries of {log} that were written")
        return entries

    def _packed_body(self, records: Sequence[IndexRecord], stream: str, number: int) -> bytes | None:
        for position, record in enumerate(records):
            offset = 0
            for segment in record.segments:
                if segment.stream == stream and segment.first <= number <= segment.last:
                    if expiry := expiry_of(records, position):
                        raise Expired(expiry)
                    return self._unpack(day_of(stream), position)[offset + number - segment.first]
                offset += segment.last + 1 - segment.first
        return None

    def _read_bodies(self, day: str, position: int) -> list[bytes]:
        """The bodies in a pack. The hash-chained index vouches for its digest."""
        record = self._indexes[day][position]
        data = self.store.read(key := self.pack_key(day, record.pack))
        if data is None and (expiry := expiry_of(self.index(day), position)):
            raise Expired(expiry)
        if data is None or hashlib.sha256(data).hexdigest() != record.pack:
            raise StoreDamaged(key, "is missing" if data is None else "has changed")
        return lzma.decompress(data).split(_SEPARATOR)
