"""Streams a slide's tiles through a model. It keeps their predictions and a thumbnail, and none of their pixels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from oncoflow.parallel import CORES, thread_map
from oncoflow.progress import track
from oncoflow.slides.reader import Box, Slide, UnreadableSlide
from oncoflow.slides.tissue import Background

MIN_TISSUE = 0.02
_THUMBNAIL_SIDE = 1600
_PREVIEW_SIDE = 64
_PATCHES_ACROSS, _PATCH_SIDE = 12, 24

TileClassifier = Callable[[np.ndarray], tuple[str, np.ndarray]]
"""Maps a square tile to its status (`ok`, `uncertain` or `refused`) and its probabilities."""


@dataclass(frozen=True)
class Tile:
    """A tile with tissue, and its area of tissue in mm². A `damaged` one has its whole area, and no probabilities."""

    box: Box
    area: float
    status: str
    probabilities: np.ndarray | None = None

    @property
    def label(self) -> int | None:
        """The predicted class index, or None for a refused or damaged tile."""
        return None if self.probabilities is None else int(self.probabilities.argmax())


@dataclass(frozen=True)
class TileScale:
    """The side of a tile in µm, and in the pixels that the model takes."""

    microns: float
    pixels: int

    @property
    def mpp(self) -> float:
        """The microns per pixel at which tiles are read."""
        return self.microns / self.pixels

    def pad_to_square(self, image: np.ndarray) -> np.ndarray:
        """Mirror-pad a tile at the slide's edge to a square. Stretching it would change its scale."""
        pad_bottom, pad_right = (max(0, self.pixels - side) for side in image.shape[:2])
        return np.pad(image, ((0, pad_bottom), (0, pad_right), (0, 0)), "symmetric")[: self.pixels, : self.pixels]


class SlideScan:
    """One slide's classified tiles and thumbnail. `tissue` is the thumbnail's mask, and `glass` its background."""

    def __init__(
        self, slide: Slide, scale: TileScale, classify: TileClassifier, title: str = "Reading the slide"
    ) -> None:
        self.slide, self._scale, self._classify = slide, scale, classify
        left, top, right, bottom = slide.bounds
        self._zoom = min(_THUMBNAIL_SIDE / max(right - left, bottom - top), max(slide.mpp) / scale.mpp)
        rows, columns = self.place(slide.bounds)
        self.thumbnail = np.full((max(1, rows.stop), max(1, columns.stop), 3), 255, np.uint8)
        self.tissue = np.zeros(self.thumbnail.shape[:2], np.uint8)
        boxes = slide.tiles(scale.microns)
        self.glass = Background.estimate(self._sample_patches())
        # One thread more than the cores, so that some read while others run inference.
        results = track(thread_map(self._process_tile, boxes, min(CORES, 16) + 1), title, len(boxes))
        self.tiles = [tile for tile in results if tile]

    def place(self, box: Box) -> tuple[slice, slice]:
        """A box's rows and columns in the thumbnail."""
        left, top, right, bottom = (
            round((coordinate - self.slide.bounds[index % 2]) * self._zoom) for index, coordinate in enumerate(box)
        )
        return slice(top, bottom), slice(left, right)

    def _sample_patches(self) -> list[np.ndarray]:
        """Small patches on a grid that spans the slide, corners included."""
        slide, patches = self.slide, []
        left, top, right, bottom = slide.bounds
        side = min(max(1, round(_PATCH_SIDE * self._scale.mpp / slide.mpp[0])), right - left, bottom - top)
        for y in np.linspace(top, bottom - side, _PATCHES_ACROSS, dtype=int).tolist():
            for x in np.linspace(left, right - side, _PATCHES_ACROSS, dtype=int).tolist():
                with suppress(UnreadableSlide):
                    patches.append(slide.read((x, y, x + side, y + side), self._scale.mpp))
        return patches

    def _process_tile(self, box: Box) -> Tile | None:
        slide, scale = self.slide, self._scale
        if self._is_background(box):
            return None
        try:
            image = slide.read(box, scale.mpp)
        except UnreadableSlide:
            return Tile(box, slide.square_millimetres(box), "damaged")
        mask = self.glass.tissue(image, scale.mpp)
        self._paste(image, self.thumbnail, box)
        if (tissue_fraction := float(mask.mean())) < MIN_TISSUE:
            return None
        self._paste(mask.astype(np.uint8), self.tissue, box)
        status, probabilities = self._classify(scale.pad_to_square(image))
        return Tile(
            box, tissue_fraction * slide.square_millimetres(box), status, None if status == "refused" else probabilities
        )

    def _is_background(self, box: Box) -> bool:
        """Whether a tile is background, judged cheaply on a coarser pyramid level if there is one.

        Pale tissue fades at that level, so the stain threshold is lower.
        """
        coarse_mpp = self._scale.microns / _PREVIEW_SIDE
        if self.slide.level_for(coarse_mpp) > self.slide.level_for(self._scale.mpp):
            with suppress(UnreadableSlide):
                preview = self.slide.read(box, coarse_mpp)
                if (self.glass.chroma(preview) >= 0.75 * self.glass.threshold).mean() < MIN_TISSUE / 8:
                    self._paste(preview, self.thumbnail, box)
                    return True
        return False

    def _paste(self, image: np.ndarray, canvas: np.ndarray, box: Box) -> None:
        if (target := canvas[self.place(box)]).size:
            target[:] = cv2.resize(image, target.shape[1::-1], interpolation=cv2.INTER_AREA)
