"""The files of a source by relative path, and the matching of names as people write them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from oncoflow.data.archives import MAX_FILES, is_litter
from oncoflow.errors import OncoflowError
from oncoflow.images.decode import SUFFIXES, is_dicom
from oncoflow.study.base import plain

Tree = dict[str, Path]


def walk(root: Path, prefix: str = "") -> Tree:
    """Every file under a folder, litter aside. Linked folders are followed, each once."""
    tree: Tree = {}
    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=_unreadable, followlinks=True):
        here = Path(folder)
        if here.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(here.resolve())
        if "report.html" in names and {"images.csv", "predictions.csv"} & set(names) and here != root:
            subfolders.clear()  # The --out folder of an earlier run.
            continue
        subfolders[:] = sorted(name for name in subfolders if not is_litter(name))
        for name in sorted(names):
            if not is_litter(name):
                relative = (prefix / here.relative_to(root) / name).as_posix()
                tree[os.fsencode(relative).decode(errors="replace")] = here / name
        if len(tree) > MAX_FILES:
            raise OncoflowError(f"The data folder holds over {MAX_FILES:,} files. Point --data at a smaller one.")
    return tree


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


class Finder:
    """Finds the files that a written path means, whatever its letter case, separators or suffix."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        self._by_folder: dict[str, list[str]] = defaultdict(list)
        self._words = {name: _words(name) for name in self._names}
        for name in sorted(self._names):
            self._by_last_part[self._words[name][-1]].append(name)
            for folder in set(self._words[name][:-1]):
                self._by_folder[folder].append(name)

    def files(self, written: str, beside: str = "") -> list[str]:
        """The best matches, trying the folder `beside` first. More than one means that the path is ambiguous."""
        written = written.strip().replace("\\", "/")
        for exact in (f"{beside}/{written}", written):
            if (normal := os.path.normpath(exact).replace(os.sep, "/")) in self._names:
                return [normal]
        words = _words(written)
        ranked: dict[tuple[int, bool, bool, bool], list[str]] = defaultdict(list)
        for name in self._by_last_part.get(words[-1], []) if words else []:
            # One path must be the end of the other: benign/1.png is never malignant/1.png.
            shared = min(len(words), len(self._words[name]))
            if words[-shared:] == self._words[name][-shared:]:
                base, wanted = name.rpartition("/")[2].casefold(), written.rpartition("/")[2].casefold()
                near = bool(beside) and name.startswith(f"{beside}/")
                ranked[shared, near, base == wanted, without_suffix(base) == without_suffix(wanted)].append(name)
        return ranked[max(ranked)] if ranked else []

    def inside(self, folder: str) -> list[str]:
        """The files under folders of this name, such as a patient's or a DICOM series'."""
        return self._by_folder.get(plain(folder), [])


def _words(name: str) -> list[str]:
    parts = without_suffix(unicodedata.normalize("NFC", name)).split("/")
    return [plain(part) or part for part in parts if part not in ("", ".", "..")]
