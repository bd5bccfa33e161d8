"""A store under an S3 prefix."""

import json
import uuid
from pathlib import Path

from oncoflow.digests import digest, file_digest
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, move_folder, scratch_in
from oncoflow.store.base import Store
from oncoflow.store.bucket import Bucket

_INDEX = "index.json"


class S3Store(Store):
    """S3 has no folders. Each upload gets its own prefix, and an index written last names the one that counts."""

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
        found = self.read(f"{key}/{_INDEX}")
        if found is None:
            return None
        index = json.loads(found)
        upload = uuid.UUID(index["upload"]).hex
        copy = self.local / "folders" / upload
        if not copy.is_dir():
            with scratch_in(copy.parent) as scratch:
                for name, expected in index["files"].items():
                    file = (scratch / upload / name).resolve()
                    inside = file.is_relative_to(scratch.resolve())
                    fetched = inside and self._bucket.download(f"{key}/{upload}/{name}", file)
                    if not fetched or file_digest(file) != expected:
                        raise OncoflowError(f"{self.address}/{key} is damaged. Restore it from a backup.")
                move_folder(scratch / upload, copy)
        return copy

    def discard(self, key: str) -> None:
        for name in self._bucket.objects(f"work/{key}", recursive=True):
            self._bucket.remove(f"work/{key}/{name}")

    def publish(self, key: str, built: Path) -> None:
        upload = uuid.uuid4().hex
        files = {path.relative_to(built).as_posix(): path for path in built.rglob("*") if path.is_file()}
        for name, path in files.items():
            self._bucket.upload(f"{key}/{upload}/{name}", path)
        index = {"upload": upload, "files": {name: file_digest(path) for name, path in files.items()}}
        if self.create(f"{key}/{_INDEX}", json.dumps(index).encode()):
            move_folder(built, self.local / "folders" / upload)
