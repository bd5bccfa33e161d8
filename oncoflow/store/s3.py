"""A store under an S3 prefix."""

import hashlib
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from oncoflow.digests import digest, file_digest, folder_digests
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, move_folder, temporary_folder_in
from oncoflow.parallel import thread_map
from oncoflow.store.base import Store
from oncoflow.store.bucket import Bucket
from oncoflow.store.chain import StoreDamaged

_INDEX = "index.json"
_WRITERS = 8
_RACE_COUNT, _RACE_BODIES = 40, (b"first", b"second")


class _Index(BaseModel):
    upload: str = Field(pattern="^[0-9a-f]{32}$")
    files: dict[str, str]


class S3Store(Store):
    """S3 has no folders, so each upload gets its own prefix, and an index written last names the valid upload."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._bucket = Bucket(address)
        self.local = cache_folder() / "stores" / digest(self._bucket.endpoint, address)[:16]

    def read(self, key: str) -> bytes | None:
        return self._bucket.read(key)

    def create(self, key: str, data: bytes) -> bool:
        return self._bucket.create(key, data)

    def names(self, prefix: str) -> list[str]:
        return sorted(name.rstrip("/") for name in self._bucket.objects(prefix, recursive=False))

    def find_folder(self, key: str) -> Path | None:
        if (index := self._index(key)) is None:
            return None
        upload = index.upload
        cached = self.local / "folders" / upload
        if not cached.is_dir():
            with temporary_folder_in(cached.parent) as scratch:
                for name, expected in index.files.items():
                    file = (scratch / upload / name).resolve()
                    inside = file.is_relative_to(scratch.resolve())
                    fetched = inside and self._bucket.download(f"{key}/{upload}/{name}", file)
                    if not fetched or file_digest(file) != expected:
                        raise StoreDamaged(f"{key}/{name}", "has changed or is missing")
                move_folder(scratch / upload, cached)
        return cached

    def discard(self, key: str) -> None:
        prefix = f"work/{key}".rstrip("/")
        keys = [f"{prefix}/{name}" for name in self._bucket.objects(prefix, recursive=True)]
        list(thread_map(self._bucket.remove, keys, _WRITERS))

    def check(self) -> None:
        folder = f"checks/{uuid.uuid4().hex}"
        try:
            keys = [f"work/{folder}/{number}" for number in range(_RACE_COUNT)]
            is_safe = list(thread_map(self._race, keys, _WRITERS))
        finally:
            self.discard(folder)
        if not all(is_safe):
            raise OncoflowError(
                f"The S3 service at {self._bucket.endpoint} let two writers create the same object, so it would lose "
                "records. Use one that honours If-None-Match, such as AWS S3, MinIO, or SeaweedFS 4.18 or later."
            )

    def _race(self, key: str) -> bool:
        """Race two writers, then try a late third. True if only the one whose bytes were stored reported success."""
        start = threading.Barrier(2)

        def write(body: bytes) -> bool:
            start.wait()
            return self.create(key, body)

        with ThreadPoolExecutor(2) as pool:
            winners = list(compress(_RACE_BODIES, pool.map(write, _RACE_BODIES)))
        # There is no winner if the winner's reply was lost and its request was sent again.
        return not self.create(key, b"late") and winners in ([], [self.read(key)])

    def read_from(self, key: str, name: str) -> bytes:
        index = self._index(key)
        return (self.read(f"{key}/{index.upload}/{name}") if index else None) or b""

    def digests(self, key: str) -> dict[str, str] | None:
        if (index := self._index(key)) is None:
            return None
        names = self._bucket.objects(prefix := f"{key}/{index.upload}", recursive=True)
        actual = {name: hashlib.sha256(self.read(f"{prefix}/{name}") or b"").hexdigest() for name in names}
        if differing := sorted(name for name, _ in set(actual.items()) ^ set(index.files.items())):
            raise StoreDamaged(f"{key}/{differing[0]}", f"differs from what {_INDEX} says of it")
        return actual

    def publish(self, key: str, built: Path) -> None:
        index = _Index(upload=uuid.uuid4().hex, files=folder_digests(built))
        for name in index.files:
            self._bucket.upload(f"{key}/{index.upload}/{name}", built / name)
        if self.create(f"{key}/{_INDEX}", index.model_dump_json().encode()):
            move_folder(built, self.local / "folders" / index.upload)

    def _index(self, key: str) -> _Index | None:
        data = self.read(f"{key}/{_INDEX}")
        try:
            return None if data is None else _Index.model_validate_json(data)
        except ValidationError:
            raise StoreDamaged(f"{key}/{_INDEX}", "has changed") from None
