"""A study's data, wherever it is, as files on this machine."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urljoin

from oncoflow.artifacts.outputs import without_results
from oncoflow.data.sheets.label_rows import read_label_rows
from oncoflow.data.sheets.reader import SHEET_SUFFIXES
from oncoflow.data.sources.archives import LINKS, is_archive, safe_parts, unpack
from oncoflow.data.sources.download import download
from oncoflow.data.sources.fetch import fetch_file, mirror
from oncoflow.data.sources.phantoms import phantom_folder
from oncoflow.data.sources.tcia import collection_series, pathdb_images
from oncoflow.data.sources.tree import FileTree, walk
from oncoflow.errors import OncoflowError
from oncoflow.progress import track
from oncoflow.study.data import Data, KnownDataset, Sheet
from oncoflow.study.schema import Study

DEFAULT_NAME = "data"
"""The name of the source that a study's `data` section describes."""


@dataclass(frozen=True)
class Source:
    """A named source's files by relative path, and its label sheet if the user named one.

    `published` says that the files came from their publisher, which makes them public.
    """

    files: FileTree
    sheet: str | None = None
    published: bool = False
    name: str = DEFAULT_NAME


def open_source(study: Study) -> Source:
    """Find, download or draw the study's data."""
    data = study.data
    limit = int(data.max_gigabytes * 1e9)
    if data.source:
        found = _at_address(data.source, study, limit)
        named = {found.sheet: found.files[found.sheet]} if found.sheet else {}
        return replace(found, files=without_results(found.files) | named)
    if data.tcia:
        sheet = fetch_file(data.tcia.sheet, limit)
        files = {sheet.name: sheet}
        for name, folder in collection_series(data.tcia, limit).items():
            files |= walk(folder, "/".join(safe_parts(name)))
        # The labels are the user's own, so only the user can call this data public.
        return Source(files, sheet.name)
    if data.phantoms:
        return Source(walk(phantom_folder(data.phantoms)), published=True)
    return _from_publisher(data, limit)


def _from_publisher(data: Data, limit: int) -> Source:
    known = next((known for known in data.known if known.files or known.pathdb), None)
    if known is None:
        ways = "".join(f"\n  {_by_hand(known)}" for known in data.known)
        raise OncoflowError(f"This study has no data that it can download. Pass yours with --data.{ways}")
    try:
        files: FileTree = {}
        for file in known.files:
            path = download(file.url, max_bytes=limit, sha256=file.sha256)
            files |= _unpacked(path, limit) if is_archive(path) else {path.name: path}
        if known.pathdb:
            files |= pathdb_images(known.pathdb, limit)
    except OncoflowError as error:
        raise OncoflowError(f"{error}\n  {_by_hand(known)}") from None
    return Source(files, published=True)


def _unpacked(archive: Path, limit: int) -> FileTree:
    folder = unpack(archive, limit)
    links = json.loads((folder / LINKS).read_bytes()) if (folder / LINKS).exists() else []
    return {name: folder / name for name in links if not (folder / name).exists()} | walk(folder)


def _by_hand(known: KnownDataset) -> str:
    return f"{known.title} ({known.homepage}): {known.by_hand}".rstrip(": ")


def _at_address(address: str, study: Study, limit: int) -> Source:
    if "://" not in address and Path(address).is_dir():
        return Source(walk(Path(address)))
    if address.startswith("s3://") and (files := mirror(address, limit, whole_prefix=True)):
        return Source(files)
    path = fetch_file(address, limit, study.data.sha256)
    if is_archive(path):
        return Source(_unpacked(path, limit))
    if path.suffix.lower() not in SHEET_SUFFIXES:
        raise OncoflowError("The data is neither a folder, a zip or tar archive, nor a CSV or Excel sheet. Pass one.")
    if address.startswith("s3://"):
        files = mirror(address.rpartition("/")[0], limit, whole_prefix=True)
    elif "://" in address:
        files = _listed_online(address, path, study, limit)
    else:
        files = walk(path.parent) | _listed_elsewhere(path, study)
    return Source(files | {path.name: path}, path.name)


def _listed(sheet: Path, study: Study) -> list[str]:
    entries = read_label_rows(sheet, next(iter(study.data.layout.sheets), Sheet()), study.classes) or []
    return sorted({name.replace("\\", "/") for entry in entries for name in (entry.path, *entry.masks) if name})


def _listed_elsewhere(sheet: Path, study: Study) -> FileTree:
    """A sheet that the user names may point outside its own folder. One inside an archive may not."""
    paths = {name: sheet.parent / name for name in _listed(sheet, study) if name.startswith(("/", "../"))}
    files: FileTree = {}
    for name, path in paths.items():
        if path.exists() and not path.resolve().is_relative_to(sheet.parent.resolve()):
            files |= walk(path, Path(name).as_posix()) if path.is_dir() else {Path(name).as_posix(): path}
    return files


def _listed_online(address: str, sheet: Path, study: Study, limit: int) -> FileTree:
    files = {}
    for name in track(_listed(sheet, study), "Downloading images"):
        relative = "/".join(safe_parts(name))
        files[relative] = download(urljoin(address, quote(relative)), max_bytes=limit)
        limit -= files[relative].stat().st_size
    return files
