"""Resizing of 2-D maps, such as masks and attributions."""

from collections.abc import Sequence

import numpy as np
from PIL import Image


def resize_map(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A 2-D map at another height and width, as floats."""
    image = Image.fromarray(values.astype(np.float32))
    return np.array(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
