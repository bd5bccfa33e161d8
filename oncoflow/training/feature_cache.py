"""Builds feature datasets shard by shard, either cached in the store or in temporary files."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from oncoflow.data.dataset.datasets import FeatureDataset, ImageDataset
from oncoflow.data.dataset.shards import GREYS_FILE, INPUTS_FILE, MASKS_FILE, Shard, ShardArrays, open_shard
from oncoflow.digests import code_digest, digest
from oncoflow.files import new_array
from oncoflow.store import Store
from oncoflow.training import distributed

OUTLINE_SIDE = 48
"""The side of the masks on which the segmentation decoder trains. Its greyscale images have twice that side."""

Allocate = Callable[[tuple[int, ...], DTypeLike], ShardArrays]
"""Makes a feature shard's arrays, given its shape (images, views, height, width, channels) and its type.

A view is one unaltered or augmented copy of an image.
"""

Extract = Callable[[ImageDataset, int, Allocate], None]
"""Allocates and fills the feature shard of some images, given the number of their shard."""


def cached_features(
    images: ImageDataset, store: Store, settings: str, extract: Extract, *, decoder_targets: bool = False
) -> FeatureDataset:
    """A feature dataset whose shards are kept in the store. `settings` is a digest of all that `extract` depends on.

    `decoder_targets` adds the masks and grey images on which the segmentation decoder trains. Several workers divide
    the shards between them.
    """

    def build(subset: ImageDataset, number: int, folder: Path) -> None:
        extract(
            subset,
            number,
            partial(_allocate, lambda name, *layout: new_array(folder / name, *layout), decoder_targets),
        )

    code = code_digest("training/augment.py", "training/feature_cache.py")
    shards, builders = [], []
    for number, subset in images.by_shard():
        shard, offsets = images.shards[number], subset.offsets.tolist()
        key = f"work/features/{digest(shard.digest, offsets, number, settings, decoder_targets, code)[:32]}"
        builders.append((key, partial(build, subset, number)))
        shards.append(Shard(subset.targets, key, partial(_open_built, store, *builders[-1])))
    for key, builder in distributed.own_part(builders):
        store.ensure(key, builder)
    distributed.barrier()
    return FeatureDataset(shards, images.classes)


def _open_built(store: Store, key: str, builder: Callable[[Path], None]) -> ShardArrays:
    store.ensure(key, builder)
    return open_shard(store.readers(key))


def temporary_features(images: ImageDataset, store: Store, extract: Extract) -> FeatureDataset:
    """A feature dataset in unnamed files on the store's disk, which are freed with the dataset."""
    allocated: list[ShardArrays] = []

    def unnamed_array(_: str, dtype: DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
        with tempfile.TemporaryFile(dir=store.local / "work") as file:
            return np.memmap(file, dtype, "w+", shape=shape)

    def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> ShardArrays:
        allocated.append(_allocate(unnamed_array, True, shape, dtype))
        return allocated[-1]

    shards = []
    for number, (_, subset) in enumerate(images.by_shard()):
        extract(subset, number, allocate)
        shards.append(Shard(subset.targets, "", partial(allocated.__getitem__, number)))
    return FeatureDataset(shards, images.classes)


def _allocate(
    new: Callable[[str, DTypeLike, tuple[int, ...]], np.ndarray],
    decoder_targets: bool,
    shape: tuple[int, ...],
    dtype: DTypeLike,
) -> ShardArrays:
    inputs = new(INPUTS_FILE, dtype, shape)
    if not decoder_targets:
        return ShardArrays(inputs, new(MASKS_FILE, np.float32, shape[:-1]))
    masks = new(MASKS_FILE, np.float16, (*shape[:2], OUTLINE_SIDE, OUTLINE_SIDE))
    return ShardArrays(inputs, masks, new(GREYS_FILE, np.uint8, (*shape[:2], 2 * OUTLINE_SIDE, 2 * OUTLINE_SIDE)))
