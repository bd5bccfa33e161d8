"""Preprocessed images, ready to fit on. Rows that are only ever held out are not among them."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from oncoflow.data.ingest import stored_pixels
from oncoflow.data.plan import Plan
from oncoflow.data.table import Row
from oncoflow.digests import code_digest, digest, file_digest
from oncoflow.files import new_array
from oncoflow.images.preprocess import Input, merge_masks, prepare, resize_map
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.schema import Study

MASK_SIDE = 64


class Prepared:
    """Arrays by position. `positions` turns the table's row indices into these."""

    def __init__(self, store: Store, key: str) -> None:
        self.store = store
        self.key = key
        self._folder = store.folder(key)
        self.images: np.ndarray = np.load(self._folder / "images.npy", mmap_mode="c")  # As torch needs it.
        with np.load(self._folder / "targets.npz") as targets:
            self.rows: np.ndarray = targets["rows"]
            self.labels: np.ndarray = targets["labels"]
            self.masks: np.ndarray = targets["masks"]
            self.has_mask: np.ndarray = targets["has_mask"]
            self.tones: list[dict[str, float]] = json.loads(str(targets["tones"]))
            self.classes = int(targets["classes"])

    @cached_property
    def pixels_digest(self) -> str:
        """A digest of the images alone, for what depends on nothing else."""
        return file_digest(self._folder / "images.npy")

    def positions(self, rows: Sequence[int]) -> np.ndarray:
        """Where these rows of the table lie. Raises for a row that no model may learn from."""
        known = {int(row): position for position, row in enumerate(self.rows)}
        return np.array([known[row] for row in rows], np.int64)


def lesion_mask(store: Store, row: Row) -> np.ndarray | None:
    """Where the row's masks mark a lesion, at the picture's size, or None if it has no mask."""
    if not row.masks:
        return None
    masks = [merge_masks([stored_pixels(store, name)]) for name in row.masks]
    shape = row.height, row.width  # A mask may have the shape of pixels that were not square.
    return np.any([mask if mask.shape == shape else resize_map(mask, shape) > 0.5 for mask in masks], axis=0)


def prepare_images(plan: Plan, study: Study, store: Store) -> str:
    """Preprocess every row that some round may learn from, and return the key of the result."""
    indices = sorted({index for found in plan.rounds for index in found.development})
    rows = [plan.table.rows[index] for index in indices]
    size = study.preprocess.size

    def load(row: Row) -> tuple[Input, np.ndarray | int]:
        found, mask = prepare(stored_pixels(store, row.stored), study.preprocess), lesion_mask(store, row)
        return found, 0 if mask is None else np.rint(255 * found.window.shown(mask, MASK_SIDE))

    def build(folder: Path) -> None:
        images = new_array(folder / "images.npy", np.uint8, (len(rows), size, size, 3))
        masks = np.zeros((len(rows), MASK_SIDE, MASK_SIDE), np.uint8)
        tones = []
        for position, (found, mask) in enumerate(track(thread_map(load, rows), "Preprocessing", len(rows))):
            images[position], masks[position] = found.image, mask
            tones.append(found.tone)
        images.flush()
        labels = [study.classes.index(row.label) for row in rows]
        has_mask = [bool(row.masks) for row in rows]
        np.savez(
            folder / "targets.npz",
            rows=indices,
            labels=labels,
            masks=masks,
            has_mask=has_mask,
            tones=json.dumps(tones),
            classes=len(study.classes),
        )

    content = [(row.stored, row.masks, row.label) for row in rows]
    code = code_digest("images/*.py", "data/prepared.py")
    key = f"work/prepared/{digest(indices, content, study.classes, study.preprocess, code)[:32]}"
    store.build(key, build)
    return key
