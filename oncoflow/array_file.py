"""Reads single entries of a large array, on disk or in a bucket."""

import io
import math

import numpy as np

from oncoflow.read_range import ReadRange

_HEADER_BYTES = 4096


class ArrayFile:
    """A `.npy` file in C order, indexed by integers along its first axes.

    A memory map would hold a file descriptor, and every page that it had touched would count as the process's memory.
    """

    def __init__(self, read: ReadRange) -> None:
        np.lib.format.read_magic(header := io.BytesIO(read(0, _HEADER_BYTES)))
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
        self.shape: tuple[int, ...] = shape
        self.dtype: np.dtype = dtype
        self._read, self._start = read, header.tell()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | tuple[int, ...]) -> np.ndarray:
        positions = index if isinstance(index, tuple) else (index,)
        outer, inner = self.shape[: len(positions)], self.shape[len(positions) :]
        if not all(0 <= position < length for position, length in zip(positions, outer, strict=True)):
            raise IndexError(f"{index} is outside an array of shape {self.shape}.")
        size = math.prod(inner) * self.dtype.itemsize
        if len(data := self._read(self._start + int(np.ravel_multi_index(positions, outer)) * size, size)) < size:
            raise EOFError("The file of an array is cut short.")
        return np.frombuffer(bytearray(data), self.dtype).reshape(inner)
