"""The output files of a case (one patient's slides): its measurements, each slide's map and GeoJSON, and the page."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np

from oncoflow.artifacts.names import REPORT
from oncoflow.bundle.model import BundleModel
from oncoflow.explain.methods import LEGENDS, TITLES, methods_of
from oncoflow.explain.overlay import png
from oncoflow.images.thumbnails import data_uri, thumbnail
from oncoflow.reports.pages import render
from oncoflow.slides import maps
from oncoflow.slides.case import SlideResult
from oncoflow.slides.necrosis import GOOD_RESPONSE
from oncoflow.slides.scan import TileScale

CASE = "case.json"
FILES = (CASE, REPORT, "slide-[1-9]*.png", "slide-[1-9]*.geojson")

_EXAMPLES = 4


def write_case(
    folder: Path, case: dict[str, Any], slide_results: Sequence[SlideResult], model: BundleModel, scale: TileScale
) -> None:
    """Write `case.json`, `report.html`, and `slide-N.png` and `slide-N.geojson` in the order given."""
    classes, slide_images = model.manifest.classes, {}
    method = methods_of(model.manifest)[0]
    examples = _examples(slide_results, model, scale, method)
    for number, result in enumerate(slide_results, 1):
        if result.scan:
            listed = (item for items in examples.values() for item in items if item["slide"] == number)
            marks = [(item["mark"], item["tile"].box) for item in listed]
            class_map = maps.class_map(result.scan, classes, marks)
            (folder / f"slide-{number}.png").write_bytes(png(class_map))
            (folder / f"slide-{number}.geojson").write_text(json.dumps(maps.geojson(result.scan, classes)))
            stained = maps.annotated(result.scan.thumbnail, result.scan, marks)
            slide_images[number] = [thumbnail(image, 1000, quality=92) for image in (stained, class_map)]
    (folder / CASE).write_text(json.dumps(case, indent=2, allow_nan=False), encoding="utf-8")
    swatches = {name: maps.swatch(name, classes) for name in maps.colours(classes)}
    page = render(
        "case.html",
        case=case,
        slide_images=slide_images,
        swatches={name: data_uri(png(pixels), "png") for name, pixels in swatches.items()},
        uncertain_swatch=data_uri(png(maps.swatch(classes[0], classes, is_uncertain=True)), "png"),
        examples=examples,
        legend=f"{TITLES[method]}. {LEGENDS[method]}",
        good_response=GOOD_RESPONSE,
        table=None,
        show_private=True,  # The page may show private data.
    )
    (folder / REPORT).write_text(page, encoding="utf-8")


def _examples(
    slide_results: Sequence[SlideResult], model: BundleModel, scale: TileScale, method: str
) -> dict[str, list[dict[str, Any]]]:
    classified = [
        (number, result.scan.slide, tile, tile.probabilities)
        for number, result in enumerate(slide_results, 1)
        if result.scan
        for tile in result.scan.tiles
        if tile.probabilities is not None
    ]
    if not classified:
        return {}
    from oncoflow.explain.explainer import Explainer

    manifest, explainer = model.manifest, Explainer(model)
    target_class = (manifest.tiles and manifest.tiles.viable) or manifest.cancer[0]
    target_index = manifest.classes.index(target_class)

    marks = iter(ascii_uppercase)

    def first_examples(tiles: list[Any], key: Callable[[np.ndarray], float]) -> list[dict[str, Any]]:
        examples = []
        for number, slide, tile, probabilities in sorted(tiles, key=lambda item: key(item[3]))[:_EXAMPLES]:
            image = slide.read(tile.box, scale.mpp)
            overlay = explainer.explain(scale.pad_to_square(image), method).overlay
            cropped_overlay = [] if overlay is None else [overlay[: image.shape[0], : image.shape[1]]]
            facts = {
                "mark": next(marks),
                "slide": number,
                "tile": tile,
                "label": manifest.classes[tile.label],
                "probability": probabilities.max(),
            }
            examples.append(
                facts
                | {
                    "bounds": slide.within_bounds(tile.box),
                    "images": [thumbnail(view) for view in (image, *cropped_overlay)],
                }
            )
        return examples

    return {
        f"The most confident {target_class} regions": first_examples(
            [item for item in classified if item[2].label == target_index], lambda p: -p[target_index]
        ),
        "The least certain tiles": first_examples(classified, np.max),
    }
