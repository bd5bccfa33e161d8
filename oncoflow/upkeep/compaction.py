"""Moves the loose entries of the prediction log into packs, and deletes packs whose retention period has ended.

A loose entry is a file of its own, and a pack is a compressed archive of many. A stream is one process's hash-chained
log, and a segment is a range of its entries. An anchor, under `witnesses/`, is a marker that an entry was written.

A pack is written, then listed in its day's index, then read back, and only then are its loose entries removed. A
compaction that is killed at any point therefore loses nothing, and the next one goes on from there.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import groupby, takewhile

from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.store.chain import LogEntry, StoreDamaged
from oncoflow.store.packs import Expiry, IndexRecord, Segment, Streams, expiry_of, pack_bytes, stream_logs

_PACK_LINES = 10_000  # `trace` unpacks a whole pack.
_READ_THREADS = 8


@dataclass
class Compaction:
    """How many entries were packed and into how many packs, and the damage that kept others from being packed."""

    entries: int = 0
    packs: int = 0
    damage: list[str] = field(default_factory=list)


def count_loose_entries(store: Store) -> int:
    """The number of entries that a compaction would pack."""
    logs = (Streams(store, name) for name in stream_logs(store))
    return sum(len(streams.loose_numbers(stream)) for streams in logs for stream in streams.loose())


def compact(store: Store) -> Compaction:
    """Pack every intact loose entry, also of streams that are still being written."""
    result = Compaction()
    for streams in (Streams(store, name) for name in stream_logs(store)):
        for day, loose in track(list(streams.loose_by_day().items()), f"Packing the log of {streams.name}"):
            try:
                _pack_day(streams, day, loose, result)
                _remove_packed(streams, day, loose)
            except StoreDamaged as damage:
                result.damage.append(damage.finding)
    return result


def expire(store: Store, days: int, by: str, *, dry_run: bool = False) -> int:
    """Delete the packs of each day whose newest line is over `days` old. Returns the number of lines."""
    now, lines = datetime.now(UTC), 0
    for streams in (Streams(store, name) for name in stream_logs(store)):
        loose = streams.loose_by_day() if dry_run else {}  # A real run has packed these first.
        for day in sorted(day for day in {*streams.days(), *loose} if day <= f"{now - timedelta(days):%Y-%m-%d}"):
            records = streams.index(day)
            kept = [part for n, record in enumerate(records) if not expiry_of(records, n) for part in record.segments]
            unpacked = _unpacked_entries(streams, records, loose.get(day, []), [])
            kept += [segment for batch in _batches(unpacked) for segment in _segments(batch)]
            if kept and max(segment.newest for segment in kept) < now - timedelta(days):
                record = IndexRecord(expiry=Expiry(time=now, by=by, days=days))
                if dry_run or store.append(streams.index_key(day), len(records), record.model_dump_json().encode()):
                    lines += sum(segment.lines for segment in kept)
    return lines


def remove_expired_packs(store: Store) -> None:
    """Remove the packs of each day that has expired, also any that a killed compaction never listed."""
    for streams in (Streams(store, name) for name in store.names("packs")):
        for day in store.names(f"packs/{streams.name}"):
            packs, records = store.listing(f"packs/{streams.name}/{day}"), streams.index(day)
            if expiries := [record.expiry for record in records if record.expiry]:
                kept = {record.pack for position, record in enumerate(records) if not expiry_of(records, position)}
                expired = {record.pack for record in records} - kept
                expired |= {
                    name for name, stored in packs.items() if stored.time < expiries[-1].time.timestamp() - 3600
                }
                doomed = (expired - kept) & packs.keys()
                for stream in {part.stream for one in records if one.pack in doomed for part in one.segments}:
                    store.purge_history(f"{streams.log_key(stream)}/")
                store.remove(streams.pack_key(day, name) for name in doomed)
                store.purge_history(f"packs/{streams.name}/{day}/")


def _pack_day(streams: Streams, day: str, loose: Sequence[str], result: Compaction) -> None:
    records = streams.index(day)
    entries = _unpacked_entries(streams, records, loose, result.damage)
    for position, batch in enumerate(_batches(entries), len(records)):
        data = pack_bytes(batch)
        record = IndexRecord(pack=hashlib.sha256(data).hexdigest(), segments=list(_segments(batch)))
        streams.store.create(streams.pack_key(day, record.pack), data)
        if not streams.store.append(streams.index_key(day), position, record.model_dump_json().encode()):
            return  # Another compaction is at work on this day.
        result.entries, result.packs = result.entries + len(batch), result.packs + 1


def _unpacked_entries(
    streams: Streams, records: Sequence[IndexRecord], loose: Sequence[str], damage: list[str]
) -> Iterator[LogEntry]:
    tails = {segment.stream: segment for record in records for segment in record.segments}
    return (entry for stream in loose for entry in _intact_entries(streams, stream, tails.get(stream), damage))


def _intact_entries(streams: Streams, stream: str, tail: Segment | None, damage: list[str]) -> Iterator[LogEntry]:
    """The loose entries after a stream's packed `tail`. They stop before any damage, which `verify` must still find."""
    store, log, anchors = streams.store, streams.log_key(stream), defaultdict(list)
    for number, digest_prefix in store.anchors(log):
        anchors[number].append(digest_prefix)
    first, previous = (tail.last + 1, tail.digest) if tail else (1, "")
    numbers = range(first, max(streams.loose_numbers(stream), default=0) + 1)
    # A folder is read fastest by one thread, and S3 by many.
    threads = _READ_THREADS if "://" in store.address else 1
    entries = thread_map(lambda number: store.entry(log, number), numbers, threads)
    try:
        for number, entry in zip(numbers, takewhile(bool, entries), strict=False):
            assert entry
            if entry.previous != previous or not all(map(entry.digest.startswith, anchors[number])):
                raise StoreDamaged(entry.key, "does not fit its chain or its anchor")
            previous = entry.digest
            yield entry
    except StoreDamaged as error:
        damage.append(error.finding)


