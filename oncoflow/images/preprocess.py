"""A picture to a model's input, and a map over that input back to the picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from oncoflow.study.recipe import Preprocess


def prepare(pixels: np.ndarray, settings: Preprocess) -> np.ndarray:
    """The whole picture stretched to a square, as size × size × 3 bytes. Nothing is cropped."""
    image = Image.fromarray(pixels)
    if settings.grey:
        image = image.convert("L")
    return np.array(image.resize((settings.size,) * 2, Image.Resampling.BILINEAR).convert("RGB"))


def merge_masks(masks: Sequence[np.ndarray]) -> np.ndarray:
    """Where any of a picture's masks marks a lesion. Masks come as 0/1, 0/255 or colours."""
    levels = [mask.max(axis=2) if mask.ndim == 3 else mask for mask in masks]
    # Above 32, a mask's low levels are compression noise; below it, they are label numbers.
    return np.any([level > (level.max() // 4 if level.max() > 32 else 0) for level in levels], axis=0)


def resize_map(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A 2-D map at another height and width, as floats."""
    image = Image.fromarray(values.astype(np.float32))
    return np.array(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
