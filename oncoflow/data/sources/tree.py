"""The files of a source by relative path, and lenient matching of the paths in sheets to those files."""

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

# `OUTPUT_RECORD` is the file that lists what oncoflow wrote to a results folder. Versions up to 0.2.0 wrote no such
# list, so their tables are skipped by name. They would otherwise be read as label sheets.
_LEGACY_RESULT_TABLES = ("images.csv", "predictions.csv", "training-images.csv")


def walk(root: Path, prefix: str = "") -> FileTree:
    """Every file under a folder, except system files. Links to folders are followed, unless they form a cycle."""
    tree: FileTree = {}
    ancestors_by_folder = {root: {root.resolve()}}
    for count, (folder, subfolders, names) in enumerate(os.walk(root, onerror=_raise_unreadable, followlinks=True)):
        current = Path(folder)
        ancestors = ancestors_by_folder.pop(current)
        if (
            OUTPUT_RECORD not in names
            and {"report.html", "images.csv"} <= set(names)
            and _is_results_table(current / "images.csv")
        ):
            names = [name for name in names if name not in _LEGACY_RESULT_TABLES]
        targets = {name: (current / name).resolve() for name in sorted(subfolders) if not is_system_file(name)}
        subfolders[:] = [name for name, target in targets.items() if target not in ancestors]
        ancestors_by_folder |= {current / name: ancestors | {targets[name]} for name in subfolders}
        for name in sorted(names):
            if not is_system_file(name):
                relative = (prefix / current.relative_to(root) / name).as_posix()
                tree[os.fsencode(relative).decode(errors="replace")] = current / name
        if max(len(tree), count) > MAX_FILES:
            raise OncoflowError(f"The data folder holds over {MAX_FILES:,} files. Point --data at a smaller one.")
    return tree


def _is_results_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).strip() == b"path,label,group,split,note"


def _raise_unreadable(error: OSError) -> None:
    raise OncoflowError(f"A folder of the data cannot be read ({error.strerror}). Check its permissions.")


def has_image_suffix(name: str) -> bool:
    """Whether a file is named as an image."""
    return PurePosixPath(name).suffix.lower() in SUFFIXES


def is_image(name: str, path: Path) -> bool:
    """Whether a file is named as an image or is DICOM, which often comes with no suffix."""
    if has_image_suffix(name):
        return True
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return is_dicom(file.read(132))


def without_suffix(name: str) -> str:
    """A path without its image suffix. The last part of a dotted DICOM UID is not treated as a suffix."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in SUFFIXES else name


class PathFinder:
    """Finds the files that a path in a sheet refers to, whatever its letter case, separators or suffix."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        self._folders_by_last_part: dict[str, set[str]] = defaultdict(set)
        self._files_by_folder: dict[str, list[str]] = defaultdict(list)
        self._parts = {name: _file_parts(name) for name in self._names}
        for name in sorted(self._names):
            self._by_last_part[self._parts[name][-1]].append(name)
            for folder in map(str, PurePosixPath(name).parents[:-1]):
                self._folders_by_last_part[_normalised_parts(folder)[-1]].add(folder)
                self._files_by_folder[folder].append(name)

    def files(self, listed_path: str, sheet_folder: str = "") -> list[str]:
        """The best matches, trying `sheet_folder` first. More than one means that the path is ambiguous."""
        listed_path = listed_path.strip().replace("\\", "/")
        for candidate in (f"{sheet_folder}/{listed_path}", listed_path):
            if (normalised := os.path.normpath(candidate).replace(os.sep, "/")) in self._names:
                return [normalised]
        parts = _file_parts(listed_path)
        ranked: dict[tuple[int, bool, bool, bool], list[str]] = defaultdict(list)
        for name in self._by_last_part.get(parts[-1], []) if parts else []:
            if _is_end_of_other(parts, self._parts[name]):
                shared_parts = min(len(parts), len(self._parts[name]))
                base, wanted = name.rpartition("/")[2].casefold(), listed_path.rpartition("/")[2].casefold()
                in_sheet_folder = bool(sheet_folder) and name.startswith(f"{sheet_folder}/")
                ranked[
                    shared_parts, in_sheet_folder, base == wanted, without_suffix(base) == without_suffix(wanted)
                ].append(name)
        return ranked[max(ranked)] if ranked else []

    def files_under(self, listed_path: str) -> list[str]:
        """The files under folders whose path ends with `listed_path`, such as a patient's or a DICOM series'."""
        parts = _normalised_parts(listed_path.strip().replace("\\", "/"))
        folders = self._folders_by_last_part.get(parts[-1], set()) if parts else set()
        matching = [name for name in folders if _is_end_of_other(parts, _normalised_parts(name))]
        exact = [
            name
            for name in matching
            if normalise_text(name.rpartition("/")[2]) == normalise_text(PurePosixPath(listed_path).name)
        ]
        return sorted({name for folder in exact or matching for name in self._files_by_folder[folder]})


def _is_end_of_other(first: list[str], second: list[str]) -> bool:
    """Whether the longer path ends with the shorter. `benign/1.png` matches `1.png`, but not `malignant/1.png`."""
    shared = min(len(first), len(second))
    return first[-shared:] == second[-shared:]


def _file_parts(name: str) -> list[str]:
    return _normalised_parts(without_suffix(name))


def _normalised_parts(name: str) -> list[str]:
    """Each part of a path as lowercase normalised text. A number loses its leading zeros, as in a spreadsheet."""
    parts = [
        normalise_text(part) or part
        for part in unicodedata.normalize("NFC", name).split("/")
        if part not in ("", ".", "..")
    ]
    return [part.lstrip("0") or "0" if part.isdecimal() else part for part in parts]
