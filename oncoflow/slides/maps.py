"""Renders a slide's tile predictions as a map, and as GeoJSON for QuPath."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oncoflow.slides.reader import Box
from oncoflow.slides.scan import SlideScan, Tile

Colour = tuple[int, int, int]

# Colour-blind readers can tell these apart, and none is the pink or purple of the stain.
_COLOURS = [(0, 158, 115), (0, 114, 178), (240, 228, 66), (86, 180, 233), (230, 159, 0), (213, 94, 0)]
_UNCLASSIFIED_COLOURS = {"refused": (110, 110, 110), "damaged": (0, 0, 0)}
_SWATCH_SIDE = 36
_CELLS_ACROSS = 75  # The number of times that a pattern repeats along a map's longer side.


def colours(classes: Sequence[str]) -> dict[str, Colour]:
    """The colour of each class, and of refused and damaged tiles."""
    return dict(zip(classes, cycle(_COLOURS), strict=False)) | _UNCLASSIFIED_COLOURS


def swatch(name: str, classes: Sequence[str], *, is_uncertain: bool = False) -> np.ndarray:
    """A class or a status exactly as the map paints it, for the key."""
    return _paint(name, classes, is_uncertain, np.ogrid[:_SWATCH_SIDE, :_SWATCH_SIDE], _SWATCH_SIDE // 3)


def class_map(scan: SlideScan, classes: Sequence[str], marks: Sequence[tuple[str, Box]] = ()) -> np.ndarray:
    """The tissue in each class's colour and pattern, with a scale bar, and a labelled frame around each of `marks`."""
    picture = scan.thumbnail.copy()
    period = max(8, max(picture.shape[:2]) // _CELLS_ACROSS)
    for tile in scan.tiles:
        region = scan.place(tile.box)
        painted = (scan.tissue[region] > 0) | (tile.status == "damaged")
        (top, left), (height, width) = (span.start for span in region), painted.shape
        grid = np.ogrid[top : top + height, left : left + width]
        paint = _paint(_class_or_status(tile, classes), classes, tile.status == "uncertain", grid, period)
        picture[region][painted] = paint[painted]
    return annotated(picture, scan, marks)


def annotated(picture: np.ndarray, scan: SlideScan, marks: Sequence[tuple[str, Box]]) -> np.ndarray:
    """A picture of the whole slide with a scale bar, and with a frame and a label on each of `marks`."""
    image = Image.fromarray(picture)
    draw, size = ImageDraw.Draw(image), max(12, max(image.size) // 32)
    text: dict[str, Any] = {"font": ImageFont.load_default(size), "stroke_width": size // 6, "stroke_fill": "white"}
    labels: dict[Box, list[str]] = {}
    for label, box in marks:
        labels.setdefault(box, []).append(label)
    for box, names in labels.items():
        rows, columns = scan.place(box)
        for colour, width in (("white", size // 3), ("black", size // 6)):
            draw.rectangle((columns.start, rows.start, columns.stop, rows.stop), outline=colour, width=width)
        draw.text((columns.start + size // 2, rows.start + size // 3), ",".join(names), "black", **text)
    left, _, right, _ = scan.slide.bounds
    width_mm = (right - left) * scan.slide.mpp[0] / 1000
    decade = 10.0 ** math.floor(math.log10(width_mm / 4))
    length_mm = max(step * decade for step in (1, 2, 5) if step == 1 or step * decade <= width_mm / 4)
    bar = size, image.height - size, size + round(image.width * length_mm / width_mm), image.height - 2 * size // 3
    draw.rectangle((bar[0] - 2, bar[1] - 2, bar[2] + 2, bar[3] + 2), "white")
    draw.rectangle(bar, "black")
    draw.text((size, image.height - 2.4 * size), f"{length_mm:g} mm", "black", **text)
    return np.asarray(image)


def _paint(name: str, classes: Sequence[str], is_uncertain: bool, grid: Any, period: int) -> np.ndarray:
    """A class's colour under its own dark pattern, for readers who see no colour. Uncertain tiles get stripes."""
    y, x = grid
    across, down = (np.broadcast_to(axis % period < period / 5, (y.size, x.size)) for axis in (y, x))
    dots = (y % period < period / 3) & (x % period < period / 3)
    patterns = [np.zeros_like(across), across | down, dots, across, down, (x - y) % period < period / 5]
    paint = np.full((y.size, x.size, 3), colours(classes)[name], np.uint8)
    if name in classes:
        paint[patterns[list(classes).index(name) % len(patterns)]] //= 3
    if is_uncertain:
        paint[(x + y) % period < period / 3] = 255
    return paint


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
