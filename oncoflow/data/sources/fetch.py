"""Fetches files from a local path or an https:// or s3:// address, and returns their local paths."""

from pathlib import Path

from oncoflow.data.sources.archives import MAX_FILES, is_system_file, safe_parts
from oncoflow.data.sources.download import download
from oncoflow.digests import digest, file_digest
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder
from oncoflow.parallel import thread_map
from oncoflow.progress import track


def fetch_file(address: str, max_bytes: int, sha256: str | None = None) -> Path:
    """One file at a local path or an https:// or s3:// address."""
    if address.startswith("s3://"):
        path = next(iter(download_s3_objects(address, max_bytes, whole_prefix=False).values()), None)
    elif "://" in address:
        return download(address, max_bytes=max_bytes, sha256=sha256)
    else:
        path = Path(address)
    if path is None or not path.is_file():
        raise OncoflowError("There is no file or folder at the given path. Check it.", private=f"It is {address}.")
    if sha256 and file_digest(path) != sha256:
        raise OncoflowError("The data does not have the checksum in data.sha256. Copy it again.")
    return path


def download_s3_objects(address: str, max_bytes: int, *, whole_prefix: bool) -> dict[str, Path]:
    """Cached copies of the objects under an S3 prefix, or of the one object at the address."""
    from oncoflow.store.bucket import Bucket

    parent, _, object_name = (address, "", "") if whole_prefix else address.rpartition("/")
    bucket = Bucket(parent)
    objects = {
        name: item
        for name, item in bucket.objects(recursive=whole_prefix).items()
        if (whole_prefix or name == object_name) and name and not name.endswith("/")
        if not any(map(is_system_file, safe_parts(name)))
    }
    if len(objects) > MAX_FILES or sum(item.size or 0 for item in objects.values()) > max_bytes:
        raise OncoflowError(f"The data holds over {max_bytes / 1e9:g} GB (data.max_gigabytes) or {MAX_FILES:,} files.")

    def copy(name: str) -> Path:
        version = digest(bucket.endpoint, parent, name, objects[name].etag)[:24]
        path = cache_folder() / "objects" / version / safe_parts(name)[-1]
        if not path.is_file() and not bucket.download(name, path):
            raise OncoflowError("An object vanished from the data's bucket while it was read. Run again.")
        return path

    return dict(zip(objects, track(thread_map(copy, objects, 8), "Copying from S3", len(objects)), strict=True))
