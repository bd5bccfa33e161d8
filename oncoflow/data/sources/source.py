"""Opens the data source of a study (a run's configuration) as local files, downloading and unpacking if needed."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urljoin

from oncoflow.artifacts.outputs import without_results
from oncoflow.data.sheets.label_rows import read_label_rows
from oncoflow.data.sheets.reader import SHEET_SUFFIXES
from oncoflow.data.sources.archives import ARCHIVE_SUFFIXES, LINKS, is_archive, safe_parts, unpack
from oncoflow.data.sources.download import download
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.idc import collection_series
from oncoflow.data.sources.phantoms import phantom_folder
from oncoflow.data.sources.s3_files import list_s3_files
from oncoflow.data.sources.tcia import pathdb_images
from oncoflow.data.sources.tree import FileTree, walk
from oncoflow.errors import OncoflowError
from oncoflow.progress import track
from oncoflow.study.data import Data, DicomWebSource, KnownDataset, Sheet
from oncoflow.study.schema import Study


@dataclass(frozen=True)
class Source:
    """A source's files by relative path, and its label sheet if the user named one.

    `published` says that the files came from their publisher, which makes them public. `path_role` says whether
    the sheet names the files by `path` or by `accession` number.
    """

    files: FileTree
    sheet: str | None = None
    published: bool = False
    path_role: str = "path"


def open_source(study: Study) -> Source:
    """Find, download or generate the study's data."""
    data = study.data
    max_bytes = int(data.max_gigabytes * 1e9)
    if data.source:
        source = _from_address(data.source, study, max_bytes)
        sheet_file = {source.sheet: source.files[source.sheet]} if source.sheet else {}
        return replace(source, files=without_results(source.files) | sheet_file)
    if data.tcia:
        sheet = fetch_file(data.tcia.sheet, max_bytes)
        files = {sheet.name: sheet}
        for name, folder in collection_series(data.tcia, max_bytes).items():
            files |= walk(folder, "/".join(safe_parts(name)))
        # The labels are the user's own, so only the user can declare this data public.
        return Source(files, sheet.name)
    if data.dicomweb:
        return _from_dicomweb(data.dicomweb, study, max_bytes)
    if data.phantoms:
        return Source(walk(phantom_folder(data.phantoms)), published=True)
    return _from_publisher(data, max_bytes)


def is_in_s3(data: Data) -> bool:
    """Whether a source's images are separate S3 objects, of which a process can download only some."""
    address = data.source or ""
    return address.startswith("s3://") and not address.lower().endswith(ARCHIVE_SUFFIXES)


def _from_dicomweb(web: DicomWebSource, study: Study, max_bytes: int) -> Source:
    from oncoflow.data.sources.dicomweb import accession_files

    sheet, layout = fetch_file(web.sheet, max_bytes), next(iter(study.data.layout.sheets), Sheet())
    if not (entries := read_label_rows(sheet, layout, study.classes, path_role="accession")):
        raise OncoflowError("The sheet of data.dicomweb needs a column `accession` and a column `label`.")
    files = accession_files(web.url, sorted({entry.path for entry in entries if entry.path}), max_bytes)
    if not files:
        raise OncoflowError(
            "The DICOMweb server has none of the sheet's accession numbers. Check that they have their leading zeros."
        )
    return Source(files | {sheet.name: sheet}, sheet.name, path_role="accession")


def _from_publisher(data: Data, max_bytes: int) -> Source:
    known = next((known for known in data.known if known.files or known.pathdb), None)
    if known is None:
        instructions = "".join(f"\n  {_manual_download_hint(known)}" for known in data.known)
        raise OncoflowError(f"This study has no data that it can download. Pass yours with --data.{instructions}")
    try:
        files: FileTree = {}
        for file in known.files:
            path = download(file.url, max_bytes=max_bytes, sha256=file.sha256)
            files |= _unpacked(path, max_bytes) if is_archive(path) else {path.name: path}
        if known.pathdb:
            files |= pathdb_images(known.pathdb, max_bytes)
    except OncoflowError as error:
        raise type(error)(f"{error}\n  {_manual_download_hint(known)}") from None
    return Source(files, published=True)


def _unpacked(archive: Path, max_bytes: int) -> FileTree:
    folder = unpack(archive, max_bytes)
    links = json.loads((folder / LINKS).read_bytes()) if (folder / LINKS).exists() else []
    return {name: folder / name for name in links if not (folder / name).exists()} | walk(folder)


def _manual_download_hint(known: KnownDataset) -> str:
    return f"{known.title} ({known.homepage}): {known.by_hand}".rstrip(": ")


def _from_address(address: str, study: Study, max_bytes: int) -> Source:
    if "://" not in address and Path(address).is_dir():
        return Source(walk(Path(address)))
    if address.startswith("s3://") and (files := list_s3_files(address, max_bytes, whole_prefix=True)):
        return Source(files)
    path = fetch_file(address, max_bytes, study.data.sha256)
    if is_archive(path):
        return Source(_unpacked(path, max_bytes))
    if path.suffix.lower() not in SHEET_SUFFIXES:
        raise OncoflowError("The data is neither a folder, a zip or tar archive, nor a CSV or Excel sheet. Pass one.")
    if address.startswith("s3://"):
        files = list_s3_files(address.rpartition("/")[0], max_bytes, whole_prefix=True)
    elif "://" in address:
        files = _listed_online(address, path, study, max_bytes)
    else:
        files = walk(path.parent) | _listed_outside_folder(path, study)
    return Source(files | {path.name: path}, path.name)


def _listed_paths(sheet: Path, study: Study) -> list[str]:
    entries = read_label_rows(sheet, next(iter(study.data.layout.sheets), Sheet()), study.classes) or []
    return sorted({name.replace("\\", "/") for entry in entries for name in (entry.path, *entry.masks) if name})


def _listed_outside_folder(sheet: Path, study: Study) -> FileTree:
    """The files that a sheet lists outside its folder.

    This is allowed for a sheet that the user names, but not for one inside an archive.
    """
    paths = {name: sheet.parent / name for name in _listed_paths(sheet, study) if name.startswith(("/", "../"))}
    files: FileTree = {}
    for name, path in paths.items():
        if path.exists() and not path.resolve().is_relative_to(sheet.parent.resolve()):
            files |= walk(path, Path(name).as_posix()) if path.is_dir() else {Path(name).as_posix(): path}
    return files


def _listed_online(address: str, sheet: Path, study: Study, bytes_left: int) -> FileTree:
    files = {}
    for name in track(_listed_paths(sheet, study), "Downloading images"):
        relative = "/".join(safe_parts(name))
        files[relative] = download(urljoin(address, quote(relative)), max_bytes=bytes_left)
        bytes_left -= files[relative].stat().st_size
    return files
