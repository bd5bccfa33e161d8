"""The file that `oncoflow export` writes: an uncompressed zip whose comment signs every byte before it.

`contents.json` maps each path to the SHA-256 under which its bytes are stored, so shared weights are stored once. The
comment holds the signer's public key and the Ed25519 signature, in hexadecimal.
"""

import hashlib
import json
import os
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from oncoflow.bundle.manifest import link_or_copy
from oncoflow.data.sources.archives import safe_parts
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, move_folder, sync_to_disk, temporary_folder_in, temporary_path_in
from oncoflow.registry.keys import key_fingerprint, trusted_keys, trusted_keys_file

BUNDLE_FOLDER = "0/bundle"
"""Where an unpacked file has the exported version's bundle, which is the model's own folder."""

_CONTENTS = "contents.json"
_PURPOSE = b"oncoflow export 1 "
_COMMENT_BYTES = 2 * (32 + 64)
_MAX_BYTES = 20 * 10**9


def write_signed(target: Path, files: Mapping[str, Path | bytes], key: Ed25519PrivateKey) -> None:
    """Write a signed file with these contents, by path. It fails if the target exists."""
    digests = {
        name: file_digest(source) if isinstance(source, Path) else hashlib.sha256(source).hexdigest()
        for name, source in files.items()
    }
    with temporary_path_in(target.absolute().parent) as partial:
        with zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
            archive.writestr(_CONTENTS, json.dumps(digests, indent=1))
            for digest, source in {digests[name]: source for name, source in files.items()}.items():
                archive.write(source, digest) if isinstance(source, Path) else archive.writestr(digest, source)
            archive.comment = bytes(_COMMENT_BYTES)
        comment = key.public_key().public_bytes_raw() + key.sign(_PURPOSE + _signed_digest(partial))
        with partial.open("r+b") as file:
            file.seek(-_COMMENT_BYTES, os.SEEK_END)
            file.write(comment.hex().encode())
        sync_to_disk(partial)
        check_absent(target)
        partial.rename(target)


def check_absent(target: Path) -> None:
    """Fail if an export would replace something."""
    if target.exists(follow_symlinks=False):
        raise OncoflowError(f"{target} exists. Name another file, or move it away.")


def open_signed(path: Path, trust: Sequence[str] = ()) -> tuple[Path, str]:
    """The folder of a file's contents, and its signer's fingerprint. Only a trusted signer's is unpacked."""
    if not _COMMENT_BYTES < path.stat().st_size <= _MAX_BYTES:
        raise _not_intact(path)
    digest, signer = _verified(path)
    if signer not in trusted_keys(trust):
        raise OncoflowError(
            f"{path} is signed by the key {key_fingerprint(signer)}, which you do not trust. Get the sender's "
            f"public key separately, and add it to {trusted_keys_file()} or give it to `import --trust`."
        )
    if not (folder := cache_folder() / "exports" / digest.hex()).is_dir():
        with temporary_folder_in(folder.parent) as scratch:
            # The copy is checked again, since the file may have changed meanwhile.
            if _signed_digest(copy := shutil.copyfile(path, scratch / "copy")) != digest:
                raise _not_intact(path)
            _unpack(copy, scratch / "objects", scratch / "contents")
            move_folder(scratch / "contents", folder)
    return folder, key_fingerprint(signer)


def _verified(path: Path) -> tuple[bytes, Ed25519PublicKey]:
    with path.open("rb") as file:
        file.seek(-_COMMENT_BYTES, os.SEEK_END)
        if not re.fullmatch(rb"[0-9a-f]+", text := file.read()):
            raise _not_intact(path)
    comment, digest = bytes.fromhex(text.decode()), _signed_digest(path)
    try:
        (signer := Ed25519PublicKey.from_public_bytes(comment[:32])).verify(comment[32:], _PURPOSE + digest)
    except (InvalidSignature, ValueError):
        raise _not_intact(path) from None
    return digest, signer


def _signed_digest(path: Path) -> bytes:
    digest, left = hashlib.sha256(), path.stat().st_size - _COMMENT_BYTES
    with path.open("rb") as file:
        while block := file.read(min(left, 2**20)):
            digest.update(block)
            left -= len(block)
    return digest.digest()


def _unpack(path: Path, objects: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if any(info.compress_type != zipfile.ZIP_STORED for info in archive.infolist()):
            raise OncoflowError("The file is compressed, which no export is. Export the model again.")
        archive.extractall(objects)
    for name, digest in json.loads((objects / _CONTENTS).read_bytes()).items():
        (target := folder.joinpath(*safe_parts(name))).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(objects.joinpath(*safe_parts(digest)), target)


def _not_intact(path: Path) -> OncoflowError:
    return OncoflowError(f"{path} has changed since it was signed, or is no export of oncoflow. Get it again.")
