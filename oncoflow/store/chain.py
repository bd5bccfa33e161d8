"""Hash-chained log entries and checksum manifests, which make a change to a stored record detectable."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from oncoflow.errors import OncoflowError

CHECKSUM_MANIFEST = "digests.json"


class StoreDamaged(OncoflowError):
    """Something in the store is no longer what was written."""

    def __init__(self, key: str, problem: str) -> None:
        self.finding = f"{key} {problem}."
        super().__init__(f"The store's {self.finding} Restore it from a backup; `oncoflow verify` lists all damage.")


@dataclass(frozen=True)
class LogEntry:
    """An entry of a log. It is stored as its body and one more line, with its digest and that of the entry before."""

    key: str
    body: bytes
    previous: str

    @property
    def digest(self) -> str:
        """The entry's SHA-256. It covers the key, so an entry is valid only at its position in its log."""
        return hashlib.sha256(f"{self.key}\n{self.previous}\n".encode() + self.body).hexdigest()

    def to_bytes(self) -> bytes:
        """The bytes to store."""
        return self.body + f'\n{{"previous":"{self.previous}","sha256":"{self.digest}"}}\n'.encode()

    @classmethod
    def from_bytes(cls, key: str, stored: bytes) -> Self:
        """Parse a stored entry. Raises `StoreDamaged` if any byte differs from what was written."""
        body, _, last_line = stored[:-1].rpartition(b"\n")
        entry = cls(key, body, last_line.removeprefix(b'{"previous":"').partition(b'"')[0].decode(errors="replace"))
        if entry.to_bytes() != stored:
            raise StoreDamaged(key, "has changed, or was moved here from another place")
        return entry


def entry_key(log: str, number: int) -> str:
    """The store key of a log's entry. Entries are numbered from 1."""
    return f"{log}/{number:06d}.jsonl"


def checksum_manifest(digests: Mapping[str, str]) -> bytes:
    """The list of a folder's files and their SHA-256, as canonical JSON."""
    return json.dumps(
        {name: digest for name, digest in sorted(digests.items()) if name != CHECKSUM_MANIFEST}, separators=(",", ":")
    ).encode()
