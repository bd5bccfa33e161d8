"""Checks the hash chain and the anchors of an append-only log.

An anchor is a separate marker that an entry was written, which reveals its deletion. A stream is the log of one
process. An entry is loose (a file of its own), packed (in a compressed archive) or expired (deleted for its age).
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from oncoflow.store import Store
from oncoflow.store.chain import LogEntry, StoreDamaged, entry_key
from oncoflow.store.packs import Expired, Streams

Digests = Mapping[int, str | None]
"""The digest of each entry by its number, or None for one that exists but cannot be read."""


def log_findings(store: Store, log: str) -> Iterator[str]:
    """The damage to a log that is never packed."""
    return _LooseEntries(store, log).findings({})


def stream_findings(streams: Streams, day: str, loose: Sequence[str]) -> Iterator[str]:
    """The damage to the streams that began on one day. Those in `loose` have loose entries or anchors."""
    # Compaction packs an entry before it removes it, so the loose entries are read first.
    logs = {stream: _LooseEntries(streams.store, streams.log_key(stream)) for stream in loose}
    packed: dict[str, dict[int, str | None]] = defaultdict(dict)
    for position, record in enumerate(streams.index(day)):
        entries = {}
        try:
            entries = streams.packed_entries(day, position) if record.pack else {}
        except StoreDamaged as damage:
            yield damage.finding
        except Expired:
            pass
        for segment in (segment for segment in record.segments if segment.stream in logs):
            for number in range(segment.first, segment.last):
                entry = entries.get(entry_key(streams.log_key(segment.stream), number))
                packed[segment.stream][number] = entry.digest if entry else None
            packed[segment.stream][segment.last] = segment.digest
    for stream, log in logs.items():
        yield from log.findings(packed[stream])


class _LooseEntries:
    def __init__(self, store: Store, log: str) -> None:
        self._log, self._damage = log, list[str]()
        self._anchors = store.anchors(log)  # Read before the entries, since a running server may add to both.
        self._digests: dict[int, str | None] = {}
        self._previous: dict[int, str] = {}
        names = store.names(log)
        numbers = [int(match[1]) for name in names if (match := re.fullmatch(r"(\d{6})\.jsonl", name))]
        if len(numbers) < len(names):
            self._damage.append(f"{log} holds {len(names) - len(numbers)} file(s) that are not its entries.")
        for number in numbers:
            try:
                if (stored := store.read(key := entry_key(log, number))) is not None:
                    entry = LogEntry.from_bytes(key, stored)
                    self._digests[number], self._previous[number] = entry.digest, entry.previous
            except StoreDamaged as damage:
                self._digests[number] = None
                self._damage.append(damage.finding)

    def findings(self, packed: Digests) -> Iterator[str]:
        log, digests = self._log, {0: "", **self._digests, **packed}
        yield from self._damage
        last = max((*digests, *(number for number, _ in self._anchors)))
        if missing := [number for number in range(1, last + 1) if number not in digests]:
            more = f", and {len(missing) - 1} more" if missing[1:] else ""
            yield f"{entry_key(log, missing[0])} is missing{more}."
        for number, previous in self._previous.items():
            if digests.get(number - 1) not in (None, previous):
                yield f"{entry_key(log, max(number - 1, 1))} was replaced: the next entry follows another."
        for number, digest_prefix in self._anchors:
            if not (digests.get(number) or digest_prefix).startswith(digest_prefix):
                yield f"{entry_key(log, number)} was replaced."
