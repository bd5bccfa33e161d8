"""Reads single entries of a large array on disk."""

import math
from pathlib import Path

import numpy as np


class ArrayFile:
    """A `.npy` file, indexed by integers along its first axes.

    A memory map would hold a file descriptor, and every page that it had touched would count as the process's memory.
    """

    def __init__(self, path: Path) -> None:
        mapped = np.load(path, mmap_mode="r")
        self._path, self._start, self._strides = path, mapped.offset, mapped.strides
        self.shape: tuple[int, ...] = mapped.shape
        self.dtype: np.dtype = mapped.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | tuple[int, ...]) -> np.ndarray:
        positions = index if isinstance(index, tuple) else (index,)
        if not all(0 <= position < length for position, length in zip(positions, self.shape, strict=False)):
            raise IndexError(f"{index} is outside an array of shape {self.shape}.")
        entry = np.empty(self.shape[len(positions) :], self.dtype)
        with self._path.open("rb") as file:
            file.seek(self._start + int(math.sumprod(positions, self._strides[: len(positions)])))
            if file.readinto(entry.reshape(-1).view(np.uint8).data) < entry.nbytes:
                raise EOFError(f"{self._path} is cut short.")
        return entry
