"""The objects of an S3 source as local paths, each of which is downloaded when it is first used."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from oncoflow.data.sources.archives import MAX_FILES, is_system_file, safe_parts
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.files import cache_folder
from oncoflow.parallel import thread_map
from oncoflow.progress import track

if TYPE_CHECKING:
    from oncoflow.store.bucket import Bucket

_DOWNLOADS = 8


class S3File(Path):
    """The path of an object's copy in the cache. Passing it to the operating system first downloads the object.

    `version` is a digest of the object's address and ETag, so it changes whenever the content does.
    """

    __slots__ = ("_bucket", "_etag", "_key", "version")

    def __init__(self, bucket: "Bucket", key: str, etag: str, objects_folder: Path) -> None:
        self._bucket, self._key, self._etag = bucket, key, etag
        self.version = digest(bucket.endpoint, bucket.address, key, etag)[:24]
        super().__init__(objects_folder, self.version, safe_parts(key)[-1])

    def with_segments(self, *segments: str | PathLike[str]) -> Path:  # type: ignore[override]
        """A path that is derived from this one, such as its parent, is an ordinary path."""
        return Path(*segments)

    def __fspath__(self) -> str:
        with user_errors():  # Callers would take an OSError, such as that of a full disk, for a fault of the file.
            is_there = (copy := Path(str(self))).is_file() or self._bucket.download(self._key, copy, self._etag)
        if not is_there:
            raise OncoflowError("An object in the data's bucket changed or vanished while it was read. Run again.")
        return str(self)


def list_s3_files(address: str, max_bytes: int, *, whole_prefix: bool) -> dict[str, Path]:
    """The objects under an S3 prefix, or the one object at the address. None is downloaded yet."""
    from oncoflow.store.bucket import Bucket

    parent, _, object_name = (address, "", "") if whole_prefix else address.rpartition("/")
    bucket, folder = Bucket(parent), cache_folder() / "objects"
    objects = {
        name: item
        for name, item in bucket.objects(recursive=whole_prefix).items()
        if (whole_prefix or name == object_name) and name and not name.endswith("/")
        if not any(map(is_system_file, safe_parts(name)))
    }
    if len(objects) > MAX_FILES or sum(item.size or 0 for item in objects.values()) > max_bytes:
        raise OncoflowError(f"The data holds over {max_bytes / 1e9:g} GB (data.max_gigabytes) or {MAX_FILES:,} files.")
    return {name: S3File(bucket, name, item.etag or "", folder) for name, item in objects.items()}


def prefetch(files: Iterable[Path]) -> None:
    """Download those of some files that are in S3, several at a time."""
    if remote := [file for file in dict.fromkeys(files) if isinstance(file, S3File)]:
        for _ in track(thread_map(S3File.__fspath__, remote, _DOWNLOADS), "Copying from S3", len(remote)):
            pass
