"""The region-of-interest (ROI) stage, as both training and inference use it.

The first stage's lesion map localises a square. A second network classifies the crop of that square, and the two
stages' logits are averaged. No mask takes part in localisation.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from oncoflow.images.resize import resize_map

ROI_WEIGHT = 0.5
"""The ROI stage's share of the model's logits."""

# A disc's diameter is four standard deviations, so this leaves room for the tissue around a lesion.
_SIDE_IN_STANDARD_DEVIATIONS, _MARGIN = 5.2, 0.11
_FADE = 0.25  # The share of an ROI's side over which a map fades out at each edge.
_RESAMPLING_BORDER = 8  # Pixels that resampling reads beyond an ROI.


@dataclass(frozen=True)
class Roi:
    """A square of an image, in fractions of the image's side. By default it is the whole image."""

    top: float = 0
    left: float = 0
    side: float = 1

    @classmethod
    def centred_on(cls, centre_y: float, centre_x: float, side: float) -> "Roi":
        """The ROI around a centre. It may reach past the image's edge, but is never larger than the image."""
        side = min(side, 1)
        return cls(float(centre_y - side / 2), float(centre_x - side / 2), side)

    @classmethod
    def locate(cls, lesion_logits: np.ndarray) -> "Roi":
        """The square around the highest peak of the heads' mean lesion map, given as heads × height × width.

        It uses no hard threshold, so a rounding error cannot make the square jump.
        """
        logits = np.nan_to_num(lesion_logits.mean(axis=0).astype(np.float64)).clip(-50, 50)
        relative_probabilities = (1 + np.exp(-logits.max())) / (1 + np.exp(-logits))
        peak = relative_probabilities * np.exp(4 * (logits - logits.max()))
        # Morphological reconstruction by dilation: grow outwards from the highest peak, which suppresses the others.
        for _ in range(len(peak) // 2):
            peak = np.minimum(_dilate_rows(_dilate_rows(peak).T).T, relative_probabilities)
        weights = (3 * peak - 1.5).clip(0, 1)
        positions = (np.arange(len(peak)) + 0.5) / len(peak)
        profiles = np.stack([weights.sum(1), weights.sum(0)]) / weights.sum()
        centre = (profiles * positions).sum(1)
        variance = (profiles * np.square(positions - centre[:, None])).sum(1).max()
        return cls.centred_on(centre[0], centre[1], _SIDE_IN_STANDARD_DEVIATIONS * float(np.sqrt(variance)) + _MARGIN)

    def jittered(self, rng: np.random.Generator) -> "Roi":
        """This ROI, randomly shifted and scaled by about the localisation error on held-out images."""
        side = self.side * np.exp(rng.uniform(-0.2, 0.2))
        centre_y, centre_x = np.array([self.top, self.left]) + self.side / 2 + side * rng.uniform(-0.08, 0.08, 2)
        return self.centred_on(centre_y, centre_x, float(side))

    def crop(self, image: np.ndarray, size: int) -> np.ndarray:
        """This part of a square image or mask, at `size` pixels across. What lies outside the image is black."""
        left, top, side = (share * len(image) for share in (self.left, self.top, self.side))
        x, y, length = (
            math.floor(left) - _RESAMPLING_BORDER,
            math.floor(top) - _RESAMPLING_BORDER,
            math.ceil(side) + 1 + 2 * _RESAMPLING_BORDER,
        )
        with_border = Image.fromarray(image).crop((x, y, x + length, y + length))
        subpixel_bounds = (left - x, top - y, left - x + side, top - y + side)
        return np.asarray(with_border.resize((size, size), Image.Resampling.BICUBIC, subpixel_bounds))

    def to_image(self, values: np.ndarray, side: int) -> np.ndarray:
        """A square map over this ROI, in its place on an image of the given side. It is zero elsewhere."""
        zoom = self.side * side / len(values)
        shift = np.array([self.left, self.top]) * side + (zoom - 1) / 2
        return cv2.warpAffine(values, np.column_stack([zoom * np.eye(2), shift]), (side, side))

    def to_density(self, cells: np.ndarray, side: int) -> np.ndarray:
        """Turn per-cell values in this ROI into a density over the image, independent of the grid and ROI sizes."""
        full, length = Image.new("F", (side, side)), max(1, round(self.side * side))
        inside = resize_map(cells * cells.size / self.side**2, (length, length))
        if self != Roi():  # The map fades towards the crop's edges, which would otherwise show as a square.
            distances = np.minimum(np.arange(length) + 0.5, length - np.arange(length) - 0.5) / (_FADE * length)
            fade = np.sin(np.pi / 2 * distances.clip(max=1), dtype=np.float32) ** 2
            inside *= np.outer(fade, fade)
        full.paste(Image.fromarray(inside), (round(self.left * side), round(self.top * side)))
        return np.asarray(full)


def _dilate_rows(values: np.ndarray) -> np.ndarray:
    """The element-wise maximum of each row and its two neighbours."""
    padded = np.concatenate([values[:1], values, values[-1:]])
    return np.maximum(np.maximum(padded[:-2], padded[2:]), values)
