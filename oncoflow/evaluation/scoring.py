"""Runs exported models (bundles) over the rows of a table of labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic_core import to_json

from oncoflow.artifacts.names import PROBES
from oncoflow.artifacts.probe import BFLOAT16_TOLERANCE, TOLERANCE, ExpectedPrediction
from oncoflow.artifacts.table import Row
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.model import Assessment, BundleModel
from oncoflow.bundle.pooling import Pooled
from oncoflow.bundle.prediction import Status
from oncoflow.data.stored_images import lesion_mask, stored_pixels
from oncoflow.evaluation.metrics import LabelledPredictions
from oncoflow.evaluation.outlines import OutlineScore, score_outline
from oncoflow.evaluation.robustness import RobustnessScores
from oncoflow.evaluation.sampling import alternate_classes
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.schema import Study

if TYPE_CHECKING:
    from oncoflow.evaluation.explanations import ExplanationScores

_MAX_PROBES = 8


@dataclass(frozen=True)
class ScoredImage:
    """A row and a bundle's prediction for it. `signals` holds the image statistics that drift monitoring compares.

    `why_uncertain` is set if a screen with two scans side by side keeps cancer from being ruled out for its patient.
    """

    row: Row
    logits: np.ndarray
    probabilities: np.ndarray
    status: Status
    signals: dict[str, float]
    manifest: Manifest
    outline: OutlineScore | None = None
    why_uncertain: str = ""


def explanation_scores(rows: Sequence[Row], study: Study) -> "ExplanationScores | None":
    """The scorer for the explanations of these rows, if the study asks for any. It loads torch."""
    if not study.explanations.methods:
        return None
    from oncoflow.evaluation.explanations import ExplanationScores

    return ExplanationScores(rows, study.explanations, study.seed)


def score_rows(
    model: BundleModel,
    rows: Sequence[Row],
    store: Store,
    explanations: "ExplanationScores | None" = None,
    robustness: RobustnessScores | None = None,
    *,
    outlines: bool = False,
) -> list[ScoredImage]:
    """Assess each row exactly as the server would, and pass it on to `explanations` and `robustness`.

    With `outlines`, a model that can segment lesions is also scored on each row that has a mask.
    """

    def assess(row: Row) -> tuple[Row, np.ndarray, Assessment]:
        pixels = stored_pixels(store, row.stored)
        return row, pixels, model.assess(pixels, row.regions)

    scored = []
    # One thread prepares an image while the networks run on the other's.
    for row, pixels, assessment in track(thread_map(assess, rows, 2), "Scoring images", len(rows)):
        is_perturbed = robustness is not None and robustness.needs(row)
        lesion, outline = lesion_mask(store, row) if explanations or is_perturbed or outlines else None, None
        if outlines and model.can_outline and lesion is not None:
            outline = score_outline(model.lesions(assessment, lesion.shape), lesion)
        result = assessment.forward.logits, assessment.probabilities, assessment.status, assessment.signals
        why_uncertain = Pooled.of(model.prediction(assessment), model.manifest).why_uncertain
        scored.append(ScoredImage(row, *result, model.manifest, outline, why_uncertain))
        if explanations:
            explanations.add(model, row, lesion, assessment)
        if robustness:
            robustness.add(model, row, pixels, lesion, assessment)
    return scored


def probe_images(rows: Sequence[Row], classes: Sequence[str]) -> list[str]:
    """The stored names of a few small images of each class, on which a new server is smoke-tested."""
    by_size = sorted(rows, key=lambda row: (row.width * row.height, row.stored))
    return [row.stored for row in alternate_classes(by_size, classes)[:_MAX_PROBES]]


def write_probes(folder: Path, model: BundleModel, files: Sequence[str], store: Store) -> None:
    """Save a bundle's predictions for some stored images, which a staged server must reproduce."""
    predictions = (model.prediction(model.assess(stored_pixels(store, file))) for file in files)
    tolerance = BFLOAT16_TOLERANCE if model.manifest.allows_bfloat16 else TOLERANCE
    probes = [
        ExpectedPrediction(file=file, probabilities=prediction.probabilities, tolerance=tolerance)
        for file, prediction in zip(files, predictions, strict=True)
    ]
    (folder / PROBES).write_bytes(to_json(probes))


def labelled_predictions(
    scored: Sequence[ScoredImage], classes: Sequence[str], cancer: Sequence[str]
) -> LabelledPredictions:
    """Scored rows as arrays."""
    return LabelledPredictions(
        classes=classes,
        cancer=cancer,
        labels=np.array([classes.index(item.row.label) for item in scored]),
        probabilities=np.array([item.probabilities for item in scored]),
        statuses=np.array([item.status for item in scored]),
        groups=np.array([item.row.group for item in scored]),
    )
