"""A picture to a model's input, and a map over that input back to the picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from oncoflow.study.inputs import Preprocess


@dataclass(frozen=True)
class Window:
    """The part of a picture that a model sees."""

    shape: tuple[int, int]
    rows: slice
    columns: slice

    @classmethod
    def of(cls, pixels: np.ndarray, top: float, bottom: float, left: float, right: float) -> "Window":
        """The window between these shares of a picture's height and width. It holds at least one pixel."""

        def between(start: float, end: float, length: int) -> slice:
            first = min(round(start * length), length - 1)
            return slice(first, max(round(end * length), first + 1))

        height, width = pixels.shape[:2]
        return cls((height, width), between(top, bottom, height), between(left, right, width))

    def cut(self, pixels: np.ndarray) -> np.ndarray:
        """This part of the picture, or of its mask."""
        return pixels[self.rows, self.columns]

    def paste(self, values: np.ndarray, *, keep_sum: bool = False) -> np.ndarray:
        """A map over the model's input, at its place in the picture. What the model never saw is zero."""
        full = np.zeros(self.shape, np.float32)
        inside = self.cut(full)
        inside[:] = resize_map(values, inside.shape) * (values.size / inside.size if keep_sum else 1)
        return full


def prepare(pixels: np.ndarray, settings: Preprocess) -> tuple[np.ndarray, Window]:
    """A picture's window, stretched to a square and filtered, as size × size × 3 bytes."""
    margin = (1 - settings.centre_share) / 2 if settings.crop == "centre" else 0
    window = Window.of(pixels, margin, 1 - margin, margin, 1 - margin)
    if settings.crop == "contour":
        from oncoflow.images.filters import largest_contour

        window = Window.of(pixels, *largest_contour(_square(pixels, settings), settings.contour_edges))
    return _square(window.cut(pixels), settings), window


def _square(pixels: np.ndarray, settings: Preprocess) -> np.ndarray:
    image = Image.fromarray(pixels)
    if settings.grey:
        image = image.convert("L")
    image = image.resize((settings.size,) * 2, Image.Resampling.BILINEAR)
    if settings.filters:
        from oncoflow.images.filters import filtered  # scipy loads only for the models that need it.

        image = Image.fromarray(filtered(np.asarray(image), settings.filters))
    return np.array(image.convert("RGB"))


def merge_masks(masks: Sequence[np.ndarray]) -> np.ndarray:
    """Where any of a picture's masks marks a lesion. Masks come as 0/1, 0/255 or colours."""
    levels = [mask.max(axis=2) if mask.ndim == 3 else mask for mask in masks]
    # Above 32, a mask's low levels are compression noise; below it, they are label numbers.
    return np.any([level > (level.max() // 4 if level.max() > 32 else 0) for level in levels], axis=0)


def resize_map(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A 2-D map at another height and width, as floats."""
    image = Image.fromarray(values.astype(np.float32))
    return np.array(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
