"""Builds feature datasets shard by shard, either cached in the store or in temporary files."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from oncoflow.data.dataset.datasets import FeatureDataset, ImageDataset
from oncoflow.data.dataset.shards import INPUTS_FILE, MASKS_FILE, Shard, ShardArrays
from oncoflow.digests import code_digest, digest
from oncoflow.files import new_array
from oncoflow.store import Store

Allocate = Callable[[tuple[int, ...], DTypeLike], ShardArrays]
"""Makes a feature shard's arrays, given its shape (images, views, height, width, channels) and its type.

A view is one unaltered or augmented copy of an image.
"""

Extract = Callable[[ImageDataset, int, Allocate], None]
"""Allocates and fills the feature shard of some images, given the number of their shard."""


def cached_features(images: ImageDataset, store: Store, settings: str, extract: Extract) -> FeatureDataset:
    """A feature dataset whose shards are kept in the store. `settings` is a digest of all that `extract` depends on."""

    def build(subset: ImageDataset, number: int, folder: Path) -> None:
        def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> ShardArrays:
            inputs = new_array(folder / INPUTS_FILE, dtype, shape)
            return ShardArrays(inputs, new_array(folder / MASKS_FILE, np.float32, shape[:-1]))

        extract(subset, number, allocate)

    code = code_digest("training/augment.py", "training/feature_cache.py")
    shards = []
    for number, (shard, subset) in enumerate(images.by_shard()):
        assert np.array_equal(subset.ids, shard.targets["id"]), "Only whole shards are cached."
        key = f"work/features/{digest(shard.digest, number, settings, code)[:32]}"
        shards.append(
            Shard(shard.targets, key, partial(ShardArrays.open, store.build(key, partial(build, subset, number))))
        )
    return FeatureDataset(shards, images.classes)


def temporary_features(images: ImageDataset, store: Store, extract: Extract) -> FeatureDataset:
    """A feature dataset in unnamed files on the store's disk, which are freed with the dataset."""
    allocated: list[ShardArrays] = []

    def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> ShardArrays:
        with tempfile.TemporaryFile(dir=store.local / "work") as file:
            allocated.append(ShardArrays(np.memmap(file, dtype, "w+", shape=shape), np.zeros(shape[:-1], np.float32)))
        return allocated[-1]

    shards = []
    for number, (_, subset) in enumerate(images.by_shard()):
        extract(subset, number, allocate)
        shards.append(Shard(subset.targets, "", partial(allocated.__getitem__, number)))
    return FeatureDataset(shards, images.classes)
