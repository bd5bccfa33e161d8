"""The prediction log. A prediction is stored durably before it is returned to the caller.

Each process writes its own stream, a hash-chained log, so replicas never wait for one another. Predictions that arrive
during a write are batched into the next one. An id encodes its position in the log, so no index is needed.
An anchor is a separate marker that an entry was written, which reveals the deletion of a stream's last entries.
"""

import heapq
import re
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import BinaryIO, Literal, Self

from pydantic import BaseModel, Field

from oncoflow.bundle.prediction import Prediction, Status
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.store import Store
from oncoflow.store.chain import LogEntry, entry_key
from oncoflow.store.pseudonyms import Pseudonyms

ID = re.compile(r"([a-z][a-z0-9-]*)-([0-9a-f]{16})-(\d{1,6})-\d{1,6}-[0-9a-f]{4}")
CALLER_HEADER = "x-oncoflow-caller"
STAGING = "oncoflow-staging"
"""The caller's name when a staging step checks a new version."""

_STREAM_ENTRIES, _STREAM_SECONDS = 10_000, 86_400
_ANCHOR_DELAY_SECONDS = 1

Verb = Literal["predict", "explain", "slide", "loop", "breast", "exam"]


class Caller(BaseModel):
    """Who made a request: the name that they or their gateway gave, and their network address."""

    name: str = ""
    address: str = ""


class LoggedPrediction(BaseModel):
    """One line of the log.

    `verb` is the kind of request, `model` is the model's digest, and `image` is a keyed hash of the file. `signals`
    holds the image statistics that drift monitoring compares. An exam's `parts` are the ids of its breasts' results,
    and theirs are those of their images. `frames` decided a loop.
    """

    format: int = 1
    id: str = ""
    time: datetime
    caller: Caller
    verb: Verb
    model: str
    image: str
    status: Status
    label: str | None
    probabilities: dict[str, float] | None
    reason: str
    signals: dict[str, float]
    parts: list[str] = Field(default=[], exclude_if=lambda parts: not parts)
    frames: list[int] = Field(default=[], exclude_if=lambda frames: not frames)


class NotRecorded(OncoflowError):
    """A prediction could not be recorded, so it must not be returned."""


class PredictionLog:
    """Writes one model's predictions, from any number of threads."""

    def __init__(self, store: Store, name: str, digest: str) -> None:
        self._store, self._name, self._digest, self._key = store, name, digest, image_key(store)
        self._waiting: list[tuple[list[LoggedPrediction], Future[None]]] = []
        self._waiting_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._stream, self._count = "", 0
        self._last: LogEntry | None = None
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._anchor()

    def hash_of(self, file: bytes | None) -> str:
        """The keyed hash that the log stores in place of an image file."""
        return self._key.of_file(file) if file else ""

    def hash_of_stream(self, file: BinaryIO) -> str:
        """The same hash, of an open file."""
        return self._key.of_stream(file)

    def record(self, predictions: Sequence[tuple[Prediction, str]], caller: Caller, verb: Verb) -> None:
        """Durably store predictions, each with its file's hash, and set their ids. Raises `NotRecorded` on failure."""
        common = {"time": datetime.now(UTC), "caller": caller, "verb": verb, "model": self._digest}
        lines = [
            LoggedPrediction.model_validate(vars(prediction) | common | {"image": image_hash})
            for prediction, image_hash in predictions
        ]
        written: Future[None] = Future()
        with self._waiting_lock:
            self._waiting.append((lines, written))
        with self._write_lock:
            with self._waiting_lock:
                batch, self._waiting = self._waiting, []
            if batch:
                self._write(batch)
        written.result()
        for (prediction, _), line in zip(predictions, lines, strict=True):
            prediction.id = line.id

    def _write(self, batch: list[tuple[list[LoggedPrediction], Future[None]]]) -> None:
        try:
            with user_errors():
                self._append([line for lines, _ in batch for line in lines])
        except BaseException as error:
            self._count = _STREAM_ENTRIES  # The entry may or may not have been written, so start a new stream.
            for _, written in batch:
                message = f"The prediction could not be recorded, so none is given. {error}"
                written.set_exception(NotRecorded(message) if isinstance(error, OncoflowError) else error)
        else:
            for _, written in batch:
                written.set_result(None)

    def _append(self, lines: list[LoggedPrediction]) -> None:
        if (
            not self._stream
            or self._count >= _STREAM_ENTRIES
            or time.time() > _start_time(self._stream) + _STREAM_SECONDS
        ):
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
            self._timer = threading.Timer(_ANCHOR_DELAY_SECONDS, self._anchor)
            self._timer.daemon = True
            self._timer.start()

    def _anchor(self) -> None:
        self._timer = None
        if last := self._last:
            self._store.anchor(last)


def image_key(store: Store) -> Pseudonyms:
    """The key of the log's image hashes. It is separate from the patient pseudonym key, which servers never need."""
    return Pseudonyms(store, "log")


def find_prediction(store: Store, identifier: str) -> tuple[LoggedPrediction, LogEntry] | None:
    """The line with an id, and the entry that holds it."""
    match = ID.fullmatch(identifier.strip().lower())
    entry = match and store.entry(f"predictions/{match[1]}/{match[2]}", int(match[3]))
    if not (match and entry):
        return None
    return next(((line, entry) for line in _lines(entry) if line.id == match[0]), None)


def newest_first(store: Store, name: str, since: datetime) -> Iterator[LoggedPrediction]:
    """A study's predictions from all replicas since a given time, newest first. Entries are read lazily."""

    def backwards(log: str) -> Iterator[LoggedPrediction]:
        for number in range(len(store.names(log)), 0, -1):
            entry = store.entry(log, number)
            for line in reversed(_lines(entry) if entry else []):
                if line.time < since:
                    return
                yield line

    streams = [
        stream
        for stream in store.names(f"predictions/{name}")
        if _start_time(stream) + _STREAM_SECONDS >= since.timestamp()
    ]
    return heapq.merge(
        *(backwards(f"predictions/{name}/{stream}") for stream in streams), key=lambda line: line.time, reverse=True
    )


def _start_time(stream: str) -> int:
    return int(stream[:8], 16)


def _lines(entry: LogEntry) -> list[LoggedPrediction]:
    return [LoggedPrediction.model_validate_json(line) for line in entry.body.split(b"\n")]
