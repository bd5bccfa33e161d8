"""Caches a model's scores on a site's images, so that `recalibrate` need not repeat what `evaluate` has computed.

A study is the configuration of a run. It says which perturbations are tried, and on how many images.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import ConfigDict

from oncoflow.artifacts.record import Record
from oncoflow.artifacts.table import Row
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.prediction import Status
from oncoflow.digests import code_digest, digest
from oncoflow.evaluation.outlines import OutlineScore
from oncoflow.evaluation.robustness import Outcomes, RobustnessScores
from oncoflow.evaluation.scoring import ScoredImage, score_rows
from oncoflow.store import Store
from oncoflow.study.schema import Study

if TYPE_CHECKING:
    from oncoflow.evaluation.explanations import ExplanationScores

_FILE = "scores.json"


class _Scores(Record):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    images: list[tuple[list[float], list[float], Status, dict[str, float], OutlineScore | None, str]]
    robustness: Outcomes


def cached_scores(
    model: BundleModel, rows: Sequence[Row], study: Study, store: Store, explanations: "ExplanationScores | None" = None
) -> tuple[list[ScoredImage], Outcomes]:
    """The scores of some rows, and the outcomes of their perturbations. `explanations` need the model to run again."""

    def score() -> _Scores:
        robustness = RobustnessScores(rows, study)
        images = [
            (one.logits.tolist(), one.probabilities.tolist(), one.status, one.signals, one.outline, one.why_uncertain)
            for one in score_rows(model, rows, store, explanations, robustness, outlines=True)
        ]
        return _Scores(images=images, robustness=robustness.outcomes)

    def build(folder: Path) -> None:
        (fresh or score()).save(folder / _FILE)

    inputs = [(row.path, row.stored, row.regions, row.masks, row.label, row.group) for row in rows]
    settings = study.seed, study.evaluation.robustness, sorted(study.gate.max_changed)
    key, fresh = f"work/scores/{digest(model.digest, inputs, settings, code_digest())[:32]}", explanations and score()
    scores = _Scores.load(store.build(key, build) / _FILE)
    scored = [
        ScoredImage(row, np.array(logits), np.array(probabilities), status, signals, model.manifest, outline, why)
        for row, (logits, probabilities, status, signals, outline, why) in zip(rows, scores.images, strict=True)
    ]
    return scored, scores.robustness
