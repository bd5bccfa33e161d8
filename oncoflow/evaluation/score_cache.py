"""Caches a model's scores on a site's images, so that `recalibrate` need not repeat what `evaluate` has computed.

A study is the configuration of a run. It says which perturbations are tried, and on how many images.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict

from oncoflow.artifacts.record import Record
from oncoflow.artifacts.table import Row
from oncoflow.bundle.manifest import Manifest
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


class ImageScore(NamedTuple):
    """The part of a `ScoredImage` that the model computes."""

    logits: list[float]
    probabilities: list[float]
    status: Status
    signals: dict[str, float]
    outline: OutlineScore | None
    why_uncertain: str

    @classmethod
    def of(cls, image: ScoredImage) -> Self:
        """The score of an image."""
        outputs = image.logits.tolist(), image.probabilities.tolist()
        return cls(*outputs, image.status, image.signals, image.outline, image.why_uncertain)

    def scored(self, row: Row, manifest: Manifest) -> ScoredImage:
        """This score with its row and its model's manifest."""
        outputs = np.array(self.logits), np.array(self.probabilities)
        return ScoredImage(row, *outputs, self.status, self.signals, manifest, self.outline, self.why_uncertain)


class Scores(Record):
    """The scores of some images, and the outcomes of their perturbations."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    images: list[ImageScore]
    robustness: Outcomes


def cached_scores(
    model: BundleModel, rows: Sequence[Row], study: Study, store: Store, explanations: "ExplanationScores | None" = None
) -> tuple[list[ScoredImage], Outcomes]:
    """The scores of some rows, and the outcomes of their perturbations. `explanations` need the model to run again."""

    def score() -> Scores:
        robustness = RobustnessScores(rows, study)
        images = list(map(ImageScore.of, score_rows(model, rows, store, explanations, robustness, outlines=True)))
        return Scores(images=images, robustness=robustness.outcomes)

    def build(folder: Path) -> None:
        (fresh or score()).save(folder / _FILE)

    inputs = [(row.path, row.stored, row.regions, row.masks, row.label, row.group) for row in rows]
    settings = study.seed, study.evaluation.robustness, sorted(study.gate.max_changed)
    key, fresh = f"work/scores/{digest(model.digest, inputs, settings, code_digest())[:32]}", explanations and score()
    scores = Scores.load(store.build(key, build) / _FILE)
    scored = [image.scored(row, model.manifest) for row, image in zip(rows, scores.images, strict=True)]
    return scored, scores.robustness
