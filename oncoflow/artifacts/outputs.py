"""A command's `--out` folder. A command replaces only what the same command wrote there, and never an input."""

import glob
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.files import temporary_folder_in

OUTPUT_RECORD = ".oncoflow-output.json"
"""The file in an output folder that gives each result's command and SHA-256."""


class OutputFolder:
    """An output folder. It is checked before any work starts, so that the results can safely be written to it.

    `names` are glob patterns for the results, which are files and folders directly inside it. `inputs` are the files
    that the command reads, and any model's folder. An input that is not a local path, such as a URL, is ignored.
    """

    def __init__(
        self, folder: Path, command: str, names: Sequence[str], inputs: Iterable[Path | str | None] = ()
    ) -> None:
        self.folder, self._command, self._names = folder, command, names
        self._inputs = {Path(os.path.realpath(path)) for path in inputs if path and os.path.exists(path)}  # noqa: PTH110
        self._written: set[str] = set()
        nearest = self._nearest_existing()
        if not nearest.is_dir():
            raise OncoflowError(f"Cannot write to {folder}: {nearest} is a file. Choose another --out.")
        if not os.access(nearest, os.W_OK):
            raise OncoflowError(f"Cannot write to {folder}: {nearest} is read-only. Choose another --out.")
        self._earlier_results()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a staging folder for the results, then replace the command's earlier results with its contents."""
        with temporary_folder_in(self._nearest_existing()) as staged:
            yield staged
            results = _files(staged, ["*"])
            assert results.keys() == _files(staged, self._names).keys(), "A result has a name that was not declared."
            earlier, record = self._earlier_results(), _read_record(self.folder / OUTPUT_RECORD)
            if not (results or earlier):
                return
            for name in earlier - self._written:
                (self.folder / name).unlink()
                del record[name]
                for parent in Path(name).parents[:-1]:
                    with suppress(OSError):  # It is not empty.
                        (self.folder / parent).rmdir()
            record |= {name: {"command": self._command, "sha256": file_digest(path)} for name, path in results.items()}
            (staged / OUTPUT_RECORD).write_text(json.dumps({"format": 1, "files": record}, indent=1), encoding="utf-8")
            # The record goes first, so that a run which is killed halfway can be repeated.
            for name in (OUTPUT_RECORD, *results):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).replace(self.folder / name)
            self._written |= results.keys()

    def _earlier_results(self) -> set[str]:
        """The files that the results would replace. Fails unless this command wrote each and it is unchanged."""
        existing, record = _files(self.folder, self._names), _read_record(self.folder / OUTPUT_RECORD)
        # Results may be written inside a data folder, but not a model's folder, all of which is an input.
        models = [path for path in self._inputs if (path / BUNDLE_MANIFEST).is_file()]
        for name, path in existing.items():
            entry, resolved = record.get(name), Path(os.path.realpath(path))
            if resolved in self._inputs or any(resolved.is_relative_to(folder) for folder in models):
                problem = "which is an input of this command"
            elif entry is None or path.is_symlink() or not path.is_file():
                problem = f"which `oncoflow {self._command}` did not write"
            elif entry["command"] != self._command:
                problem = f"which `oncoflow {entry['command']}` wrote"
            elif file_digest(path) != entry["sha256"]:
                problem = "which has changed since it was written"
            else:
                continue
            raise OncoflowError(f"The results would replace {path}, {problem}. Choose another --out, or move it away.")
        return set(existing)

    def _nearest_existing(self) -> Path:
        folder = self.folder.absolute()
        return next(path for path in (folder, *folder.parents) if path.exists())


def without_results(files: Mapping[str, Path]) -> dict[str, Path]:
    """The files, by relative path, without the results that commands wrote. An edited result is kept."""
    results = set()
    for name, path in files.items():
        folder, separator, base = name.rpartition("/")
        if base == OUTPUT_RECORD:
            written = {folder + separator + result: entry["sha256"] for result, entry in _read_record(path).items()}
            results |= {name} | {
                key for key in written.keys() & files.keys() if file_digest(files[key]) == written[key]
            }
    return {name: path for name, path in files.items() if name not in results}


def _files(folder: Path, patterns: Iterable[str]) -> dict[str, Path]:
    """The matching files, and those inside matching folders. Links are not followed, and an empty folder is listed."""
    pending = [path for pattern in patterns for path in _matches(folder, pattern)]
    files = {}
    while pending:
        path = pending.pop()
        if not path.is_symlink() and path.is_dir() and (children := list(path.iterdir())):
            pending += children
        else:
            files[path.relative_to(folder).as_posix()] = path
    return files


def _matches(folder: Path, pattern: str) -> list[Path]:
    # Unlike Path.glob, this finds a link whose target is missing.
    return [folder / name for name in glob.glob(pattern, root_dir=folder, include_hidden=True)]  # noqa: PTH207


def _read_record(path: Path) -> dict[str, dict[str, str]]:
    """A record's entries. A damaged record has none, so it lets nothing be replaced."""
    try:
        entries = json.loads(path.read_bytes())["files"].items()
        return {name: {key: str(entry[key]) for key in ("command", "sha256")} for name, entry in entries}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}
