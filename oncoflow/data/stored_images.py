"""The images and masks that ingestion keeps in the store."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from oncoflow.artifacts.table import Row
from oncoflow.data.sources.frames import read_image, split_frame
from oncoflow.errors import OncoflowError
from oncoflow.images.decode import decode, read_file
from oncoflow.images.preprocess import merge_masks
from oncoflow.images.resize import resize_map
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store

_CHANGED = "A file changed while it was being read. Run again once the data is at rest."


def copy_to_store(store: Store, files: Mapping[str, Path], paths: Mapping[str, str]) -> None:
    """Copy the images that the store lacks. `paths` gives their paths among a source's `files`, by stored name.

    A name is the digest of a file, or else of its pixels, which are then stored alone.
    """
    missing = sorted(paths.keys() - store.names("images"))

    def copy_file(name: str) -> None:
        whole_file, frame = split_frame(path := paths[name])
        if (file := files.get(path) or files.get(whole_file)) is None:
            raise OncoflowError(_CHANGED)
        data = b"" if frame else read_file(file)
        if hashlib.sha256(data).hexdigest() != name:
            if (image := decode(data) if data else read_image(file, path)).digest != name:
                raise OncoflowError(_CHANGED)
            Image.fromarray(image.pixels).save(buffer := io.BytesIO(), "PNG", compress_level=1)
            data = buffer.getvalue()
        store.create(f"images/{name}", data)

    for _ in track(thread_map(copy_file, missing, 8), "Copying to the store", len(missing)):
        pass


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
