"""The PACS gateway's durable state: the images that wait for a result, and the results that wait for delivery.

An image is acknowledged only once it is on disk. One transaction stores a result's objects and marks its images as
answered, so after a crash a study is either assessed afresh or has exactly those objects sent again.
"""

import fcntl
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from oncoflow.errors import OncoflowError
from oncoflow.exams.results import ImageResult
from oncoflow.files import sync_to_disk

_MAX_RETRY_SECONDS = 300
_ABANDONED_SECONDS = 3600
_IMAGE_RESULTS = TypeAdapter(list[ImageResult])
# An instance has a `file` until it is answered. A study's `images` holds the results of those that were.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS studies (
    key TEXT PRIMARY KEY, uid TEXT, changed REAL, results INTEGER DEFAULT 0, report TEXT DEFAULT '',
    images BLOB DEFAULT '[]', failures INTEGER DEFAULT 0, retry_at REAL DEFAULT 0);
CREATE TABLE IF NOT EXISTS instances (
    uid TEXT, study TEXT, received REAL, file TEXT, bytes INTEGER, PRIMARY KEY (uid, study));
CREATE INDEX IF NOT EXISTS waiting ON instances (study) WHERE file IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_uid ON studies (uid);
CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY, created REAL, data BLOB, failures INTEGER DEFAULT 0, retry_at REAL DEFAULT 0);
"""


@dataclass(frozen=True)
class WaitingStudy:
    """A study with unanswered `files`, by their instance UIDs. `results` counts its earlier results."""

    key: str
    files: dict[str, Path]
    earlier: list[ImageResult]
    results: int
    report_uid: str


@dataclass(frozen=True)
class Backlog:
    """How much waits, and since when."""

    studies: int
    bytes: int
    objects: int
    oldest: float | None


class Spool:
    """A folder that only its owner can read, and only one gateway can use. Any thread may call it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = (folder / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise OncoflowError(f"Another gateway is using {folder}. Stop it, or choose another --state.") from None
        self._database, self._images, self.incoming = folder / "state.sqlite", folder / "images", folder / "incoming"
        shutil.rmtree(self.incoming, ignore_errors=True)
        for subfolder in (self._images, self.incoming):
            subfolder.mkdir(mode=0o700, exist_ok=True)
        self._database.touch(0o600)
        with self._transaction() as database:
            database.executescript(_SCHEMA)
            waiting = {file for (file,) in database.execute("SELECT file FROM instances WHERE file IS NOT NULL")}
        for orphan in (path for path in self._images.iterdir() if path.name not in waiting):
            orphan.unlink()

    def close(self) -> None:
        """Let another gateway use the folder."""
        self._lock.close()

    def knows(self, study_uid: str, instance_uid: str) -> bool:
        """Whether an instance has been received before."""
        query = "SELECT 1 FROM instances i JOIN studies s ON s.key = i.study WHERE i.uid = ? AND s.uid = ?"
        return bool(self._query(query, instance_uid, study_uid))

    def add(self, key: str, study_uid: str, instance_uid: str, file: Path | None) -> bool:
        """Keep a file from `incoming`, or with None only note an instance. Returns False for one that is known."""
        name, now = secrets.token_hex(16), time.time()
        if file:
            sync_to_disk(file)
            os.link(file, self._images / name)
            sync_to_disk(self._images)
        with self._transaction() as database:
            values = instance_uid, key, now, file and name, file.stat().st_size if file else 0
            if is_new := database.execute("INSERT OR IGNORE INTO instances VALUES (?, ?, ?, ?, ?)", values).rowcount:
                database.execute(
                    "INSERT INTO studies (key, uid, changed) VALUES (?, ?, ?) "
                    "ON CONFLICT DO UPDATE SET changed = excluded.changed",
                    (key, study_uid, now),
                )
        if not is_new:
            (self._images / name).unlink(missing_ok=True)
        return bool(is_new)

    def keep_waiting(self, study_uid: str) -> None:
        """Note that more of a study is still to come."""
        self._query("UPDATE studies SET changed = ? WHERE uid = ?", time.time(), study_uid)

    def next_study(self, unchanged_since: float) -> WaitingStudy | None:
        """The study that has waited longest, among those that have received nothing since a given time."""
        for key, images, results, report in self._query(
            "SELECT key, images, results, report FROM studies WHERE changed <= ? AND retry_at <= ? "
            "AND key IN (SELECT study FROM instances WHERE file IS NOT NULL) ORDER BY failures, changed LIMIT 1",
            unchanged_since,
            time.time(),
        ):
            files = self._query("SELECT uid, file FROM instances WHERE study = ? AND file IS NOT NULL", key)
            paths = {uid: self._images / name for uid, name in sorted(files)}
            earlier = [image for image in _IMAGE_RESULTS.validate_json(images) if image.file not in paths]
            return WaitingStudy(key, paths, earlier, results, report)
        return None

    def answer(self, study: WaitingStudy, images: list[ImageResult], report_uid: str, objects: Sequence[bytes]) -> None:
        """Queue a result's objects, if there are any, and delete the images that it answers.

        An image whose result has no receipt (the model server's signature) is forgotten, so that it can be sent again.
        """
        with self._transaction() as database:
            database.executemany(
                "INSERT INTO outbox (created, data) VALUES (?, ?)", [(time.time(), data) for data in objects]
            )
            database.executemany(
                "UPDATE instances SET file = NULL WHERE study = ? AND uid = ?",
                [(study.key, uid) for uid in study.files],
            )
            database.executemany(
                "DELETE FROM instances WHERE study = ? AND uid = ? AND file IS NULL",
                [(study.key, image.file) for image in images if not image.receipt],
            )
            database.execute(
                "UPDATE studies SET images = ?, results = ?, report = ?, failures = 0 WHERE key = ?",
                (_IMAGE_RESULTS.dump_json(images), study.results + bool(objects), report_uid, study.key),
            )
        for path in study.files.values():
            path.unlink(missing_ok=True)

    def postpone_study(self, study: WaitingStudy) -> None:
        """Try a study again later, after twice the last wait."""
        self._postpone("studies", "key", study.key)

    def next_object(self) -> tuple[int, bytes] | None:
        """The number and the bytes of the next object to deliver."""
        query = "SELECT id, data FROM outbox WHERE retry_at <= ? ORDER BY id LIMIT 1"
        return next(iter(self._query(query, time.time())), None)

    def delivered(self, number: int) -> None:
        """Delete an object that the PACS has acknowledged."""
        self._query("DELETE FROM outbox WHERE id = ?", number)

    def postpone_object(self, number: int | None) -> None:
        """Try an object again later. With None, every object that is due waits."""
        for (due,) in [(number,)] if number else self._query("SELECT id FROM outbox WHERE retry_at <= ?", time.time()):
            self._postpone("outbox", "id", due)

    def backlog(self) -> Backlog:
        """What waits now."""
        ((studies, size, received),) = self._query(
            "SELECT count(DISTINCT study), total(bytes), min(received) FROM instances WHERE file IS NOT NULL"
        )
        ((objects, created),) = self._query("SELECT count(*), min(created) FROM outbox")
        return Backlog(studies, int(size), objects, min(filter(None, (received, created)), default=None))

    def forget(self, before: float) -> None:
        """Drop answered studies that have not changed since a given time, and files of broken transfers."""
        with self._transaction() as database:
            database.execute(
                "DELETE FROM studies WHERE changed < ? AND key NOT IN (SELECT study FROM instances WHERE file NOTNULL)",
                (before,),
            )
            database.execute("DELETE FROM instances WHERE study NOT IN (SELECT key FROM studies)")
        for path in self.incoming.iterdir():
            if path.is_file() and path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                path.unlink(missing_ok=True)

    def _postpone(self, table: str, column: str, value: object) -> None:
        self._query(
            f"UPDATE {table} SET retry_at = ? + min(?, 1 << min(failures, 20)), failures = failures + 1 "
            f"WHERE {column} = ?",
            time.time(),
            _MAX_RETRY_SECONDS,
            value,
        )

    def _query(self, statement: str, *values: object) -> list[tuple]:
        with self._transaction() as database:
            return database.execute(statement, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._database, timeout=60)) as database, database:
            database.execute("PRAGMA secure_delete = ON")  # A delivered overlay must not linger in free pages.
            yield database
