"""Maps patient identifiers to keyed pseudonyms."""

import hmac
import io
import os
import re
import secrets
from typing import BinaryIO

from oncoflow.errors import OncoflowError
from oncoflow.store import Store

KEY_VARIABLE = "ONCOFLOW_PSEUDONYM_KEY"

# Values that anonymisers and typists enter for a missing id. Treated as ids, they would merge unrelated patients.
_PLACEHOLDERS = frozenset(
    {"", "?", "na", "n/a", "#n/a", "#ref!", "#value!", "#name?", "#div/0!", "nan", "none", "null", "unknown",
     "notavailable", "anon", "anonymous", "anonymized", "anonymised", "removed"}
)  # fmt: skip


class Pseudonyms:
    """HMAC-SHA-256 under a named key: the one in the environment or, failing that, the store's own random one."""

    def __init__(self, store: Store, name: str = "pseudonym") -> None:
        environment_key = os.environ.get(KEY_VARIABLE, "") if name == "pseudonym" else ""
        if environment_key and len(environment_key) < 16:
            raise OncoflowError(f"{KEY_VARIABLE} is too short to be secret. Use at least 16 random characters.")
        key_path, check_path = f"secrets/{name}.key", f"secrets/{name}.check"
        if not environment_key and store.read(check_path) is None:
            store.create(key_path, secrets.token_hex(32).encode())
        self._key = environment_key.encode() or store.read(key_path) or b""
        if store.read(check_path) is None:
            store.create(check_path, _check_value(self._key))
        # Under another key, a known patient would look new and could move to another split.
        if store.read(check_path) != _check_value(self._key):
            remedy = f"Restore {KEY_VARIABLE if name == 'pseudonym' else key_path}."
            if environment_key and store.read(key_path):
                remedy = f"It has a key of its own, so unset {KEY_VARIABLE}."
            raise OncoflowError(f"This store was first used with another {name} key. {remedy}")

    def of(self, kind: str, text: str) -> str:
        """The pseudonym of a text. `kind` is its prefix, such as `patient`, and separates the kinds of id."""
        return f"{kind}-{hmac.digest(self._key, f'{kind}:{text}'.encode(), 'sha256').hex()[:16]}"

    def derived_key(self, purpose: str) -> bytes:
        """A key of 256 bits for another use."""
        return hmac.digest(self._key, f"key:{purpose}".encode(), "sha256")

    def of_file(self, data: bytes) -> str:
        """The keyed hash of a file."""
        return self.of_stream(io.BytesIO(data))

    def of_stream(self, file: BinaryIO) -> str:
        """The keyed hash of all of an open file."""
        file.seek(0)
        keyed = hmac.new(self._key, digestmod="sha256")
        while block := file.read(2**20):
            keyed.update(block)
        return f"file-{keyed.hexdigest()[:32]}"


def canonical_id(identifier: str) -> str:
    """An id without letter case, spaces, hyphens, underscores or leading zeros. A placeholder gives an empty string."""
    text = "".join(char for char in identifier.casefold() if not char.isspace() and char not in "_-")
    if text in _PLACEHOLDERS:
        return ""
    return text.lstrip("0") or "0" if text.isdigit() else text


def is_serial_number(identifier: str) -> bool:
    """Whether an id is a short number, such as `17` or `case 17`, which another list may give to someone else."""
    return bool(re.fullmatch(r"\D*0*\d{1,3}", identifier.strip()))


def key_is_intact(store: Store, name: str) -> bool:
    """Whether a stored key matches its check value. A key from the environment is checked at each use instead."""
    key, check = store.read(f"secrets/{name}.key"), store.read(f"secrets/{name}.check")
    return check in (None, _check_value(key)) if key else name == "pseudonym"


def _check_value(key: bytes) -> bytes:
    return hmac.digest(key, b"check", "sha256").hex().encode()
