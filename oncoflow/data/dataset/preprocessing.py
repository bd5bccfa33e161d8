"""Preprocesses the images of a `Plan` (an image table and its folds) into shards, and opens them as a dataset.

Only images that some outer fold may learn from are written, so no fit can reach the test split.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched, chain, count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import BaseModel

from oncoflow.artifacts.plan import Plan
from oncoflow.artifacts.record import Record
from oncoflow.artifacts.table import Row
from oncoflow.data.dataset.shards import INPUTS_FILE, MASKS_FILE, SHARD_IMAGES, TARGETS, Shard, ShardArrays, open_shard
from oncoflow.data.stored_images import lesion_mask, stored_pixels
from oncoflow.digests import code_digest, digest
from oncoflow.files import new_array
from oncoflow.images.preprocess import ModelInput, prepare
from oncoflow.parallel import Part, thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.inputs import Preprocess
from oncoflow.study.schema import Study

if TYPE_CHECKING:
    from oncoflow.data.dataset.datasets import ImageDataset

_INDEX_FILE, _INTENSITY_FILE, _LAYOUT_FILE = "dataset.json", "intensity.json", "layout.json"
_SHARDS = "work/shards"


class _Layout(Record):
    """A shard's position in the dataset that it was written for, and a digest of each of its images."""

    number: int
    contents: list[str]


class _PlannedShard(NamedTuple):
    key: str
    ids: list[int]
    write: Callable[[Path], None]


class ShardEntry(BaseModel):
    """A shard's key in the store, and the id, label, site and `has_mask` of each of its images."""

    key: str
    targets: list[tuple[int, int, int, bool]]


class DatasetIndex(Record):
    """The shards of a dataset. Labels and sites are indices into `classes` and `sites`."""

    classes: list[str]
    sites: list[str]
    shards: list[ShardEntry]

    @property
    def images(self) -> int:
        """The number of images."""
        return sum(len(shard.targets) for shard in self.shards)


def write_dataset(plan: Plan, study: Study, store: Store) -> str:
    """Preprocess every outer fold's training and validation images, and return the dataset's key in the store.

    A shard's key depends on neither labels nor ids, so a corrected label does not invalidate it or its features.
    """
    rows, shards = plan.table.rows, _planned_shards(plan, study, store)
    names = sorted({rows[row].site_name for shard in shards for row in shard.ids})
    sites, entries = {name: index for index, name in enumerate(names)}, []
    for shard in shards:
        store.ensure(shard.key, shard.write)
        targets = [
            (row, study.classes.index(rows[row].label), sites[rows[row].site_name], bool(rows[row].masks))
            for row in shard.ids
        ]
        entries.append(ShardEntry(key=shard.key, targets=targets))
    index = DatasetIndex(classes=study.classes, sites=list(sites), shards=entries)
    key = f"work/datasets/{digest(index)[:32]}"
    store.build(key, lambda folder: index.save(folder / _INDEX_FILE))
    return key


def write_shards(plan: Plan, study: Study, store: Store, part: Part) -> None:
    """Write one part of the shards that `write_dataset` needs."""
    for shard in part.of(_planned_shards(plan, study, store)):
        store.ensure(shard.key, shard.write)


def _planned_shards(plan: Plan, study: Study, store: Store) -> list[_PlannedShard]:
    ids, rows = sorted({row for fold in plan.outer_folds for row in fold.development}), plan.table.rows
    code = code_digest("images/*.py", "data/stored_images.py", "data/dataset/preprocessing.py")
    prefix = f"{_SHARDS}/{digest(study.preprocess, code)[:16]}-"
    # `regions` are the areas in which DICOM says that the scan lies. The crop depends on them.
    contents = {row: digest(rows[row].stored, rows[row].masks, rows[row].regions)[:32] for row in ids}
    shards = []
    for number, shard_ids in enumerate(_shard_ids(contents, prefix, store)):
        layout = _Layout(number=number, contents=[contents[row] for row in shard_ids])
        write = partial(_write_shard, [rows[row] for row in shard_ids], layout, study.preprocess, store)
        shards.append(_PlannedShard(prefix + digest(layout.contents)[:24], shard_ids, write))
    return shards


def _shard_ids(contents: Mapping[int, str], prefix: str, store: Store) -> list[list[int]]:
    """The ids in each shard. A full shard of earlier data is kept, so that new images cost only their own work.

    It also keeps its position, which seeds the augmentations in its cached features.
    """
    free = defaultdict(list)
    for image_id, content in contents.items():
        free[content].append(image_id)
    kept: dict[int, list[int]] = {}
    keys = store.keys_starting(prefix) if len(contents) >= SHARD_IMAGES else []
    for text in filter(None, (store.read_from(key, _LAYOUT_FILE) for key in keys)):
        layout = _Layout.model_validate_json(text)
        is_wanted = all(len(free[content]) >= copies for content, copies in Counter(layout.contents).items())
        if is_wanted and len(layout.contents) == SHARD_IMAGES and layout.number not in kept:
            kept[layout.number] = [free[content].pop(0) for content in layout.contents]
    # Equal images stay side by side, so the new shards are the same whichever of them have been written already.
    new = batched(chain.from_iterable(free.values()), SHARD_IMAGES, strict=False)
    kept |= dict(zip((number for number in count() if number not in kept), map(list, new), strict=False))
    return [kept[number] for number in sorted(kept)]


def read_index(store: Store, key: str) -> DatasetIndex:
    """The index of the dataset with this key."""
    return DatasetIndex.load(store.folder(key) / _INDEX_FILE)


def open_dataset(store: Store, key: str) -> "ImageDataset":
    """The dataset with this key. Each shard is opened when it is first read."""
    from oncoflow.data.dataset.datasets import ImageDataset  # It imports torch, which writing does not need.

    def load(shard_key: str) -> ShardArrays:
        return open_shard(store.readers(shard_key))

    index = read_index(store, key)
    shards = [Shard(np.array(entry.targets, TARGETS), entry.key, partial(load, entry.key)) for entry in index.shards]
    return ImageDataset(shards, len(index.classes))


def read_intensity(store: Store, key: str) -> dict[int, dict[str, float]]:
    """The brightness and contrast of each image before normalisation, by id. Monitoring compares requests with them."""
    return {
        target[0]: statistics
        for entry in read_index(store, key).shards
        for target, statistics in zip(
            entry.targets, json.loads(store.read_from(entry.key, _INTENSITY_FILE)), strict=True
        )
    }


def _write_shard(rows: Sequence[Row], layout: _Layout, settings: Preprocess, store: Store, folder: Path) -> None:
    def load(row: Row) -> tuple[ModelInput, np.ndarray | None]:
        prepared, mask = prepare(stored_pixels(store, row.stored), settings, row.regions), lesion_mask(store, row)
        return prepared, None if mask is None else np.rint(255 * prepared.window.mask_to_input(mask, settings.size))

    images = new_array(folder / INPUTS_FILE, np.uint8, (len(rows), settings.size, settings.size, 3))
    masks = new_array(folder / MASKS_FILE, np.uint8, images.shape[:-1])
    intensity = []
    for offset, (prepared, mask) in enumerate(track(thread_map(load, rows), "Preprocessing", len(rows))):
        images[offset] = prepared.image
        if mask is not None:
            masks[offset] = mask
        intensity.append(prepared.intensity)
    images.flush()
    masks.flush()
    layout.save(folder / _LAYOUT_FILE)
    (folder / _INTENSITY_FILE).write_text(json.dumps(intensity))
