"""Reads part of a file."""

from collections.abc import Callable
from pathlib import Path

ReadRange = Callable[[int, int], bytes]
"""Reads up to a number of bytes of one file, given an offset and that number."""


def read_range(path: Path, offset: int, length: int) -> bytes:
    """Up to `length` bytes of a local file."""
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
