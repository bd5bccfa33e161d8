"""Downloads a bundle (an exported model's files) from a remote address to a local folder."""

import hashlib
import re
import shutil
from pathlib import Path

from pydantic import ValidationError

from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.bundle.manifest import Manifest, read_bundle
from oncoflow.data.sources.archives import safe_parts
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, move_folder, temporary_folder_in
from oncoflow.store import open_store

_MAX_BYTES = 20 * 10**9


def fetch_bundle(address: str) -> Path:
    """The bundle at `<store>/bundles/<digest>`, or in a plain folder at an s3:// or https:// address."""
    address = address.rstrip("/")
    if stored := re.fullmatch(r"(s3://.+)/(bundles/[0-9a-f]{64})", address):
        return open_store(stored[1]).folder(stored[2])
    manifest_bytes = fetch_file(f"{address}/{BUNDLE_MANIFEST}", _MAX_BYTES).read_bytes()
    folder = cache_folder() / "bundles" / hashlib.sha256(manifest_bytes).hexdigest()
    if not folder.is_dir():
        try:
            files = Manifest.model_validate_json(manifest_bytes).files
        except ValidationError:
            raise OncoflowError(
                f"{address} has no valid {BUNDLE_MANIFEST}. Give the address of a model/ folder."
            ) from None
        with temporary_folder_in(folder.parent) as scratch:
            staging = scratch / "bundle"
            for name, sha256 in files.items():
                target = staging.joinpath(*safe_parts(name))
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(fetch_file(f"{address}/{name}", _MAX_BYTES, sha256), target)
            (staging / BUNDLE_MANIFEST).write_bytes(manifest_bytes)
            read_bundle(staging)
            move_folder(staging, folder)
    return folder
