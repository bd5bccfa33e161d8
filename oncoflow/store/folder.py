"""A store in a local folder."""

import os
import shutil
from pathlib import Path

from oncoflow.files import move_folder, scratch_in
from oncoflow.store.base import Store


class FolderStore(Store):
    """Keys are paths under one root, which only its owner can read when oncoflow creates it."""

    def __init__(self, root: Path) -> None:
        self.address = str(root)
        self.local = root
        root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def read(self, key: str) -> bytes | None:
        try:
            return (self.local / key).read_bytes()
        except FileNotFoundError:
            return None

    def create(self, key: str, data: bytes) -> bool:
        target = self.local / key
        with scratch_in(target.parent) as scratch:
            with (scratch / "object").open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            try:
                os.link(scratch / "object", target)  # Unlike a rename, a link never replaces.
            except FileExistsError:
                return False
        return True

    def names(self, prefix: str) -> list[str]:
        return sorted(path.name for path in (self.local / prefix).glob("[!.]*"))

    def find_folder(self, key: str) -> Path | None:
        return self.local / key if (self.local / key).is_dir() else None

    def discard(self, key: str) -> None:
        shutil.rmtree(self.local / "work" / key, ignore_errors=True)

    def publish(self, key: str, built: Path) -> None:
        move_folder(built, self.local / key)
