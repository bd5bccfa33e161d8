"""The files of a case: its figures, each slide's map and GeoJSON, and the page."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.artifacts.names import REPORT
from oncoflow.bundle.model import BundleModel
from oncoflow.explain.methods import LEGENDS, TITLES, methods_of
from oncoflow.explain.overlay import png
from oncoflow.images.thumbnails import thumbnail
from oncoflow.reports.pages import render
from oncoflow.slides import maps
from oncoflow.slides.case import SlideResult
from oncoflow.slides.necrosis import GOOD_RESPONSE
from oncoflow.slides.scan import Scale

CASE = "case.json"
FILES = (CASE, REPORT, "slide-[1-9]*.png", "slide-[1-9]*.geojson")

_EXAMPLES = 4


def write_case(
    folder: Path, case: dict[str, Any], parts: Sequence[SlideResult], model: BundleModel, scale: Scale
) -> None:
    """Write `case.json`, `report.html`, and `slide-N.png` and `slide-N.geojson` in the order given."""
    classes, pictures = model.manifest.classes, {}
    for number, part in enumerate(parts, 1):
        if part.scan:
            drawn = maps.class_map(part.scan, classes)
            (folder / f"slide-{number}.png").write_bytes(png(drawn))
            (folder / f"slide-{number}.geojson").write_text(json.dumps(maps.geojson(part.scan, classes)))
            pictures[number] = [thumbnail(picture, 900) for picture in (part.scan.thumbnail, drawn)]
    (folder / CASE).write_text(json.dumps(case, indent=2, allow_nan=False), encoding="utf-8")
    method = methods_of(model.manifest)[0]
    page = render(
        "case.html",
        case=case,
        pictures=pictures,
        colours=maps.colours(classes),
        examples=_examples(parts, model, scale, method),
        legend=f"{TITLES[method]}. {LEGENDS[method]}",
        line=GOOD_RESPONSE,
        table=None,
        reveal=True,
    )
    (folder / REPORT).write_text(page, encoding="utf-8")


def _examples(
    parts: Sequence[SlideResult], model: BundleModel, scale: Scale, method: str
) -> dict[str, list[dict[str, Any]]]:
    answered = [
        (number, part.scan.slide, tile, tile.probabilities)
        for number, part in enumerate(parts, 1)
        if part.scan
        for tile in part.scan.tiles
        if tile.probabilities is not None
    ]
    if not answered:
        return {}
    from oncoflow.explain.explainer import Explainer

    manifest, explainer = model.manifest, Explainer(model)
    sought = (manifest.tiles and manifest.tiles.viable) or manifest.cancer[0]
    at = manifest.classes.index(sought)

    def shown(among: list[Any], key: Callable[[np.ndarray], float]) -> list[dict[str, Any]]:
        found = []
        for number, slide, tile, chances in sorted(among, key=lambda item: key(item[3]))[:_EXAMPLES]:
            picture = slide.read(tile.box, scale.mpp)
            overlay = explainer.explain(scale.filled(picture), method).overlay
            cut = [] if overlay is None else [overlay[: picture.shape[0], : picture.shape[1]]]
            facts = {"slide": number, "tile": tile, "label": manifest.classes[tile.label], "chance": chances.max()}
            found.append(
                facts
                | {"box": slide.within_bounds(tile.box), "pictures": [thumbnail(image) for image in (picture, *cut)]}
            )
        return found

    return {
        f"The most confident {sought} regions": shown([i for i in answered if i[2].label == at], lambda p: -p[at]),
        "The least certain tiles": shown(answered, np.max),
    }
