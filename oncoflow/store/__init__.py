"""Where oncoflow keeps models, splits and finished steps: a folder or an S3 prefix."""

from pathlib import Path

from oncoflow.errors import OncoflowError
from oncoflow.store.base import Store
from oncoflow.store.folder import FolderStore

__all__ = ["Store", "open_store"]


def open_store(address: str) -> Store:
    """The store at a folder or at `s3://bucket/prefix`."""
    if address.startswith("s3://"):
        from oncoflow.store.s3 import S3Store

        return S3Store(address)
    if "://" in address:
        raise OncoflowError(f"The store {address} is neither a folder nor an s3:// address. Use one of these.")
    return FolderStore(Path(address).expanduser().absolute())
