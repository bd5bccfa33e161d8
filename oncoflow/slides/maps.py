"""Renders a slide's tile predictions as an overlay image, and as GeoJSON for QuPath."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from oncoflow.slides.scan import SlideScan, Tile

Colour = tuple[int, int, int]

# Colour-blind readers can tell these apart, and none is the pink or purple of the stain.
_COLOURS = [(0, 158, 115), (0, 114, 178), (240, 228, 66), (86, 180, 233), (230, 159, 0), (213, 94, 0)]
_UNCLASSIFIED_COLOURS = {"refused": (110, 110, 110), "damaged": (0, 0, 0)}
_STRIPE_WIDTH = 5


def colours(classes: Sequence[str]) -> dict[str, Colour]:
    """The colour of each class, and of refused and damaged tiles."""
    return dict(zip(classes, cycle(_COLOURS), strict=False)) | _UNCLASSIFIED_COLOURS


def class_map(scan: SlideScan, classes: Sequence[str]) -> np.ndarray:
    """The thumbnail with its tissue tinted by class, in stripes where the model is uncertain."""
    overlay, palette = scan.thumbnail.copy(), colours(classes)
    stripes = np.add.outer(*map(np.arange, overlay.shape[:2])) // _STRIPE_WIDTH % 2 == 0
    for tile in scan.tiles:
        region = scan.place(tile.box)
        tinted = ((scan.tissue[region] > 0) | (tile.status == "damaged")) & (
            stripes[region] | (tile.status != "uncertain")
        )
        overlay[region][tinted] = 0.4 * overlay[region][tinted] + 0.6 * np.array(
            palette[_class_or_status(tile, classes)]
        )
    return overlay


def geojson(scan: SlideScan, classes: Sequence[str]) -> dict[str, Any]:
    """One QuPath tile object for each tile, in pixels of level 0 from the corner of the scanned area, as in QuPath."""
    palette = colours(classes)

    def feature(tile: Tile) -> dict[str, Any]:
        left, top, right, bottom = scan.slide.within_bounds(tile.box)
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        measurements = {} if tile.status == "damaged" else {"Tissue mm^2": tile.area}
        if tile.probabilities is not None:
            measurements |= {f"Probability {n}": p for n, p in zip(classes, tile.probabilities.tolist(), strict=True)}
        properties = {
            "objectType": "tile",
            "name": tile.status,
            "classification": {"name": (name := _class_or_status(tile, classes)), "color": palette[name]},
            "measurements": measurements,
        }
        return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}

    return {"type": "FeatureCollection", "features": [feature(tile) for tile in scan.tiles]}


def _class_or_status(tile: Tile, classes: Sequence[str]) -> str:
    return tile.status if tile.label is None else classes[tile.label]
