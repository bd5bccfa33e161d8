"""Conversion to grey, for the code that works with OpenCV."""

import cv2
import numpy as np


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """The luma of an RGB image. A grey image is returned as it is."""
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
