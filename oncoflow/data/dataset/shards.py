"""A shard: a block of images, or of their feature maps, that is stored and fetched as a unit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

SHARD_IMAGES = 1024
INPUTS_FILE, MASKS_FILE, GREYS_FILE = "inputs.npy", "masks.npy", "greys.npy"

TARGETS = np.dtype([("id", np.int64), ("label", np.int64), ("site", np.int64), ("has_mask", bool)])
"""What is known of an image without opening its shard. Its id is the index of its row in the table."""


class ShardArrays(NamedTuple):
    """A shard's inputs and lesion masks. The first axis of each is the image.

    Feature maps that train a segmentation decoder come with `greys`, a small grey copy of each input image.
    """

    inputs: np.ndarray
    masks: np.ndarray
    greys: np.ndarray | None = None

    @classmethod
    def open(cls, folder: Path) -> "ShardArrays":
        """Memory-map the arrays in a shard's folder."""
        names = [INPUTS_FILE, MASKS_FILE, *[GREYS_FILE] * (folder / GREYS_FILE).exists()]
        return cls(*(np.load(folder / name, mmap_mode="r") for name in names))


@dataclass(frozen=True)
class Shard:
    """The `TARGETS` of a shard's images, a digest that identifies its arrays, and a function that loads them."""

    targets: np.ndarray
    digest: str
    load: Callable[[], ShardArrays]

    @cached_property
    def arrays(self) -> ShardArrays:
        """The arrays, which are fetched on first use."""
        return self.load()
