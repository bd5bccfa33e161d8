"""Fetches files from a local path or an https:// or s3:// address, and returns their local paths."""

from pathlib import Path

from oncoflow.data.sources.download import download
from oncoflow.data.sources.s3_files import list_s3_files
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError


def fetch_file(address: str, max_bytes: int, sha256: str | None = None) -> Path:
    """One file at a local path or an https:// or s3:// address."""
    if address.startswith("s3://"):
        path = next(iter(list_s3_files(address, max_bytes, whole_prefix=False).values()), None)
    elif "://" in address:
        return download(address, max_bytes=max_bytes, sha256=sha256)
    else:
        path = Path(address)
    if path is None or not path.is_file():
        raise OncoflowError("There is no file or folder at the given path. Check it.", private=f"It is {address}.")
    if sha256 and file_digest(path) != sha256:
        raise OncoflowError("The data does not have the checksum in data.sha256. Copy it again.")
    return path
