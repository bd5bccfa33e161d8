"""The region-of-interest (ROI) stage, as both training and inference use it.

The first stage's lesion map localises a square. A second network classifies the crop of that square, and the two
stages' logits are averaged. No mask takes part in localisation.
"""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from oncoflow.images.resize import resize_map

ROI_WEIGHT = 0.5
"""The ROI stage's share of a member's logits."""

# A disc's diameter is four standard deviations, so this leaves room for the tissue around a lesion.
_DEVIATIONS, _MARGIN = 5.2, 0.11
_RIM = 8  # Pixels that resampling reads beyond a box.


@dataclass(frozen=True)
class Roi:
    """A square of an image, in shares of the image's side. By default it is the whole image."""

    top: float = 0
    left: float = 0
    side: float = 1

    @classmethod
    def centred_on(cls, down: float, across: float, side: float) -> "Roi":
        """The box around a centre. It may reach past the image's edge, but is never larger than the image."""
        side = min(side, 1)
        return cls(float(down - side / 2), float(across - side / 2), side)

    @classmethod
    def locate(cls, lesion_logits: np.ndarray) -> "Roi":
        """The square around the highest peak of the heads' mean lesion map, given as heads × height × width.

        It uses no hard threshold, so a rounding error cannot make the square jump.
        """
        logits = np.nan_to_num(lesion_logits.mean(axis=0).astype(np.float64)).clip(-50, 50)
        heights = (1 + np.exp(-logits.max())) / (1 + np.exp(-logits))
        hill = heights * np.exp(4 * (logits - logits.max()))
        for _ in range(len(hill) // 2):  # It spreads from the peak, and never climbs again.
            hill = np.minimum(_widened(_widened(hill).T).T, heights)
        weights = (3 * hill - 1.5).clip(0, 1)
        places = (np.arange(len(hill)) + 0.5) / len(hill)
        profiles = np.stack([weights.sum(1), weights.sum(0)]) / weights.sum()
        centre = (profiles * places).sum(1)
        variance = (profiles * np.square(places - centre[:, None])).sum(1).max()
        return cls.centred_on(centre[0], centre[1], _DEVIATIONS * float(np.sqrt(variance)) + _MARGIN)

    def jittered(self, rng: np.random.Generator) -> "Roi":
        """This box, off by about as much as a lesion map is on pictures that it has not learnt from."""
        side = self.side * np.exp(rng.uniform(-0.2, 0.2))
        down, across = np.array([self.top, self.left]) + self.side / 2 + side * rng.uniform(-0.08, 0.08, 2)
        return self.centred_on(down, across, float(side))

    def crop(self, image: np.ndarray, size: int) -> np.ndarray:
        """This part of a square image or mask, at `size` pixels across. What lies outside the image is black."""
        left, top, side = (share * len(image) for share in (self.left, self.top, self.side))
        x, y, length = math.floor(left) - _RIM, math.floor(top) - _RIM, math.ceil(side) + 1 + 2 * _RIM
        around = Image.fromarray(image).crop((x, y, x + length, y + length))
        exact = (left - x, top - y, left - x + side, top - y + side)
        return np.asarray(around.resize((size, size), Image.Resampling.BICUBIC, exact))

    def to_density(self, cells: np.ndarray, side: int) -> np.ndarray:
        """Amounts in cells of this box as a density over the image, so that no grid or box weighs more."""
        full, length = Image.new("F", (side, side)), max(1, round(self.side * side))
        inside = resize_map(cells * cells.size / self.side**2, (length, length))
        full.paste(Image.fromarray(inside), (round(self.left * side), round(self.top * side)))
        return np.asarray(full)


def _widened(values: np.ndarray) -> np.ndarray:
    """Each row's maximum with its neighbours."""
    edged = np.concatenate([values[:1], values, values[-1:]])
    return np.maximum(np.maximum(edged[:-2], edged[2:]), values)