def _batches(entries: Iterator[LogEntry]) -> Iterator[list[LogEntry]]:
    batch, lines = [], 0
    for entry in entries:
        batch.append(entry)
        if (lines := lines + entry.body.count(b"\n") + 1) >= _PACK_LINES:
            yield batch
            batch, lines = [], 0
    if batch:
        yield batch


def _segments(batch: Sequence[LogEntry]) -> Iterator[Segment]:
    for stream, group in groupby(batch, lambda entry: entry.key.split("/")[-2]):
        entries = list(group)
        first, last = (int(entry.key[-12:-6]) for entry in (entries[0], entries[-1]))
        yield Segment(
            stream=stream,
            first=first,
            last=last,
            previous=entries[0].previous,
            digest=entries[-1].digest,
            lines=sum(entry.body.count(b"\n") + 1 for entry in entries),
            newest=json.loads(entries[-1].body.rpartition(b"\n")[2])["time"],
        )


def _remove_packed(streams: Streams, day: str, loose: Sequence[str]) -> None:
    """Remove the loose entries and the anchors that an intact or expired pack covers."""
    store, records = streams.store, streams.index(day)
    if last_record := store.entry(streams.index_key(day), len(records)):
        store.anchor(last_record)  # A killed compaction may not have written it.
    files = {
        stream: {
            f"{root}/{name}": int(name[:6])
            for root in (streams.log_key(stream), f"witnesses/{streams.log_key(stream)}")
            for name in store.names(root)
            if name[:6].isdecimal()
        }
        for stream in loose
    }
    for position, record in enumerate(records):
        covered = [
            key
            for segment in record.segments
            for key, number in files.get(segment.stream, {}).items()
            if segment.first <= number <= segment.last
        ]
        if covered and not expiry_of(records, position):
            streams.packed_entries(day, position)
        store.remove(covered)
