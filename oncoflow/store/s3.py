"""A store under an S3 prefix."""

import hashlib
import shutil
import threading
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from oncoflow.digests import digest, file_digest, folder_digests
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, copy_folder, move_folder, remove_atomically, temporary_folder_in
from oncoflow.parallel import thread_map
from oncoflow.read_range import ReadRange
from oncoflow.store.base import Store, Stored
from oncoflow.store.bucket import Bucket
from oncoflow.store.chain import StoreDamaged

LOCAL_BYTES, MIN_FREE_SHARE = 4 * 2**30, 0.2
"""A process keeps this many bytes of shards on its disk, and more while this share of the disk is free.

By default, the kubelet evicts pods from a node with less than 10% to 15% free.
"""

_INDEX = "index.json"
_WRITERS = 8
_RACE_COUNT, _RACE_BODIES = 40, (b"first", b"second")


class _Index(BaseModel):
    upload: str = Field(pattern="^[0-9a-f]{32}$")
    files: dict[str, str]


class S3Store(Store):
    """S3 has no folders, so each upload gets its own prefix, and an index written last names the valid upload."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self.address = address
        self._bucket = Bucket(address)
        self.local = cache_folder() / "stores" / digest(self._bucket.endpoint, address)[:16]
        self._local_bytes = 0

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
                self._keep_copy(scratch / upload, upload)
        return cached

    def readers(self, key: str) -> dict[str, ReadRange]:
        self.keep_from_gc(key)
        if self._has_room() or (index := self._index(key)) is None or (self.local / "folders" / index.upload).is_dir():
            return super().readers(key)
        return {name: partial(self._bucket.read_range, f"{key}/{index.upload}/{name}") for name in index.files}

    def _has_room(self) -> bool:
        disk = shutil.disk_usage(cache_folder())
        return self._local_bytes < LOCAL_BYTES or disk.free > MIN_FREE_SHARE * disk.total

    def _keep_copy(self, folder: Path, upload: str) -> None:
        self._local_bytes += sum(path.stat().st_size for path in folder.rglob("*"))
        move_folder(folder, self.local / "folders" / upload)

    def listing(self, prefix: str) -> dict[str, Stored]:
        return {
            name: Stored(item.size or 0, item.last_modified.timestamp() if item.last_modified else 0)
            for name, item in self._bucket.objects(prefix, recursive=True).items()
        }

    def remove(self, keys: Iterable[str]) -> None:
        self._bucket.remove(keys)

    def remove_folder(self, key: str) -> None:
        keys = [f"{key}/{name}" for name in self.listing(key)]
        self.remove(key for key in keys if key.endswith(f"/{_INDEX}"))
        self._remove_uploads([key for key in keys if not key.endswith(f"/{_INDEX}")])

    def replace(self, key: str, data: bytes) -> None:
        self._bucket.overwrite(key, data)

    def rewrite(self, key: str, files: Mapping[str, bytes]) -> None:
        if files:
            with temporary_folder_in(self.local / "folders") as built:
                copy_folder(self.folder(key), built)
                for name, data in files.items():
                    (built / name).write_bytes(data)
                self.replace(f"{key}/{_INDEX}", self._upload(key, built).model_dump_json().encode())
        if index := self._index(key):
            others = (name for name in self.listing(key) if name.partition("/")[0] not in (_INDEX, index.upload))
            self._remove_uploads([f"{key}/{name}" for name in others])

    def abandoned_uploads(self, area: str) -> dict[str, Stored]:
        objects, names = self.listing(area), self.names(area)
        indexes = thread_map(lambda name: self._index(f"{area}/{name}"), names, _WRITERS)
        valid = {f"{name}/{index.upload}" for name, index in zip(names, indexes, strict=True) if index}
        return {
            f"{area}/{name}": stored
            for name, stored in objects.items()
            if name.count("/") > 1 and "/".join(name.split("/")[:2]) not in valid
        }

    def purge_history(self, prefix: str) -> None:
        self._bucket.remove_earlier_versions(prefix)

    def clear_local_copies(self) -> None:
        copies = [folder for folder in self.local.glob("folders/[!.]*") if not (folder / "bundle.json").exists()]
        for folder in (*copies, self.local / "work"):
            remove_atomically(folder, self.local)

    def _remove_uploads(self, keys: list[str]) -> None:
        """Remove objects, and this machine's copies of the uploads that they belong to."""
        for upload in {part for key in keys for part in key.split("/") if len(part) == 32}:
            if (cached := self.local / "folders" / upload).is_dir():
                remove_atomically(cached, cached.parent)
        self.remove(keys)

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

    def has_folder(self, key: str) -> bool:
        return self._index(key) is not None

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
        index = self._upload(key, built)
        if self.create(f"{key}/{_INDEX}", index.model_dump_json().encode()) and self._has_room():
            self._keep_copy(built, index.upload)

    def _upload(self, key: str, built: Path) -> _Index:
        index = _Index(upload=uuid.uuid4().hex, files=folder_digests(built))
        for name in index.files:
            self._bucket.upload(f"{key}/{index.upload}/{name}", built / name)
        return index

    def _index(self, key: str) -> _Index | None:
        data = self.read(f"{key}/{_INDEX}")
        try:
            return None if data is None else _Index.model_validate_json(data)
        except ValidationError:
            raise StoreDamaged(f"{key}/{_INDEX}", "has changed") from None
