"""A store in a local folder."""

import os
import shutil
from pathlib import Path

from oncoflow.digests import folder_digests
from oncoflow.files import move_folder, temporary_path_in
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
            _sync(partial)
            try:
                os.link(partial, target)  # Unlike a rename, a link never replaces.
            except FileExistsError:
                return False
        _sync(target.parent)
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
                _sync(path)
        move_folder(built, target)
        _sync(target.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(path: Path) -> None:
    """Flush a file's contents, or a folder's entries, to disk so that they survive a power loss."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
