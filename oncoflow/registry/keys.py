"""The Ed25519 key that signs a user's exported models, and the public keys that they trust, in OpenSSH's formats."""

import base64
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from oncoflow.errors import OncoflowError
from oncoflow.files import temporary_path_in

_KIND = "ssh-ed25519"


def config_folder() -> Path:
    """Where the user's own key and the list of trusted keys are kept."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "oncoflow"


def trusted_keys_file() -> Path:
    """The file with one trusted public key on each line."""
    return config_folder() / "trusted_keys"


def signing_key(path: Path | None = None) -> Ed25519PrivateKey:
    """The key in a file or else the user's own, which is made at its first use."""
    is_own, path = path is None, path or config_folder() / "signing_key"
    if is_own and not path.exists():
        with temporary_path_in(path.parent) as new, suppress(FileExistsError):
            new.touch(0o600)
            encoding = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
            new.write_bytes(Ed25519PrivateKey.generate().private_bytes(*encoding))
            os.link(new, path)
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_ssh_private_key(path.read_bytes(), None), Ed25519PrivateKey):
            return key
    raise OncoflowError(f"{path} is no Ed25519 key without a passphrase. Make one with `ssh-keygen -t ed25519 -N ''`.")


def public_line(key: Ed25519PublicKey) -> str:
    """A public key as a line of the file of trusted keys."""
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def key_fingerprint(key: Ed25519PublicKey) -> str:
    """A public key's fingerprint, as `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(base64.b64decode(public_line(key).split()[1])).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def trusted_keys(given: Sequence[str] = ()) -> list[Ed25519PublicKey]:
    """The user's own key, those in their file of trusted keys, and those `given` as keys or as files of keys."""
    own = [signing_key().public_key()] if (config_folder() / "signing_key").exists() else []
    sources = [*given, *([str(trusted_keys_file())] if trusted_keys_file().exists() else [])]
    return own + [key for source in sources for key in _keys_in(source)]


def _keys_in(source: str) -> Iterator[Ed25519PublicKey]:
    is_key = source.strip().startswith(_KIND)
    text = source if is_key else Path(source).expanduser().read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            try:
                key = serialization.load_ssh_public_key(line.encode())
            except (ValueError, UnsupportedAlgorithm):
                key = None
            if not isinstance(key, Ed25519PublicKey):
                where = "A key given with --trust" if is_key else f"Line {number} of {source}"
                raise OncoflowError(f"{where} is not a public key of the form `{_KIND} AAAA...`. Correct it.")
            yield key
