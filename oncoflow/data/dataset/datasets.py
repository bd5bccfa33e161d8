"""Sharded torch datasets, which are indexed by image id and yield typed batches."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch.utils.data import Dataset

from oncoflow.data.dataset.batch import Batch, FeatureBatch, ImageBatch
from oncoflow.data.dataset.shards import Shard
from oncoflow.parallel import Part

Ids = Sequence[int] | np.ndarray
Transform = Callable[[int, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Takes an image's id, pixels and mask, and returns new pixels and a new mask."""


class SampleKey(NamedTuple):
    """Which image to load, and which view of it. View 0 is the unaltered image, and the others are augmented."""

    id: int
    view: int = 0


class ShardedDataset[B: Batch](Dataset[B]):
    """Samples from a sequence of shards. Asking for an id that the dataset does not hold raises KeyError.

    `offsets` holds each image's position within its shard.
    """

    def __init__(self, shards: Sequence[Shard], classes: int) -> None:
        self.shards, self.classes = shards, classes
        sizes = [len(shard.targets) for shard in shards]
        self._select(
            np.concatenate([shard.targets for shard in shards]),
            np.repeat(np.arange(len(shards)), sizes),
            np.concatenate([np.arange(size) for size in sizes]),
        )

    @property
    def ids(self) -> np.ndarray:
        """The id of each image."""
        return self.targets["id"]

    @property
    def labels(self) -> np.ndarray:
        """The class index of each image, in the order of `ids`."""
        return self.targets["label"]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, key: SampleKey) -> B:
        return self.__getitems__([key])

    def __getitems__(self, keys: Sequence[SampleKey]) -> B:
        """The batch of these samples. A torch DataLoader calls this method too."""
        indices = self._indices([key.id for key in keys])
        places = zip(keys, self._shard_numbers[indices], self.offsets[indices], strict=True)
        samples = [self._read(key, self.shards[number], offset) for key, number, offset in places]
        targets = self.targets[indices]
        fields = {name: torch.from_numpy(targets[name].copy()) for name in ("label", "has_mask", "id", "site")}
        fields["view"] = torch.tensor([key.view for key in keys])
        return self._batch([torch.from_numpy(np.stack(arrays)) for arrays in zip(*samples, strict=True)], fields)

    def subset(self, ids: Ids) -> Self:
        """The dataset of only these images, in this order. It shares this one's shards."""
        indices, subset = self._indices(ids), copy.copy(self)
        subset._select(self.targets[indices], self._shard_numbers[indices], self.offsets[indices])
        return subset

    def evenly_spaced(self, count: int) -> Self:
        """A subset of at most `count` images, spread from the first to the last."""
        return self.subset(self.ids[np.unique(np.linspace(0, len(self) - 1, count, dtype=int))])

    def by_shard(self) -> Iterator[tuple[int, Self]]:
        """The number of each shard that holds some of this dataset, with the subset that it holds."""
        for number in np.unique(self._shard_numbers):
            yield int(number), self.subset(self.ids[self._shard_numbers == number])

    def of_part(self, part: Part) -> Self:
        """The subset that one part of the shards holds."""
        return self.subset(self.ids[np.isin(self._shard_numbers, part.of(range(len(self.shards))))])

    def batches(self, size: int, view: int = 0) -> list[list[SampleKey]]:
        """The keys of one view of every image, in order and in batches."""
        keys = [SampleKey(image_id, view) for image_id in self.ids.tolist()]
        return [keys[start : start + size] for start in range(0, len(keys), size)]

    def as_batch(self) -> B:
        """All of a small dataset as one batch."""
        return self.__getitems__(self.batches(len(self))[0])

    def open_shards(self) -> None:
        """Fetch the shards now, so that several loader threads do not each fetch them."""
        for number in np.unique(self._shard_numbers):
            _ = self.shards[number].arrays

    def _read(self, key: SampleKey, shard: Shard, offset: int) -> tuple[np.ndarray, ...]:
        raise NotImplementedError

    def _batch(self, tensors: list[torch.Tensor], fields: dict[str, torch.Tensor]) -> B:
        raise NotImplementedError

    def _select(self, targets: np.ndarray, shard_numbers: np.ndarray, offsets: np.ndarray) -> None:
        self.targets, self._shard_numbers, self.offsets = targets, shard_numbers, offsets
        self._order = np.argsort(self.ids)
        self._sorted_ids = self.ids[self._order]

    def _indices(self, ids: Ids) -> np.ndarray:
        wanted = np.asarray(ids, np.int64)
        ranks = np.searchsorted(self._sorted_ids, wanted).clip(max=len(self) - 1)
        if (absent := wanted[self._sorted_ids[ranks] != wanted]).size:
            raise KeyError(f"The dataset does not hold the image with id {absent[0]}.")
        return self._order[ranks]


class ImageDataset(ShardedDataset[ImageBatch]):
    """Preprocessed images. Every view loads the same pixels, since augmentation runs later, on the device."""

    _transforms: tuple[Transform, ...] = ()

    @property
    def image_size(self) -> int:
        """The side of the stored images, in pixels."""
        return self.shards[self._shard_numbers[0]].arrays.inputs.shape[1]

    def transformed(self, transform: Transform) -> "ImageDataset":
        """This dataset with a transform applied to each image and its mask as they are loaded."""
        dataset = copy.copy(self)
        dataset._transforms = (*self._transforms, transform)
        return dataset

    def _read(self, key: SampleKey, shard: Shard, offset: int) -> tuple[np.ndarray, ...]:
        image, mask = shard.arrays.inputs[offset], shard.arrays.masks[offset]
        for transform in self._transforms:
            image, mask = transform(key.id, image, mask)
        return image, mask

    def _batch(self, tensors: list[torch.Tensor], fields: dict[str, torch.Tensor]) -> ImageBatch:
        return ImageBatch(image=tensors[0], mask=tensors[1] / 255, **fields)


class FeatureDataset(ShardedDataset[FeatureBatch]):
    """Precomputed feature maps, stored as images × views × height × width × channels, with a mask for each view."""

    @property
    def views(self) -> int:
        """The number of views of each image."""
        return self.shards[self._shard_numbers[0]].arrays.inputs.shape[1]

    def _read(self, key: SampleKey, shard: Shard, offset: int) -> tuple[np.ndarray, ...]:
        return tuple(np.empty(0) if array is None else array[offset, key.view] for array in shard.arrays)

    def _batch(self, tensors: list[torch.Tensor], fields: dict[str, torch.Tensor]) -> FeatureBatch:
        features, masks, greys = tensors
        return FeatureBatch(features=features.permute(0, 3, 1, 2), mask=masks.float(), grey=greys, **fields)

    def with_lesions(self, min_area: float) -> Self:
        """The subset whose unaltered view has a mask over at least this share of its area."""
        places = zip(self._shard_numbers, self.offsets, strict=True)
        areas = [self.shards[number].arrays.masks[offset, 0].mean(dtype=np.float32) for number, offset in places]
        return self.subset(self.ids[np.array(areas) >= min_area])
