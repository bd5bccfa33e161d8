"""Atomic file and folder writes, which either finish or leave nothing behind."""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

_PARTIAL = re.compile(r"\.partial-[0-9a-f]{32}")


@contextmanager
def temporary_path_in(parent: Path) -> Iterator[Path]:
    """An unused path in a folder, for a temporary file or folder that is removed afterwards.

    Writers share a lock on the folder. If no other writer holds it, what crashed writers left is removed first.
    """
    parent.mkdir(parents=True, exist_ok=True)
    descriptor, path = os.open(parent, os.O_RDONLY), parent / f".partial-{secrets.token_hex(16)}"
    try:
        with suppress(OSError):  # Another writer is at work, or the file system has no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for leftover in [entry for entry in parent.iterdir() if _PARTIAL.fullmatch(entry.name)]:
                _remove(leftover)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield path
    finally:
        _remove(path)
        os.close(descriptor)


def remove_partials(parent: Path) -> None:
    """Remove what crashed writers left in a folder, unless another writer is at work there."""
    with temporary_path_in(parent):
        pass


def remove_atomically(path: Path, scratch: Path) -> None:
    """Remove a file or a folder, if it exists, by way of a temporary name in another folder on the same disk."""
    with temporary_path_in(scratch) as doomed, suppress(FileNotFoundError):
        path.rename(doomed)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def temporary_folder_in(parent: Path) -> Iterator[Path]:
    """A temporary folder on the same disk as `parent`, so that its content can be renamed into place."""
    with temporary_path_in(parent) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def new_array(path: Path, dtype: "DTypeLike", shape: tuple[int, ...]) -> "np.memmap":
    """A `.npy` file, mapped for writing. Its space is reserved, since a full disk would otherwise kill the process."""
    import numpy as np

    array = np.lib.format.open_memmap(path, "w+", dtype, shape)
    if hasattr(os, "posix_fallocate"):  # macOS lacks it.
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return array


def sync_to_disk(path: Path) -> None:
    """Flush a file's contents, or a folder's entries, to disk so that they survive a power loss."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_folder(built: Path, target: Path) -> None:
    """Rename a finished folder into place. If another process got there first, its folder stays."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        built.rename(target)
    except OSError:
        if not target.is_dir():
            raise


def copy_folder(source: Path, target: Path, copy: Callable[[Path, Path], object] = shutil.copyfile) -> None:
    """Copy a folder's files. Unlike `shutil.copytree`, it stops at the first failure and keeps its cause."""
    for path in (path for path in source.rglob("*") if path.is_file()):
        (destination := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        copy(path, destination)


def cache_folder() -> Path:
    """Where downloads and copies of remote objects are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oncoflow"
    folder = Path(os.environ.get("ONCOFLOW_CACHE") or default).expanduser().absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
