"""Writes and finds the lines of the prediction log, and of the logs of diagnoses and shadow predictions beside it.

Each process writes its own stream, a hash-chained log, so replicas never wait for one another. Lines that arrive during
a write are batched into the next one. An id encodes its position in the log, so no index is needed.
An anchor is a separate marker that an entry was written, which reveals the deletion of a stream's last entries.
"""

import heapq
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime

from pydantic import BaseModel

from oncoflow.errors import OncoflowError, user_errors
from oncoflow.store import Store
from oncoflow.store.chain import LogEntry, entry_key
from oncoflow.store.packs import Segment, Streams, start_time

ID = re.compile(r"([a-z][a-z0-9-]*(?:\.[a-z]+)?)-([0-9a-f]{16})-(\d{1,6})-\d{1,6}-[0-9a-f]{4}")
"""The name of a log, a stream, the entry's number, the line's position in it, and a random suffix."""

STREAM_ENTRIES, STREAM_SECONDS = 10_000, 86_400
_ANCHOR_DELAY_SECONDS = 1


class Line(BaseModel):
    """What every line of these logs has."""

    format: int = 1
    id: str = ""
    time: datetime


class NotRecorded(OncoflowError):
    """A line could not be recorded, so its result must not be returned."""


class StreamWriter:
    """Appends to the log `name`, from any number of threads. `failure` starts the message of a failed write."""

    def __init__(self, store: Store, name: str, failure: str) -> None:
        self._store, self._name, self._failure = store, name, failure
        self._waiting: list[tuple[Sequence[Line], Future[None]]] = []
        self._waiting_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._stream, self._count = "", 0
        self._last: LogEntry | None = None
        self._timer: threading.Timer | None = None

    def write(self, lines: Sequence[Line]) -> None:
        """Durably store lines, and set their ids. Raises `NotRecorded` on failure."""
        written: Future[None] = Future()
        with self._waiting_lock:
            self._waiting.append((lines, written))
        with self._write_lock:
            with self._waiting_lock:
                batch, self._waiting = self._waiting, []
            if batch:
                self._write(batch)
        written.result()

    def anchor(self) -> None:
        """Write the anchor of the last entry."""
        self._timer = None
        if last := self._last:
            self._store.anchor(last)

    def _write(self, batch: list[tuple[Sequence[Line], Future[None]]]) -> None:
        try:
            with user_errors():
                self._append([line for lines, _ in batch for line in lines])
        except BaseException as error:
            self._count = STREAM_ENTRIES  # The entry may or may not have been written, so start a new stream.
            for _, written in batch:
                is_expected = isinstance(error, OncoflowError)
                written.set_exception(NotRecorded(f"{self._failure} {error}") if is_expected else error)
        else:
            for _, written in batch:
                written.set_result(None)

    def _append(self, lines: list[Line]) -> None:
        if not self._stream or self._count >= STREAM_ENTRIES or time.time() > start_time(self._stream) + STREAM_SECONDS:
            if self._last:
                self._store.anchor(self._last)
            self._stream, self._count, self._last = f"{int(time.time()):08x}{secrets.token_hex(4)}", 0, None
        for index, line in enumerate(lines):
            line.id = f"{self._name}-{self._stream}-{self._count + 1}-{index}-{secrets.token_hex(2)}"
        key = entry_key(f"predictions/{self._name}/{self._stream}", self._count + 1)
        body = "\n".join(line.model_dump_json() for line in lines).encode()
        entry = LogEntry(key, body, self._last.digest if self._last else "")
        if not self._store.add(entry):
            raise OncoflowError("Something else wrote to this process's stream.")
        self._count, self._last = self._count + 1, entry
        if self._timer is None:  # The log anchor is written in the background, so the request does not wait for it.
            self._timer = threading.Timer(_ANCHOR_DELAY_SECONDS, self.anchor)
            self._timer.daemon = True
            self._timer.start()


class LineReader[L: Line]:
    """Reads the log `name`, whose lines are of one type."""

    def __init__(self, store: Store, name: str, line_type: type[L]) -> None:
        self._streams, self._type = Streams(store, name), line_type

    def find(self, identifier: str) -> L | None:
        """The line with an id. Raises `Expired` if its retention has ended."""
        match = ID.fullmatch(identifier.strip().lower())
        if not match or match[1] != self._streams.name:
            return None
        return next((line for line in self._lines(match[2], int(match[3])) if line.id == match[0]), None)

    def newest_first(self, since: datetime = datetime.fromtimestamp(STREAM_SECONDS, UTC)) -> Iterator[L]:  # noqa: B008
        """The lines of all streams since a given time, newest first. Entries are read only as they are needed."""
        earliest = since.timestamp() - STREAM_SECONDS
        # A loose entry is a file of its own. Compaction moves runs of entries (segments) into archives (packs).
        loose = {
            stream: self._streams.loose_numbers(stream)
            for stream in self._streams.loose()
            if start_time(stream) >= earliest
        }
        packed, expired = dict[str, Segment](), defaultdict[str, int](int)
        for segment, expiry in self._streams.segments(f"{datetime.fromtimestamp(earliest, UTC):%Y-%m-%d}"):
            packed[segment.stream] = segment
            expired[segment.stream] = segment.last if expiry else expired[segment.stream]

        def backwards(stream: str) -> Iterator[tuple[datetime, L | None]]:
            segment, length = packed.get(stream), max(loose.get(stream) or [0])
            if segment and segment.last >= length:
                length = segment.last
                yield segment.newest, None  # The merge then opens this pack only once it has reached that time.
            for number in range(length, expired[stream], -1):
                yield from ((line.time, line) for line in reversed(self._lines(stream, number)))

        for moment, line in heapq.merge(*map(backwards, {*loose, *packed}), key=lambda pair: pair[0], reverse=True):
            if moment < since:
                return
            if line:
                yield line

    def _lines(self, stream: str, number: int) -> list[L]:
        body = self._streams.body(stream, number)
        return [self._type.model_validate_json(line) for line in body.split(b"\n")] if body else []
