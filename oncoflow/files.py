"""Writes that either finish or leave nothing behind."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from oncoflow.errors import OncoflowError


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """A temporary folder on the same disk as `parent`, so that its content can be renamed into place."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent) as folder:
        yield Path(folder)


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
        (place := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        copy(path, place)


def check_output(out: Path) -> None:
    """Fail before any work if results could not be written to `out` afterwards."""
    nearest = _nearest_existing(out)
    if not nearest.is_dir():
        raise OncoflowError(f"Cannot write to {out}: {nearest} is a file. Choose another --out.")
    if not os.access(nearest, os.W_OK):
        raise OncoflowError(f"Cannot write to {out}: {nearest} is read-only. Choose another --out.")
    if (out / "model").exists() and not (out / "model" / "bundle.json").is_file():
        raise OncoflowError(f"{out / 'model'} is not a model that oncoflow wrote. Choose another --out.")


@contextmanager
def output_folder(out: Path) -> Iterator[Path]:
    """Collect results aside, then move them into `out`. Files of other names there are kept."""
    with scratch_in(_nearest_existing(out)) as staged:
        yield staged
        for result in list(staged.iterdir()):
            out.mkdir(parents=True, exist_ok=True)
            target = out / result.name
            if result.is_dir() and target.is_dir():
                shutil.rmtree(target)
            result.replace(target)


def cache_folder() -> Path:
    """Where downloads and copies of remote objects are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oncoflow"
    folder = Path(os.environ.get("ONCOFLOW_CACHE") or default).expanduser().absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _nearest_existing(path: Path) -> Path:
    return next(found for found in (path.absolute(), *path.absolute().parents) if found.exists())
