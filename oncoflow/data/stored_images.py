"""Reads the images and masks that ingestion kept in the store."""

import numpy as np

from oncoflow.artifacts.table import Row
from oncoflow.errors import OncoflowError
from oncoflow.images.decode import decode
from oncoflow.images.preprocess import merge_masks
from oncoflow.images.resize import resize_map
from oncoflow.store import Store


def stored_pixels(store: Store, name: str) -> np.ndarray:
    """The pixels of a stored image or mask."""
    data = store.read(f"images/{name}")
    if data is None:
        raise OncoflowError(f"The store has lost images/{name}. Run again to ingest it anew.")
    return decode(data).pixels


def lesion_mask(store: Store, row: Row) -> np.ndarray | None:
    """The union of the row's lesion masks, at the image's size, or None if it has no mask."""
    if not row.masks:
        return None
    masks = [merge_masks([stored_pixels(store, name)]) for name in row.masks]
    shape = row.height, row.width  # An image with non-square pixels is resampled, but its mask may not be.
    return np.any([mask if mask.shape == shape else resize_map(mask, shape) > 0.5 for mask in masks], axis=0)
