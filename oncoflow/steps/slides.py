"""The step that assesses one patient's slides (a case), and writes its measurements and report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.audit.predictions import Caller, PredictionLog
from oncoflow.bundle.model import BundleModel
from oncoflow.registry import rejection_notice
from oncoflow.reports.case import write_case
from oncoflow.slides.case import as_prediction, scale_of, scanned_slides, summarise_case
from oncoflow.store import Store


def assess_case(
    model: BundleModel,
    files: Sequence[tuple[Path, float | None]],
    tile_microns: float | None,
    store: Store,
    caller: Caller,
    folder: Path,
) -> dict[str, Any]:
    """Classify the slides' tiles, add the result to the prediction log, and write the case's files into a folder."""

    def classify(image: np.ndarray) -> tuple[str, np.ndarray]:
        assessment = model.assess(image)
        return assessment.status, assessment.probabilities

    scale = scale_of(model.manifest, tile_microns)
    with (
        PredictionLog(store, model.manifest.name, model.digest) as log,
        scanned_slides(files, scale, classify) as slides,
    ):
        case = summarise_case(slides, model.manifest, rejection_notice(store, model.manifest.name, model.digest))
        prediction = as_prediction(case, model.version)
        log.record(
            [(prediction, log.hash_of(" ".join(sorted(slide.digest for slide in slides)).encode()))], caller, "slide"
        )
        origin = {"id": prediction.id, "model_version": model.version, "model_digest": model.digest}
        case = {"format": 1, **origin, "tile_microns": scale.microns, **case}
        write_case(folder, case, slides, model, scale)
    return case
