"""A slide as a grid of tiles of one physical size. Its label and macro images are never opened."""

import math
import mmap
import re
import threading
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import openslide

from oncoflow.errors import OncoflowError

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels of level 0."""

# A TIFF that was never calibrated claims 72 or 300 dots an inch, which is 85 µm a pixel or more.
MIN_MPP, MAX_MPP = 0.05, 20
MAX_TILES = 250_000
_MAX_READ_SIDE = 8192
# In a JPEG 2000 codestream, the first frame's start and then its coding style, up to the flag of the colour transform.
_CODING_STYLE = re.compile(rb"\xff\x4f\xff\x51.{38,200}?\xff\x52\x00.{5}([\x00\x01])", re.DOTALL)


class UnreadableSlide(OncoflowError):
    """A slide, or a region of one, is damaged."""


class Slide:
    """An open slide, which any number of threads may read. Its `series` is the UID that a DICOM slide's files share."""

    def __init__(self, path: Path, mpp: tuple[float, float] | None = None) -> None:
        self._path, self._local = path, threading.local()
        handle = self._handle()
        properties = handle.properties
        stated_mpp = [float(properties.get(f"openslide.mpp-{axis}") or 0) for axis in "xy"]
        self.mpp = mpp or (stated_mpp[0], stated_mpp[1])
        if not all(MIN_MPP <= value <= MAX_MPP for value in self.mpp):
            raise OncoflowError(
                f"A slide's scale is unknown, or not between {MIN_MPP} and {MAX_MPP} µm a pixel. Give it with --mpp: "
                "it is in the scanner's software."
            )
        self.series: str = properties.get("dicom.SeriesInstanceUID", "")
        self._is_ycbcr = properties.get("dicom.PhotometricInterpretation") == "YBR_ICT" and _lacks_transform(path)
        self.size: tuple[int, int] = handle.dimensions
        self._downsamples: tuple[float, ...] = handle.level_downsamples
        left, top = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        width, height = (
            int(properties.get(f"openslide.bounds-{name}", full_size))
            for name, full_size in zip(("width", "height"), self.size, strict=True)
        )
        self.bounds: Box = (left, top, left + width, top + height)

    def tiles(self, microns: float) -> list[Box]:
        """The scanned area in squares of this side, row by row. Those at the right and the bottom are cut short."""

        def edges(start: int, end: int, mpp: float) -> list[tuple[int, int]]:
            cuts = sorted(
                {
                    min(end, start + round(index * microns / mpp))
                    for index in range(math.ceil((end - start) * mpp / microns) + 1)
                }
            )
            return list(pairwise(cuts))

        left, top, right, bottom = self.bounds
        if self.square_millimetres(self.bounds) * 1e6 / microns**2 > MAX_TILES:
            raise OncoflowError(f"At this scale, a slide would have over {MAX_TILES:,} tiles. Check --mpp.")
        x_ranges, y_ranges = edges(left, right, self.mpp[0]), edges(top, bottom, self.mpp[1])
        return [(x, y, x_end, y_end) for y, y_end in y_ranges for x, x_end in x_ranges]

    def within_bounds(self, box: Box) -> Box:
        """A box relative to the corner of the scanned area, which is the origin that slide viewers use."""
        left, top = self.bounds[:2]
        return box[0] - left, box[1] - top, box[2] - left, box[3] - top

    def square_millimetres(self, box: Box) -> float:
        """The area of a box."""
        return (box[2] - box[0]) * self.mpp[0] * (box[3] - box[1]) * self.mpp[1] / 1e6

    def level_for(self, mpp: float) -> int:
        """The coarsest level that is at least as fine as a scale, within 2%: scanners' levels are seldom exact."""
        return max(
            (level for level, downsample in enumerate(self._downsamples) if downsample * max(self.mpp) <= 1.02 * mpp),
            default=0,
        )

    def read(self, box: Box, mpp: float) -> np.ndarray:
        """Read a box as RGB at `mpp` microns per pixel. Unscanned areas are white."""
        level, extent = self.level_for(mpp), (box[2] - box[0], box[3] - box[1])
        level_size = [max(1, round(side / self._downsamples[level])) for side in extent]
        if max(level_size) > _MAX_READ_SIDE:
            raise OncoflowError("A slide has no level near the model's scale. Check --mpp, or save it as a pyramid.")
        try:
            rgba = np.array(self._handle().read_region(box[:2], level, (level_size[0], level_size[1])))
        except openslide.OpenSlideError:
            del self._local.slide  # After one error, a handle refuses every read.
            raise UnreadableSlide("A region of the slide is damaged.") from None
        pixels = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        if self._is_ycbcr:
            pixels = cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
        if rgba[..., 3].min() < 128:
            pixels[rgba[..., 3] < 128] = 255
        output_size = [max(1, round(side * base_mpp / mpp)) for side, base_mpp in zip(extent, self.mpp, strict=True)]
        return cv2.resize(
            pixels, output_size, interpolation=cv2.INTER_AREA if output_size[0] <= level_size[0] else cv2.INTER_LINEAR
        )

    def _handle(self) -> openslide.OpenSlide:
        if not hasattr(self._local, "slide"):
            try:
                self._local.slide = openslide.OpenSlide(self._path)
            except openslide.OpenSlideError:
                raise UnreadableSlide(
                    "The file is damaged, or is no slide that OpenSlide reads. Copy it again."
                ) from None
        return self._local.slide


def _lacks_transform(path: Path) -> bool:
    """Whether a DICOM slide's JPEG 2000 frames hold plain YCbCr samples, which OpenSlide would pass on as RGB."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        match = _CODING_STYLE.search(content)
        return match is not None and match[1] == b"\x00"
