"""One patient's slides, pooled."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow import NOTICE
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.prediction import Prediction
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.parallel import thread_map
from oncoflow.slides.formats import open_slides
from oncoflow.slides.necrosis import class_areas, necrosis
from oncoflow.slides.reader import Slide, UnreadableSlide
from oncoflow.slides.scan import Classify, Scale, SlideScan, Tile


@dataclass(frozen=True)
class SlideResult:
    """One slide of a case: its survey or, if it cannot be opened, why not."""

    name: str
    digest: str
    scan: SlideScan | None = None
    problem: str = ""


def scale_of(manifest: Manifest, tile_microns: float | None) -> Scale:
    """The scale at which a model sees tiles, from its study or from the user."""
    microns = tile_microns or (manifest.tiles and manifest.tiles.pixels * manifest.tiles.microns_per_pixel)
    if not microns:
        raise OncoflowError(
            "The model's study does not say how much tissue its images show. Give their side with --tile-microns, or "
            "add a `tiles` section to the study."
        )
    crop = manifest.preprocess.centre_share if manifest.preprocess.crop == "centre" else 1
    return Scale(microns, round(manifest.preprocess.size / crop))


@contextmanager
def scanned_slides(
    files: Sequence[tuple[Path, float | None]], scale: Scale, classify: Classify
) -> Iterator[list[SlideResult]]:
    """Survey each file, given with its scale if it has none of its own. The slides stay open inside the block."""
    if missing := [path for path, _ in files if not path.is_file()]:
        raise OncoflowError("A slide's file does not exist. Check its path.", private=f"It is {missing[0]}.")
    digests = list(thread_map(file_digest, [path for path, _ in files]))
    if len(set(digests)) < len(digests):
        raise OncoflowError("One slide is given twice, and would count twice. Give each once.")
    with ExitStack() as stack:
        opened: list[tuple[str, str, Slide | UnreadableSlide]] = []
        # All are opened first, so that a missing scale stops the case before the long work.
        for (path, mpp), digest in zip(files, digests, strict=True):
            try:
                scenes = stack.enter_context(open_slides(path, mpp))
                for number, scene in enumerate(scenes, 1):
                    opened.append((f"{path.name}, scene {number}" if scenes[1:] else path.name, digest, scene))
            except UnreadableSlide as error:
                opened.append((path.name, digest, error))
            except OncoflowError as error:
                raise OncoflowError(str(error), private=f"The slide is {path}.") from None
        if all(isinstance(slide, UnreadableSlide) for *_, slide in opened):
            raise OncoflowError(f"No slide could be read. {opened[0][2]}")
        opened = _one_file_a_series(opened)
        yield [
            SlideResult(name, digest, problem=str(slide))
            if isinstance(slide, UnreadableSlide)
            else SlideResult(name, digest, SlideScan(slide, scale, classify, f"Slide {number} of {len(opened)}"))
            for number, (name, digest, slide) in enumerate(opened, 1)
        ]


def _one_file_a_series(
    opened: list[tuple[str, str, Slide | UnreadableSlide]],
) -> list[tuple[str, str, Slide | UnreadableSlide]]:
    """A DICOM slide is a series of files, each of which opens it. The one that reaches the finest level is kept."""
    kept: dict[str | int, tuple[int, tuple[str, str, Slide | UnreadableSlide]]] = {}
    for index, item in enumerate(opened):
        slide = item[2]
        key, width = (slide.series or index, slide.size[0]) if isinstance(slide, Slide) else (index, 0)
        if key not in kept or width > kept[key][0]:
            kept[key] = width, item
    return [item for _, item in kept.values()]


def summarise_case(parts: Sequence[SlideResult], manifest: Manifest, rejection: str = "") -> dict[str, Any]:
    """The content of `case.json`, less its id and model. A model with a `rejection` by the gate grades no case."""
    tiles = [tile for part in parts if part.scan for tile in part.scan.tiles]
    slides = [
        {"file": part.name, "sha256": part.digest, "problem": part.problem or None}
        | ({"size": part.scan.slide.size, "mpp": part.scan.slide.mpp} if part.scan else {})
        | (_figures(part.scan.tiles, manifest) if part.scan else {})
        for part in parts
    ]
    found = _figures(tiles, manifest)
    for graded in (found, *slides) if rejection else [found] if any(part.problem for part in parts) else []:
        if graded.get("grade"):
            graded["grade"] = "indeterminate"
    reason = f"{rejection} {_reason(found, parts, manifest)}".strip()
    return found | {"reason": reason, "rejected": bool(rejection), "slides": slides, "notice": NOTICE}


def as_prediction(case: dict[str, Any], model_version: str) -> Prediction:
    """What the log keeps of a case: the grade as its label, and each class's share of the area as its probabilities."""
    total = sum(case["areas_mm2"].values())
    return Prediction(
        status="refused" if not total else "uncertain" if case["grade"] == "indeterminate" else "ok",
        label=case["grade"],
        probabilities={name: area / total for name, area in case["areas_mm2"].items()} if total else None,
        reason=case["reason"],
        model_version=model_version,
    )


def _figures(tiles: Sequence[Tile], manifest: Manifest) -> dict[str, Any]:
    classes, roles, found = manifest.classes, manifest.tiles, None
    if roles and roles.necrotic and roles.viable:
        errors = np.array(manifest.reference.errors)
        found = necrosis(tiles, classes.index(roles.necrotic), classes.index(roles.viable), errors)
    statuses, counts = ("ok", "uncertain", "refused", "damaged"), Counter(tile.status for tile in tiles)
    return {
        "necrosis_percent": found and found.percent,
        "interval": found and [found.low, found.high],
        "grade": found and found.grade,
        "areas_mm2": dict(zip(classes, class_areas(tiles, len(classes)).tolist(), strict=True)),
        "tiles": {status: counts[status] for status in statuses},
        "status_mm2": {status: sum(tile.area for tile in tiles if tile.status == status) for status in statuses},
    }


def _reason(found: dict[str, Any], parts: Sequence[SlideResult], manifest: Manifest) -> str:
    tiles = found["tiles"]
    if not any(found["areas_mm2"].values()):
        said = "The model refused every tile of tissue." if tiles["refused"] else "No stained tissue was found."
    elif not (manifest.tiles and manifest.tiles.necrotic):
        said = "This model has no classes for necrotic and viable tumour, so it gives areas and no percentage."
    elif found["grade"] is None:
        said = "No tumour was found, so there is no percentage."
    else:
        percent, (low, high) = found["necrosis_percent"], found["interval"]
        said = f"Necrosis is {percent:.1f}% ({low:.1f}% to {high:.1f}%): the response is {found['grade']}."
    if tiles["damaged"]:
        said += f" {tiles['damaged']:,} tile(s) are damaged, and are not counted as tissue."
    if lost := sum(bool(part.problem) for part in parts):
        said += f" {lost} slide(s) could not be read, so the case is incomplete."
    return said
