"""A store in a local folder."""

import os
import shutil
from pathlib import Path

from oncoflow.digests import folder_digests
from oncoflow.files import move_folder, sync_to_disk, temporary_path_in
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
        _make_folder(target.parent)
        with temporary_path_in(self.local) as partial:
            partial.write_bytes(data)
            sync_to_disk(partial)
            try:
                os.link(partial, target)  # Unlike a rename, a link never replaces.
            except FileExistsError:
                return False
        sync_to_disk(target.parent)
        return True

    def names(self, prefix: str) -> list[str]:
        return sorted(path.name for path in (self.local / prefix).glob("[!.]*"))

    def find_folder(self, key: str) -> Path | None:
        return self.local / key if (self.local / key).is_dir() else None

    def discard(self, key: str) -> None:
        shutil.rmtree(self.local / "work" / key, ignore_errors=True)

    def check(self) -> None:
        """Only one of two writers can make a hard link, so there is nothing to check."""

    def read_from(self, key: str, name: str) -> bytes:
        return self.read(f"{key}/{name}") or b""

    def digests(self, key: str) -> dict[str, str] | None:
        return folder_digests(self.local / key) if self.find_folder(key) else None

    def publish(self, key: str, built: Path) -> None:
        target = self.local / key
        _make_folder(target.parent)
        if not key.startswith("work/"):
            for path in (*built.rglob("*"), built):
                sync_to_disk(path)
        move_folder(built, target)
        sync_to_disk(target.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_to_disk(folder.parent)
