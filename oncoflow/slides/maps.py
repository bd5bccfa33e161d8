"""A surveyed slide as a picture, and as GeoJSON for QuPath."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from oncoflow.slides.scan import SlideScan, Tile

Colour = tuple[int, int, int]

# Colour-blind readers can tell these apart, and none is the pink or purple of the stain.
_COLOURS = [(0, 158, 115), (0, 114, 178), (240, 228, 66), (86, 180, 233), (230, 159, 0), (213, 94, 0)]
_UNANSWERED = {"refused": (110, 110, 110), "damaged": (0, 0, 0)}
_STRIPE = 5


def colours(classes: Sequence[str]) -> dict[str, Colour]:
    """The colour of each class, and of tiles that have none."""
    return dict(zip(classes, cycle(_COLOURS), strict=False)) | _UNANSWERED


def class_map(survey: SlideScan, classes: Sequence[str]) -> np.ndarray:
    """The thumbnail with its tissue tinted by class, in stripes where the model is uncertain."""
    picture, palette = survey.thumbnail.copy(), colours(classes)
    stripes = np.add.outer(*map(np.arange, picture.shape[:2])) // _STRIPE % 2 == 0
    for tile in survey.tiles:
        place = survey.place(tile.box)
        tinted = ((survey.tissue[place] > 0) | (tile.status == "damaged")) & (
            stripes[place] | (tile.status != "uncertain")
        )
        picture[place][tinted] = 0.4 * picture[place][tinted] + 0.6 * np.array(palette[_name(tile, classes)])
    return picture


def geojson(survey: SlideScan, classes: Sequence[str]) -> dict[str, Any]:
    """One QuPath tile object for each tile, in pixels of level 0 from the corner of the scanned area, as in QuPath."""
    palette = colours(classes)

    def feature(tile: Tile) -> dict[str, Any]:
        left, top, right, bottom = survey.slide.within_bounds(tile.box)
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        measurements = {} if tile.status == "damaged" else {"Tissue mm^2": tile.area}
        if tile.probabilities is not None:
            measurements |= {f"Probability {n}": p for n, p in zip(classes, tile.probabilities.tolist(), strict=True)}
        properties = {
            "objectType": "tile",
            "name": tile.status,
            "classification": {"name": (name := _name(tile, classes)), "color": palette[name]},
            "measurements": measurements,
        }
        return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}

    return {"type": "FeatureCollection", "features": [feature(tile) for tile in survey.tiles]}


def _name(tile: Tile, classes: Sequence[str]) -> str:
    return tile.status if tile.label is None else classes[tile.label]
