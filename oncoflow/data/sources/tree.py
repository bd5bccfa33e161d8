"""The files of a source by relative path, and the matching of names as people write them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from oncoflow.artifacts.outputs import OUTPUT_RECORD
from oncoflow.data.sources.archives import MAX_FILES, is_system_file
from oncoflow.errors import OncoflowError
from oncoflow.images.decode import SUFFIXES
from oncoflow.images.header import is_dicom
from oncoflow.study.base import normalise_text

FileTree = dict[str, Path]

# Results of 0.2.0 and earlier have no record beside them. These would be read as label sheets.
_UNRECORDED_TABLES = ("images.csv", "predictions.csv", "training-images.csv")


def walk(root: Path, prefix: str = "") -> FileTree:
    """Every file under a folder, litter aside. Linked folders are followed, unless they lead back to a parent."""
    tree: FileTree = {}
    parents = {root: {root.resolve()}}
    for count, (folder, subfolders, names) in enumerate(os.walk(root, onerror=_unreadable, followlinks=True)):
        here = Path(folder)
        above = parents.pop(here)
        if (
            OUTPUT_RECORD not in names
            and {"report.html", "images.csv"} <= set(names)
            and _is_our_table(here / "images.csv")
        ):
            names = [name for name in names if name not in _UNRECORDED_TABLES]
        targets = {name: (here / name).resolve() for name in sorted(subfolders) if not is_system_file(name)}
        subfolders[:] = [name for name, target in targets.items() if target not in above]
        parents |= {here / name: above | {targets[name]} for name in subfolders}
        for name in sorted(names):
            if not is_system_file(name):
                relative = (prefix / here.relative_to(root) / name).as_posix()
                tree[os.fsencode(relative).decode(errors="replace")] = here / name
        if max(len(tree), count) > MAX_FILES:
            raise OncoflowError(f"The data folder holds over {MAX_FILES:,} files. Point --data at a smaller one.")
    return tree


def _is_our_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).strip() == b"path,label,group,split,note"


def _unreadable(error: OSError) -> None:
    raise OncoflowError(f"A folder of the data cannot be read ({error.strerror}). Check its permissions.")


def is_image(name: str, path: Path) -> bool:
    """Whether a file is named as an image or is DICOM, which often comes with no suffix."""
    if PurePosixPath(name).suffix.lower() in SUFFIXES:
        return True
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return is_dicom(file.read(132))


def without_suffix(name: str) -> str:
    """A path less its image suffix. The dots in a DICOM UID are no suffix."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in SUFFIXES else name


class PathFinder:
    """Finds the files that a written path means, whatever its letter case, separators or suffix."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        self._by_folder: dict[str, set[str]] = defaultdict(set)
        self._inside: dict[str, list[str]] = defaultdict(list)
        self._words = {name: _words(name) for name in self._names}
        for name in sorted(self._names):
            self._by_last_part[self._words[name][-1]].append(name)
            for folder in map(str, PurePosixPath(name).parents[:-1]):
                self._by_folder[_folder_words(folder)[-1]].add(folder)
                self._inside[folder].append(name)

    def files(self, written: str, beside: str = "") -> list[str]:
        """The best matches, trying the folder `beside` first. More than one means that the path is ambiguous."""
        written = written.strip().replace("\\", "/")
        for exact in (f"{beside}/{written}", written):
            if (normal := os.path.normpath(exact).replace(os.sep, "/")) in self._names:
                return [normal]
        words = _words(written)
        ranked: dict[tuple[int, bool, bool, bool], list[str]] = defaultdict(list)
        for name in self._by_last_part.get(words[-1], []) if words else []:
            if _is_end_of_other(words, self._words[name]):
                shared = min(len(words), len(self._words[name]))
                base, wanted = name.rpartition("/")[2].casefold(), written.rpartition("/")[2].casefold()
                near = bool(beside) and name.startswith(f"{beside}/")
                ranked[shared, near, base == wanted, without_suffix(base) == without_suffix(wanted)].append(name)
        return ranked[max(ranked)] if ranked else []

    def inside(self, written: str) -> list[str]:
        """The files under folders whose path ends like this, such as a patient's or a DICOM series'."""
        words = _folder_words(written.strip().replace("\\", "/"))
        folders = self._by_folder.get(words[-1], set()) if words else set()
        fitting = [name for name in folders if _is_end_of_other(words, _folder_words(name))]
        exact = [
            name
            for name in fitting
            if normalise_text(name.rpartition("/")[2]) == normalise_text(PurePosixPath(written).name)
        ]
        return sorted({name for folder in exact or fitting for name in self._inside[folder]})


def _is_end_of_other(first: list[str], second: list[str]) -> bool:
    """`benign/1.png` is never `malignant/1.png`."""
    shared = min(len(first), len(second))
    return first[-shared:] == second[-shared:]


def _words(name: str) -> list[str]:
    return _folder_words(without_suffix(name))


def _folder_words(name: str) -> list[str]:
    """Each part of a path as plain words. A number loses its leading zeros, as it does in a spreadsheet."""
    parts = [
        normalise_text(part) or part
        for part in unicodedata.normalize("NFC", name).split("/")
        if part not in ("", ".", "..")
    ]
    return [part.lstrip("0") or "0" if part.isdecimal() else part for part in parts]
