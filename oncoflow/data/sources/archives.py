"""Unpacks zip and tar archives, with limits on size and no writes outside the target folder."""

import json
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from oncoflow.artifacts.outputs import OUTPUT_RECORD
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, move_folder, temporary_folder_in
from oncoflow.progress import track

LINKS = ".links.json"
"""The file in an unpacked folder that lists the archive's symbolic links. The links are not created."""
MAX_FILES = 3_000_000
MAX_EXPANSION = 200
_MIN_BYTES_PER_FILE = 100
_ALWAYS_ALLOWED_BYTES, _ALWAYS_ALLOWED_FILES = 256 * 2**20, 20_000

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_SYSTEM_FILES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "dicomdir"})
_CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)


def is_system_file(name: str) -> bool:
    """Whether a file or folder is one that an operating system or an editor left behind."""
    return name != OUTPUT_RECORD and (name.startswith((".", "~$")) or name.casefold() in _SYSTEM_FILES)


def is_archive(path: Path) -> bool:
    """Whether a file is an archive, judged by its suffix or, if it has none, by its content."""
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return True
    return not path.suffix and (zipfile.is_zipfile(path) or tarfile.is_tarfile(path))


def unpack(archive: Path, max_bytes: int) -> Path:
    """A cached folder with the archive's regular files."""
    folder = cache_folder() / "unpacked" / file_digest(archive)[:24]
    if not folder.is_dir():
        with temporary_folder_in(folder.parent) as scratch:
            (scratch / "files").mkdir()
            try:
                _extract(archive, scratch / "files", max_bytes)
            except _CORRUPTION_ERRORS:
                raise OncoflowError("The archive is damaged or is not a zip or tar. Copy it again.") from None
            except (FileExistsError, IsADirectoryError, NotADirectoryError):
                raise OncoflowError("The archive holds two entries of one name. Pack it again.") from None
            move_folder(scratch / "files", folder)
    return folder


def safe_parts(name: str) -> tuple[str, ...]:
    """The parts of a relative path from an archive, a bucket or a sheet. Raises if it leads outside."""
    parts = PurePosixPath(name.replace("\\", "/")).parts
    if ".." in parts or PureWindowsPath(name).anchor:
        raise OncoflowError("The data holds a path that leads outside its own folder. Use relative paths only.")
    return parts


def _extract(archive: Path, folder: Path, max_bytes: int) -> None:
    packed_bytes = archive.stat().st_size
    limit = min(max_bytes, max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed_bytes))
    max_files = min(MAX_FILES, max(_ALWAYS_ALLOWED_FILES, packed_bytes // _MIN_BYTES_PER_FILE))
    total_bytes, links = 0, []
    for count, (name, size, content, is_link) in enumerate(track(_entries(archive), "Unpacking"), 1):
        total_bytes += size  # Neither library returns more than an entry's declared size.
        if total_bytes > limit or count > max_files:
            raise OncoflowError(
                f"The archive expands past a limit: {max_bytes / 1e9:g} GB (data.max_gigabytes), {MAX_EXPANSION} "
                f"times its own size or {max_files:,} entries. If you trust it, unpack it and pass the folder."
            )
        parts = safe_parts(name)
        if not parts or any(map(is_system_file, parts)):
            continue
        if is_link:
            links.append("/".join(parts))
        elif content:
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                while chunk := content.read(2**20):
                    file.write(chunk)
    if links:
        (folder / LINKS).write_text(json.dumps(links))


def _entries(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None, bool]]:
    """Each entry's name, size and content, and whether it is a symbolic link. Folders and devices have no content."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.islnk():  # tar stores the second of two identical files as a hard link.
                    safe_parts(member.linkname)
                    yield member.name, tar.getmember(member.linkname).size, tar.extractfile(member), False
                else:
                    yield member.name, member.size, tar.extractfile(member) if member.isreg() else None, member.issym()
        return
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            if info.flag_bits & 1:
                raise OncoflowError("The archive has a password. Unpack it and pass the folder.")
            is_folder, is_link = info.filename.endswith(("/", "\\")), stat.S_ISLNK(info.external_attr >> 16)
            with zipped.open(info) as content:
                yield info.filename, info.file_size, None if is_folder else content, is_link
