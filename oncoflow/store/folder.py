"""A store in a local folder."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from oncoflow.digests import folder_digests
from oncoflow.files import move_folder, remove_atomically, sync_to_disk, temporary_path_in
from oncoflow.store.base import Store, Stored


class FolderStore(Store):
    """Keys are paths under one root, which only its owner can read when oncoflow creates it."""

    def __init__(self, root: Path) -> None:
        super().__init__()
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
        with temporary_path_in(self.local) as partial:
            partial.write_bytes(data)
            sync_to_disk(partial)
            while True:
                try:
                    _make_folder(target.parent)
                    os.link(partial, target)  # Unlike a rename, a link never replaces.
                    break
                except FileExistsError:
                    if target.parent.is_dir():
                        return False
                    raise
                except FileNotFoundError:  # `remove` has just taken the folder, which it found empty.
                    if not partial.exists():
                        raise
        with suppress(FileNotFoundError):
            sync_to_disk(target.parent)
        return True

    def names(self, prefix: str) -> list[str]:
        return sorted(path.name for path in (self.local / prefix).glob("[!.]*"))

    def find_folder(self, key: str) -> Path | None:
        return self.local / key if (self.local / key).is_dir() else None

    def listing(self, prefix: str) -> dict[str, Stored]:
        root, objects = self.local / prefix, {}
        for folder, subfolders, names in root.walk():
            subfolders[:] = [name for name in subfolders if not name.startswith(".partial-")]
            for name in names:
                with suppress(FileNotFoundError):
                    status = (path := folder / name).lstat()
                    objects[path.as_posix()[len(root.as_posix()) + 1 :]] = Stored(status.st_size, status.st_mtime)
        return objects

    def remove(self, keys: Iterable[str]) -> None:
        folders = set()
        for key in keys:
            (self.local / key).unlink(missing_ok=True)
            folders.add(key.rpartition("/")[0])
        for folder in (folder for folder in folders if folder.count("/") > 1):  # Such as one process's log.
            with suppress(OSError):  # It is not empty.
                (self.local / folder).rmdir()

    def remove_folder(self, key: str) -> None:
        remove_atomically(self.local / key, self.local)

    def replace(self, key: str, data: bytes) -> None:
        with temporary_path_in(self.local) as partial:
            partial.write_bytes(data)
            sync_to_disk(partial)
            partial.replace(self.local / key)
        sync_to_disk((self.local / key).parent)

    def rewrite(self, key: str, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            self.replace(f"{key}/{name}", data)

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
