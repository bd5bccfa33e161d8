"""Turns an image into a model's input, and projects a map over that input back onto the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from oncoflow.images.harmonise import harmonised
from oncoflow.images.header import Region
from oncoflow.images.resize import resize_map
from oncoflow.study.inputs import Preprocess


@dataclass(frozen=True)
class CropWindow:
    """The part of an image that a model sees."""

    shape: tuple[int, int]
    rows: slice
    columns: slice
    padded: bool = False

    @classmethod
    def of(cls, pixels: np.ndarray, top: float, bottom: float, left: float, right: float) -> "CropWindow":
        """The window between these fractions of an image's height and width. It holds at least one pixel."""

        def between(start: float, end: float, length: int) -> slice:
            first = min(round(start * length), length - 1)
            return slice(first, max(round(end * length), first + 1))

        height, width = pixels.shape[:2]
        return cls((height, width), between(top, bottom, height), between(left, right, width))

    @classmethod
    def around(cls, windows: Sequence["CropWindow"]) -> "CropWindow":
        """The smallest window that holds all of these."""
        rows, columns = (
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*((window.rows, window.columns) for window in windows), strict=True)
        )
        return cls(windows[0].shape, rows, columns)

    @property
    def region(self) -> Region:
        """This window in fractions of the image."""
        (height, width), rows, columns = self.shape, self.rows, self.columns
        return Region(rows.start / height, rows.stop / height, columns.start / width, columns.stop / width)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom edges in pixels."""
        return self.columns.start, self.rows.start, self.columns.stop, self.rows.stop

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        """Crop the image, or its mask, to this window."""
        return pixels[self.rows, self.columns]

    def input_slices(self, side: int) -> tuple[slice, slice]:
        """The window's rows and columns in a model's square input. With padding, it is top-aligned and centred."""
        height, width = (span.stop - span.start for span in (self.rows, self.columns))
        input_height, input_width = (
            max(1, round(side * length / max(height, width))) if self.padded else side for length in (height, width)
        )
        return slice(0, input_height), slice((side - input_width) // 2, (side - input_width) // 2 + input_width)

    def mask_to_input(self, mask: np.ndarray, side: int) -> np.ndarray:
        """An image's mask, cropped, resized and padded to align with the model's input."""
        square = np.zeros((side, side), np.float32)
        inside = square[self.input_slices(side)]
        inside[:] = resize_map(self.crop(mask), inside.shape)
        return square

    def map_to_image(self, values: np.ndarray, *, keep_sum: bool = False) -> np.ndarray:
        """Project a map over the model's input back onto the image. Pixels outside the window are zero.

        With `keep_sum`, the map's sum is preserved: values on the padding are spread evenly over the window.
        """
        full, unpadded = np.zeros(self.shape, np.float32), values[self.input_slices(len(values))]
        inside = self.crop(full)
        inside[:] = resize_map(unpadded, inside.shape)
        if keep_sum:
            inside[:] = (inside * unpadded.size + values.sum() - unpadded.sum()) / inside.size
        return full


class ModelInput(NamedTuple):
    """A model's input as size × size × 3 bytes, and the brightness and contrast that it had before harmonising.

    Harmonising normalises away a scanner's gain and contrast. `cropped` is the window's content before resizing,
    without its marks (burnt-in calipers and text) if the settings remove them.
    """

    image: np.ndarray
    window: CropWindow
    intensity: dict[str, float]
    cropped: np.ndarray


def prepare(pixels: np.ndarray, settings: Preprocess, regions: Sequence[Region] = ()) -> ModelInput:
    """One input for a whole image. Training uses it, since a label applies to both scans of a split screen."""
    return prepare_window(pixels, settings, CropWindow.around(find_windows(pixels, settings, regions)))


def find_windows(pixels: np.ndarray, settings: Preprocess, regions: Sequence[Region] = ()) -> list[CropWindow]:
    """The part of an image that the settings keep, or both scans of a split screen. `regions` come from DICOM."""
    match settings.crop:
        case "scan":
            from oncoflow.images.scan import find_scans

            return [CropWindow((pixels.shape[0], pixels.shape[1]), *box) for box in find_scans(pixels, regions)]
        case "contour":
            from oncoflow.images.filters import largest_contour

            square = np.asarray(_resized(pixels, (settings.size, settings.size), settings).convert("RGB"))
            return [CropWindow.of(pixels, *largest_contour(square, settings.contour_edges))]
        case _:
            margin = (1 - settings.centre_share) / 2 if settings.crop == "centre" else 0
            return [CropWindow.of(pixels, margin, 1 - margin, margin, 1 - margin)]


def prepare_window(pixels: np.ndarray, settings: Preprocess, window: CropWindow) -> ModelInput:
    """Crop an image to a window, then remove its marks, resize, filter, harmonise and pad as the settings specify."""
    size, window, cropped = settings.size, replace(window, padded=settings.pad), window.crop(pixels)
    if settings.remove_marks:
        from oncoflow.images.marks import without_marks

        cropped = without_marks(cropped)
    rows, columns = window.input_slices(size)
    image = _resized(cropped, (columns.stop - columns.start, rows.stop), settings)
    sample = np.asarray(image)[::2, ::2] / np.float32(255)
    intensity = {"brightness": round(float(sample.mean()), 4), "contrast": round(float(sample.std()), 4)}
    canvas = Image.new(image.mode, (size, size))
    canvas.paste(harmonised(image) if settings.harmonise else image, (columns.start, 0))
    return ModelInput(np.array(canvas.convert("RGB")), window, intensity, cropped)


def _resized(pixels: np.ndarray, size: tuple[int, int], settings: Preprocess) -> Image.Image:
    image = Image.fromarray(pixels)
    if settings.grey:
        image = image.convert("L")
    image = image.resize(size, Image.Resampling.BILINEAR)
    if settings.filters:
        from oncoflow.images.filters import filtered  # scipy loads only for the models that need it.

        image = Image.fromarray(filtered(np.asarray(image), settings.filters))
    return image


def merge_masks(masks: Sequence[np.ndarray]) -> np.ndarray:
    """The union of an image's lesion masks. Masks come as 0/1, 0/255 or colours."""
    levels = [mask.max(axis=2) if mask.ndim == 3 else mask for mask in masks]
    # If a mask's maximum is above 32, its low values are compression noise. Otherwise they are label numbers.
    return np.any([level > (level.max() // 4 if level.max() > 32 else 0) for level in levels], axis=0)
