"""A shard: a block of images, or of their feature maps, that is stored and fetched as a unit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oncoflow.array_file import ArrayFile
from oncoflow.read_range import ReadRange

SHARD_IMAGES = 1024
INPUTS_FILE, MASKS_FILE, GREYS_FILE = "inputs.npy", "masks.npy", "greys.npy"

TARGETS = np.dtype([("id", np.int64), ("label", np.int64), ("site", np.int64), ("has_mask", bool)])
"""What is known of an image without opening its shard. Its id is the index of its row in the table."""


class ShardArrays[A: (np.ndarray, ArrayFile)](NamedTuple):
    """A shard's inputs and lesion masks. The first axis of each is the image.

    Feature maps that train a segmentation decoder come with `greys`, a small grey copy of each input image.
    """

    inputs: A
    masks: A
    greys: A | None = None


def open_shard(files: Mapping[str, ReadRange]) -> ShardArrays[ArrayFile]:
    """The arrays in a shard's files, which are read one image at a time."""
    greys = ArrayFile(files[GREYS_FILE]) if GREYS_FILE in files else None
    return ShardArrays(ArrayFile(files[INPUTS_FILE]), ArrayFile(files[MASKS_FILE]), greys)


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
