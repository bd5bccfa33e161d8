"""Scores a model's explanations on held-out images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from oncoflow.artifacts.evaluation import ExplanationMetrics
from oncoflow.artifacts.table import Row
from oncoflow.bundle.model import Assessment, BundleModel
from oncoflow.bundle.stages import ForwardPass
from oncoflow.explain import measures
from oncoflow.explain.explainable import ExplainableModel
from oncoflow.explain.explainer import method_function
from oncoflow.explain.methods import SIGNED, methods_of
from oncoflow.explain.overlay import overlay
from oncoflow.images.resize import resize_map
from oncoflow.images.thumbnails import thumbnail
from oncoflow.study.schema import Explanations

_MAX_EXAMPLES = 9
_SUMMARY_GRID = (16, 16)


@dataclass(frozen=True)
class Example:
    """A held-out picture and its overlay by each method, as thumbnails."""

    label: str
    predicted: str
    probability: float
    picture: str
    overlays: dict[str, str]


@dataclass
class _Tally:
    hits: list[bool] = field(default_factory=list)
    centre_hits: list[bool] = field(default_factory=list)
    deletions: list[list[float]] = field(default_factory=list)
    insertions: list[list[float]] = field(default_factory=list)
    correlations: list[float] = field(default_factory=list)


class ExplanationScores:
    """Collects scores image by image. Grad-CAM is cheap, so its peak is checked on every lesion."""

    def __init__(self, rows: Sequence[Row], settings: Explanations, seed: int) -> None:
        self.tallies = {str(method): _Tally() for method in settings.methods}
        self.examples: list[Example] = []
        self.shap_by_class: dict[str, list[np.ndarray]] = {}
        self._seed = seed
        self._sample = {row.path for row in _sample(rows, settings.sample, seed)}
        self._subject: tuple[str, ExplainableModel] | None = None

    def add(
        self, model: BundleModel, row: Row, pixels: np.ndarray, lesion: np.ndarray | None, case: Assessment
    ) -> None:
        """Score the explanations of one image's most probable class."""
        target = int(case.probabilities.argmax())
        lesion = lesion if lesion is not None and lesion.any() else None
        sampled = row.path in self._sample
        asked = [method for method in methods_of(model.manifest) if method in self.tallies]
        methods = [method for method in asked if sampled or (method == "gradcam" and lesion is not None)]
        if not methods:
            return
        if self._subject is None or self._subject[0] != model.digest:
            self._subject = model.digest, ExplainableModel.of(model)
        subject = replace(self._subject[1], forward=partial(_remembered, model, {}))
        maps = {method: method_function(method)(subject, case, target) for method in methods}
        for method, values in maps.items():
            tally = self.tallies[method]
            if lesion is not None:
                tally.hits.append(measures.peak_in_lesion(case.window.paste(values), lesion))
                tally.centre_hits.append(measures.centre_in_lesion(lesion))
            if sampled:
                curves = measures.deletion_and_insertion(
                    case.image, values, lambda image: model.probabilities(image)[target]
                )
                tally.deletions.append(curves[0])
                tally.insertions.append(curves[1])
                scrambled = method_function(method)(subject.randomised(self._seed), case, target)
                tally.correlations.append(measures.rank_correlation(values, scrambled))
        if sampled:
            self._keep(row, pixels, case, model.manifest.classes[target], maps)

    def summary(self) -> dict[str, ExplanationMetrics]:
        """Each method's mean scores, for `metrics.json`."""

        def mean(values: Sequence[Any]) -> Any:
            return np.mean(values, axis=0).tolist() if values else None

        return {
            method: ExplanationMetrics(
                lesions=len(tally.hits),
                peak_in_lesion=mean(tally.hits),
                centre_in_lesion=mean(tally.centre_hits),
                images=len(tally.deletions),
                deletion=mean([measures.area(curve) for curve in tally.deletions]),
                insertion=mean([measures.area(curve) for curve in tally.insertions]),
                shares=list(measures.SHARES),
                deletion_curve=mean(tally.deletions),
                insertion_curve=mean(tally.insertions),
                correlation_when_randomised=mean(tally.correlations),
            )
            for method, tally in self.tallies.items()
            if tally.hits or tally.deletions
        }

    def _keep(
        self, row: Row, pixels: np.ndarray, case: Assessment, predicted: str, maps: dict[str, np.ndarray]
    ) -> None:
        if "shap" in maps:
            cells = resize_map(maps["shap"], _SUMMARY_GRID) * (maps["shap"].size / np.prod(_SUMMARY_GRID))
            self.shap_by_class.setdefault(predicted, []).append(cells)
        if len(self.examples) < _MAX_EXAMPLES:
            overlays = {
                method: thumbnail(overlay(pixels, case.window.paste(values), signed=method in SIGNED))
                for method, values in maps.items()
            }
            self.examples.append(Example(row.label, predicted, case.probabilities.max(), thumbnail(pixels), overlays))


def _remembered(
    model: BundleModel,
    passes: dict[tuple[bytes, bool], ForwardPass],
    image: np.ndarray,
    reuse_rois: ForwardPass | None = None,
) -> ForwardPass:
    """The randomised heads meet the same perturbed images as the trained ones, so the trunks run once for both."""
    key = image.tobytes(), reuse_rois is None
    if key not in passes:
        passes[key] = model.forward(image, reuse_rois)
    return passes[key]


def _sample(rows: Sequence[Row], size: int | str, seed: int) -> Sequence[Row]:
    """A seeded sample that takes from each class in turn, whatever the model made of the images."""
    if isinstance(size, str):
        return rows
    ordered = sorted(rows, key=lambda row: row.pixel_digest)
    shuffled = [ordered[index] for index in np.random.default_rng(seed).permutation(len(rows))]
    by_class = [[row for row in shuffled if row.label == label] for label in sorted({row.label for row in rows})]
    return [row for turn in zip_longest(*by_class) for row in turn if row][:size]
