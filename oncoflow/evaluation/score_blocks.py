"""Scores held-out images in blocks, so that several tasks can share an evaluation.

The few images whose explanations are scored in full, and shown in the report, are in no block.
"""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

from oncoflow.artifacts.table import Row
from oncoflow.bundle.model import BundleModel
from oncoflow.digests import digest
from oncoflow.evaluation.robustness import RobustnessScores
from oncoflow.evaluation.sampling import sample_paths
from oncoflow.evaluation.score_cache import ImageScore, Scores
from oncoflow.evaluation.scoring import ScoredImage, explanation_scores, score_rows
from oncoflow.parallel import Part
from oncoflow.store import Store
from oncoflow.study.schema import Study

if TYPE_CHECKING:
    from oncoflow.evaluation.explanations import ExplanationScores

BLOCK_IMAGES = 512

_FILE = "scores.json"


class _Block(Scores):
    """`peaks` says for each lesion whether it holds Grad-CAM's peak, and whether it holds the image's centre."""

    peaks: list[tuple[bool, bool]]


class ScoreBlocks:
    """The blocks of the evaluation with a store key. `held_out` has the rows of all its outer folds."""

    def __init__(self, key: str, held_out: Sequence[Row], study: Study, store: Store) -> None:
        self._key, self._held_out, self._study, self._store = key, held_out, study, store
        settings = study.explanations
        self._explained = sample_paths(held_out, settings.sample, study.seed) if settings.methods else set()

    def cache_part(self, model: BundleModel, fold: str, rows: Sequence[Row], part: Part) -> None:
        """Score one part of an outer fold's blocks, and cache the results."""
        for key, block in part.of(list(self._blocks(fold, rows).items())):
            self._store.ensure(key, partial(self._write, model, block))

    def score(
        self,
        model: BundleModel,
        fold: str,
        rows: Sequence[Row],
        explanations: "ExplanationScores | None",
        robustness: RobustnessScores,
    ) -> list[ScoredImage]:
        """Do as `score_rows` does for an outer fold's rows, but take what has been cached."""
        by_path: dict[str, ScoredImage] = {}
        for key, block in self._blocks(fold, rows).items():
            if text := self._store.read_from(key, _FILE):
                cached = _Block.model_validate_json(text)
                by_path |= {
                    row.path: one.scored(row, model.manifest) for row, one in zip(block, cached.images, strict=True)
                }
                robustness.extend(cached.robustness)
                if explanations:
                    explanations.add_gradcam_peaks(cached.peaks)
        rest = [row for row in rows if row.path not in by_path]
        by_path |= {
            one.row.path: one for one in score_rows(model, rest, self._store, explanations, robustness, outlines=True)
        }
        return [by_path[row.path] for row in rows]

    def _blocks(self, fold: str, rows: Sequence[Row]) -> dict[str, Sequence[Row]]:
        blocks = batched((row for row in rows if row.path not in self._explained), BLOCK_IMAGES, strict=False)
        return {
            f"work/scores/{digest(self._key, fold, number, BLOCK_IMAGES)[:32]}": block
            for number, block in enumerate(blocks)
        }

    def _write(self, model: BundleModel, rows: Sequence[Row], folder: Path) -> None:
        explanations = explanation_scores(self._held_out, self._study)
        robustness = RobustnessScores(self._held_out, self._study)
        scored = score_rows(model, rows, self._store, explanations, robustness, outlines=True)
        peaks = explanations.gradcam_peaks if explanations else []
        _Block(images=list(map(ImageScore.of, scored)), robustness=robustness.outcomes, peaks=peaks).save(
            folder / _FILE
        )
