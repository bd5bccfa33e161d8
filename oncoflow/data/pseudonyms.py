"""Patient identifiers to keyed pseudonyms."""

import hmac
import os
import secrets

from oncoflow.errors import OncoflowError
from oncoflow.store import Store

KEY_VARIABLE = "ONCOFLOW_PSEUDONYM_KEY"

# What anonymisers and typists put where there is no id. Taken as one, it would make everyone one patient.
_PLACEHOLDERS = frozenset(
    {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "not available", "anon", "anonymous",
     "anonymized", "anonymised", "removed"}
)  # fmt: skip


class Pseudonyms:
    """HMAC-SHA-256 under the key in the environment or, failing that, the store's own random key."""

    def __init__(self, store: Store) -> None:
        given = os.environ.get(KEY_VARIABLE, "")
        if given and len(given) < 16:
            raise OncoflowError(f"{KEY_VARIABLE} is too short to be secret. Use at least 16 random characters.")
        if not given:
            store.create("secrets/pseudonym.key", secrets.token_hex(32).encode())
        self._key = given.encode() or store.read("secrets/pseudonym.key") or b""
        # Under another key, a known patient would look new and could change sides.
        check = self.of("key", "check").encode()
        if not store.create("secrets/pseudonym.check", check) and store.read("secrets/pseudonym.check") != check:
            raise OncoflowError(f"This store was first used with another pseudonym key. Restore {KEY_VARIABLE}.")

    def of(self, kind: str, text: str) -> str:
        """The pseudonym of a text."""
        return f"{kind}-{hmac.digest(self._key, f'{kind}:{text}'.encode(), 'sha256').hex()[:16]}"

    def patient(self, identifier: str) -> list[str]:
        """An identifier's pseudonym, or nothing for a placeholder. Case, spacing and leading zeros do not count."""
        text = " ".join(identifier.casefold().split())
        if text in _PLACEHOLDERS:
            return []
        text = "".join(char for char in text if char not in " _-")
        return [self.of("patient", text.lstrip("0") if text.isdigit() else text)]
