"""Percent necrosis, its interval and its grade, from the tiles of all of a case's slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import nnls

from oncoflow.slides.scan import Tile

GOOD_RESPONSE = 90

_DRAWS = 2000
_PRIOR = 0.5

Grade = Literal["good", "poor", "indeterminate"]


@dataclass(frozen=True)
class Necrosis:
    """Necrotic area over necrotic plus viable area, in percent, with its 95% interval."""

    percent: float
    low: float
    high: float

    @property
    def grade(self) -> Grade:
        """The response to chemotherapy, unless the interval spans the line."""
        return "good" if self.low >= GOOD_RESPONSE else "poor" if self.high < GOOD_RESPONSE else "indeterminate"


def class_areas(tiles: Sequence[Tile], classes: int) -> np.ndarray:
    """Each class's area of tissue in mm². An uncertain tile counts by its most probable class."""
    areas = np.zeros(classes)
    for tile in tiles:
        if tile.label is not None:
            areas[tile.label] += tile.area
    return areas


def necrosis(tiles: Sequence[Tile], necrotic: int, viable: int, errors: np.ndarray) -> Necrosis | None:
    """The figure, or None where no tumour was found. `errors` counts the model's calls (columns) by true class."""
    areas = class_areas(tiles, len(errors))
    if areas[necrotic] + areas[viable] == 0:
        return None
    percent = float(100 * areas[necrotic] / (areas[necrotic] + areas[viable]))
    rng = np.random.default_rng(0)
    drawn = _confident(tiles, errors, rng) + _doubtful(tiles, len(errors), rng)
    tumour = drawn[:, necrotic] + drawn[:, viable]
    # A draw with no tumour says nothing of the percentage.
    shares = np.divide(drawn[:, necrotic], tumour, out=rng.uniform(size=_DRAWS), where=tumour > 0)
    low, high = np.percentile(100 * shares, (2.5, 97.5)).tolist()
    return Necrosis(percent, min(low, percent), max(high, percent))


def _confident(tiles: Sequence[Tile], errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of the true areas that would lead a model with these errors to the `ok` calls that it made."""
    sure = [tile for tile in tiles if tile.status == "ok"]
    areas = class_areas(sure, len(errors))
    if not sure:
        return np.zeros((_DRAWS, len(errors)))
    effective = areas.sum() ** 2 / sum(tile.area**2 for tile in sure)  # Slivers are not whole observations.
    calls = rng.dirichlet(effective * areas / areas.sum() + _PRIOR, _DRAWS)
    rates = np.stack([rng.dirichlet(row + _PRIOR, _DRAWS) for row in errors], axis=2)
    shares = np.array([nnls(rate, called)[0] for rate, called in zip(rates, calls, strict=True)])
    return areas.sum() * shares / shares.sum(axis=1, keepdims=True)


def _doubtful(tiles: Sequence[Tile], classes: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of the areas in uncertain, refused and damaged tiles.

    Whatever puzzles the model in one tile of a case is likely to be in the next, so each kind is drawn as one.
    """
    leanings = sum(
        (
            tile.area * tile.probabilities
            for tile in tiles
            if tile.status == "uncertain" and tile.probabilities is not None
        ),
        np.zeros(classes),
    )
    unknown = sum(tile.area for tile in tiles if tile.probabilities is None)
    drawn = unknown * rng.dirichlet(np.full(classes, 1 / classes), _DRAWS)
    if leanings.any():
        drawn += leanings.sum() * rng.dirichlet(2 * leanings / leanings.sum() + 1e-3, _DRAWS)
    return drawn
