"""Pools the results of a case, which is one patient's slides."""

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
from oncoflow.slides.scan import SlideScan, Tile, TileClassifier, TileScale


@dataclass(frozen=True)
class SlideResult:
    """One slide of a case: its scan or, if it cannot be opened, the reason in `problem`."""

    name: str
    digest: str
    scan: SlideScan | None = None
    problem: str = ""


def scale_of(manifest: Manifest, tile_microns: float | None) -> TileScale:
    """The scale at which a model sees tiles, from its training settings or from the user."""
    microns = tile_microns or (manifest.tiles and manifest.tiles.pixels * manifest.tiles.microns_per_pixel)
    if not microns:
        raise OncoflowError(
            "The model's study does not say how much tissue its images show. Give their side with --tile-microns, or "
            "add a `tiles` section to the study."
        )
    crop = manifest.preprocess.centre_share if manifest.preprocess.crop == "centre" else 1
    return TileScale(microns, round(manifest.preprocess.size / crop))


@contextmanager
def scanned_slides(
    files: Sequence[tuple[Path, float | None]], scale: TileScale, classify: TileClassifier
) -> Iterator[list[SlideResult]]:
    """Scan each file, given with its microns per pixel or None. The slides stay open inside the block."""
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
        opened = _one_file_per_series(opened)
        yield [
            SlideResult(name, digest, problem=str(slide))
            if isinstance(slide, UnreadableSlide)
            else SlideResult(name, digest, SlideScan(slide, scale, classify, f"Slide {number} of {len(opened)}"))
            for number, (name, digest, slide) in enumerate(opened, 1)
        ]


def _one_file_per_series(
    opened: list[tuple[str, str, Slide | UnreadableSlide]],
) -> list[tuple[str, str, Slide | UnreadableSlide]]:
    """A DICOM slide is a series of files, each of which opens it. The one that reaches the finest level is kept."""
    finest: dict[str | int, tuple[int, tuple[str, str, Slide | UnreadableSlide]]] = {}
    for index, item in enumerate(opened):
        slide = item[2]
        key, width = (slide.series or index, slide.size[0]) if isinstance(slide, Slide) else (index, 0)
        if key not in finest or width > finest[key][0]:
            finest[key] = width, item
    return [item for _, item in finest.values()]


def summarise_case(results: Sequence[SlideResult], manifest: Manifest, rejection: str = "") -> dict[str, Any]:
    """The content of `case.json`, without its id and model.

    `rejection` is a message that the model failed its quality gate. If it is given, every grade is `indeterminate`.
    """
    tiles = [tile for result in results if result.scan for tile in result.scan.tiles]
    slides = [
        {"file": result.name, "sha256": result.digest, "problem": result.problem or None}
        | ({"size": result.scan.slide.size, "mpp": result.scan.slide.mpp} if result.scan else {})
        | (_summarise_tiles(result.scan.tiles, manifest) if result.scan else {})
        for result in results
    ]
    summary = _summarise_tiles(tiles, manifest)
    for graded in (summary, *slides) if rejection else [summary] if any(result.problem for result in results) else []:
        if graded.get("grade"):
            graded["grade"] = "indeterminate"
    reason = f"{rejection} {_reason(summary, results, manifest)}".strip()
    return summary | {"reason": reason, "rejected": bool(rejection), "slides": slides, "notice": NOTICE}


def as_prediction(summary: dict[str, Any], model_version: str) -> Prediction:
    """A case as a prediction log entry: the label is the grade, and the probabilities are the area fractions."""
    total = sum(summary["areas_mm2"].values())
    return Prediction(
        status="refused" if not total else "uncertain" if summary["grade"] == "indeterminate" else "ok",
        label=summary["grade"],
        probabilities={name: area / total for name, area in summary["areas_mm2"].items()} if total else None,
        reason=summary["reason"],
        model_version=model_version,
    )


def _summarise_tiles(tiles: Sequence[Tile], manifest: Manifest) -> dict[str, Any]:
    classes, tile_settings, estimate = manifest.classes, manifest.tiles, None
    if tile_settings and tile_settings.necrotic and tile_settings.viable:
        confusion = np.array(manifest.reference.errors)
        estimate = necrosis(
            tiles, classes.index(tile_settings.necrotic), classes.index(tile_settings.viable), confusion
        )
    statuses, counts = ("ok", "uncertain", "refused", "damaged"), Counter(tile.status for tile in tiles)
    return {
        "necrosis_percent": estimate and estimate.percent,
        "interval": estimate and [estimate.low, estimate.high],
        "grade": estimate and estimate.grade,
        "areas_mm2": dict(zip(classes, class_areas(tiles, len(classes)).tolist(), strict=True)),
        "tiles": {status: counts[status] for status in statuses},
        "status_mm2": {status: sum(tile.area for tile in tiles if tile.status == status) for status in statuses},
    }


def _reason(summary: dict[str, Any], results: Sequence[SlideResult], manifest: Manifest) -> str:
    tiles = summary["tiles"]
    if not any(summary["areas_mm2"].values()):
        reason = "The model refused every tile of tissue." if tiles["refused"] else "No stained tissue was found."
    elif not (manifest.tiles and manifest.tiles.necrotic):
        reason = "This model has no classes for necrotic and viable tumour, so it gives areas and no percentage."
    elif summary["grade"] is None:
        reason = "No tumour was found, so there is no percentage of necrosis."
    else:
        percent, (low, high) = summary["necrosis_percent"], summary["interval"]
        reason = f"Necrosis is {percent:.1f}% ({low:.1f}% to {high:.1f}%): the response is {summary['grade']}."
    if tiles["damaged"]:
        reason += f" {tiles['damaged']:,} tile(s) are damaged, and are not counted as tissue."
    if unreadable := sum(bool(result.problem) for result in results):
        reason += f" {unreadable} slide(s) could not be read, so the case is incomplete."
    return reason
