"""One case's slides to its figures and files."""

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
    """Survey the slides, record the result in the prediction log, and write the case's files into a folder."""

    def classify(picture: np.ndarray) -> tuple[str, np.ndarray]:
        found = model.assess(picture)
        return found.status, found.probabilities

    scale = scale_of(model.manifest, tile_microns)
    with (
        PredictionLog(store, model.manifest.name, model.digest) as log,
        scanned_slides(files, scale, classify) as parts,
    ):
        case = summarise_case(parts, model.manifest, rejection_notice(store, model.manifest.name, model.digest))
        answer = as_prediction(case, model.version)
        log.record([(answer, log.hash_of(" ".join(sorted(part.digest for part in parts)).encode()))], caller, "slide")
        origin = {"id": answer.id, "model_version": model.version, "model_digest": model.digest}
        case = {"format": 1, **origin, "tile_microns": scale.microns, **case}
        write_case(folder, case, parts, model, scale)
    return case
