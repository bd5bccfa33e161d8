"""Percent necrosis, its interval and its grade, from the tiles of all of a case's slides.

A tile's status is `ok`, `uncertain`, `refused` (the model gave no prediction) or `damaged` (it could not be read).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import nnls

from oncoflow.slides.scan import Tile

GOOD_RESPONSE = 90

_DRAWS = 2000
_DIRICHLET_PRIOR = 0.5

Grade = Literal["good", "poor", "indeterminate"]


@dataclass(frozen=True)
class Necrosis:
    """Necrotic area over necrotic plus viable area, in percent, with its 95% interval."""

    percent: float
    low: float
    high: float

    @property
    def grade(self) -> Grade:
        """The response to chemotherapy, which is indeterminate if the interval spans `GOOD_RESPONSE`."""
        return "good" if self.low >= GOOD_RESPONSE else "poor" if self.high < GOOD_RESPONSE else "indeterminate"


def class_areas(tiles: Sequence[Tile], classes: int) -> np.ndarray:
    """Each class's area of tissue in mm². An uncertain tile counts by its most probable class."""
    areas = np.zeros(classes)
    for tile in tiles:
        if tile.label is not None:
            areas[tile.label] += tile.area
    return areas


def necrosis(tiles: Sequence[Tile], necrotic: int, viable: int, confusion: np.ndarray) -> Necrosis | None:
    """Percent necrosis with a Monte Carlo interval, or None if no tumour was found.

    `confusion` is the model's confusion matrix, with true classes as rows and predicted labels as columns.
    """
    areas = class_areas(tiles, len(confusion))
    if areas[necrotic] + areas[viable] == 0:
        return None
    percent = float(100 * areas[necrotic] / (areas[necrotic] + areas[viable]))
    rng = np.random.default_rng(0)
    sampled_areas = _sample_confident_areas(tiles, confusion, rng) + _sample_uncertain_areas(tiles, len(confusion), rng)
    tumour = sampled_areas[:, necrotic] + sampled_areas[:, viable]
    # A draw with no tumour says nothing of the percentage.
    fractions = np.divide(sampled_areas[:, necrotic], tumour, out=rng.uniform(size=_DRAWS), where=tumour > 0)
    low, high = np.percentile(100 * fractions, (2.5, 97.5)).tolist()
    return Necrosis(percent, min(low, percent), max(high, percent))


def _sample_confident_areas(tiles: Sequence[Tile], confusion: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of the true class areas in `ok` tiles, given their predicted labels and the confusion matrix."""
    ok_tiles = [tile for tile in tiles if tile.status == "ok"]
    areas = class_areas(ok_tiles, len(confusion))
    if not ok_tiles:
        return np.zeros((_DRAWS, len(confusion)))
    # Kish's effective sample size: a tile with little tissue counts as less than one observation.
    effective_count = areas.sum() ** 2 / sum(tile.area**2 for tile in ok_tiles)
    predicted_fractions = rng.dirichlet(effective_count * areas / areas.sum() + _DIRICHLET_PRIOR, _DRAWS)
    confusion_rates = np.stack([rng.dirichlet(row + _DIRICHLET_PRIOR, _DRAWS) for row in confusion], axis=2)
    fractions = np.array(
        [nnls(rate, predicted)[0] for rate, predicted in zip(confusion_rates, predicted_fractions, strict=True)]
    )
    return areas.sum() * fractions / fractions.sum(axis=1, keepdims=True)


def _sample_uncertain_areas(tiles: Sequence[Tile], classes: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of the areas in uncertain, refused and damaged tiles.

    The model's errors on the tiles of one case are likely to be correlated, so all uncertain tiles share one draw, and
    all refused and damaged tiles share another.
    """
    expected_areas = sum(
        (
            tile.area * tile.probabilities
            for tile in tiles
            if tile.status == "uncertain" and tile.probabilities is not None
        ),
        np.zeros(classes),
    )
    unclassified_area = sum(tile.area for tile in tiles if tile.probabilities is None)
    sampled_areas = unclassified_area * rng.dirichlet(np.full(classes, 1 / classes), _DRAWS)
    if expected_areas.any():
        sampled_areas += expected_areas.sum() * rng.dirichlet(2 * expected_areas / expected_areas.sum() + 1e-3, _DRAWS)
    return sampled_areas
