"""Scores a model's explanations on held-out images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from oncoflow.artifacts.evaluation import ExplanationMetrics
from oncoflow.artifacts.table import Row
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.model import Assessment, BundleModel
from oncoflow.bundle.stages import ForwardPass
from oncoflow.evaluation.sampling import sample_paths
from oncoflow.explain import measures
from oncoflow.explain.explainable import ExplainableModel
from oncoflow.explain.explainer import draw_map, method_function
from oncoflow.explain.methods import methods_of
from oncoflow.images.resize import resize_map
from oncoflow.images.thumbnails import thumbnail
from oncoflow.study.schema import Explanations

_MAX_EXAMPLES = 9
_SUMMARY_GRID = (16, 16)


@dataclass(frozen=True)
class Example:
    """A held-out image and its overlay from each method, as thumbnails."""

    row: Row
    predicted: str
    probability: float
    image: str
    overlays: dict[str, str]


@dataclass
class _MethodScores:
    """A hit is a heat map whose peak is in the lesion. `centre_hits` is the baseline that always picks the centre."""

    hits: list[bool] = field(default_factory=list)
    centre_hits: list[bool] = field(default_factory=list)
    deletions: list[list[float]] = field(default_factory=list)
    insertions: list[list[float]] = field(default_factory=list)
    correlations: list[float] = field(default_factory=list)


class ExplanationScores:
    """Collects scores image by image. Grad-CAM is cheap, so its peak is checked on every lesion."""

    def __init__(self, rows: Sequence[Row], settings: Explanations, seed: int) -> None:
        self._method_scores = {str(method): _MethodScores() for method in settings.methods}
        self.examples: list[Example] = []
        self.shap_by_class: dict[str, list[np.ndarray]] = {}
        self._seed = seed
        self._sample = sample_paths(rows, settings.sample, seed)
        self._explainable: tuple[str, ExplainableModel] | None = None

    def add(self, model: BundleModel, row: Row, lesion: np.ndarray | None, assessment: Assessment) -> None:
        """Score the explanations of one image's most probable class."""
        target = int(assessment.probabilities.argmax())
        lesion = lesion if lesion is not None and lesion.any() else None
        sampled = row.path in self._sample
        requested = [method for method in methods_of(model.manifest) if method in self._method_scores]
        methods = [method for method in requested if sampled or (method == "gradcam" and lesion is not None)]
        if not methods:
            return
        if self._explainable is None or self._explainable[0] != model.digest:
            self._explainable = model.digest, ExplainableModel.of(model)
        explainable = replace(self._explainable[1], forward=partial(_cached_forward, model, {}))
        maps = {method: method_function(method)(explainable, assessment, target) for method in methods}
        for method, heat_map in maps.items():
            scores = self._method_scores[method]
            if lesion is not None:
                scores.hits.append(measures.peak_in_lesion(assessment.window.map_to_image(heat_map), lesion))
                scores.centre_hits.append(measures.centre_in_lesion(lesion))
            if sampled:
                curves = measures.deletion_and_insertion(
                    assessment.image, heat_map, lambda image: model.probabilities(image)[target]
                )
                scores.deletions.append(curves[0])
                scores.insertions.append(curves[1])
                randomised_map = method_function(method)(explainable.randomised(self._seed), assessment, target)
                scores.correlations.append(measures.rank_correlation(heat_map, randomised_map))
        if sampled:
            self._add_to_report(row, assessment, model.manifest, maps)

    @property
    def gradcam_peaks(self) -> list[tuple[bool, bool]]:
        """For each lesion, whether it holds Grad-CAM's peak, and whether it holds the image's centre."""
        scores = self._method_scores.get("gradcam", _MethodScores())
        return list(zip(scores.hits, scores.centre_hits, strict=True))

    def add_gradcam_peaks(self, peaks: Sequence[tuple[bool, bool]]) -> None:
        """Add the `gradcam_peaks` that another process has collected."""
        for hit, centre_hit in peaks:
            self._method_scores["gradcam"].hits.append(hit)
            self._method_scores["gradcam"].centre_hits.append(centre_hit)

    def summary(self) -> dict[str, ExplanationMetrics]:
        """Each method's mean scores, for `metrics.json`."""

        def mean(values: Sequence[Any]) -> Any:
            return np.mean(values, axis=0).tolist() if values else None

        return {
            method: ExplanationMetrics(
                lesions=len(scores.hits),
                peak_in_lesion=mean(scores.hits),
                centre_in_lesion=mean(scores.centre_hits),
                images=len(scores.deletions),
                deletion=mean([measures.area(curve) for curve in scores.deletions]),
                insertion=mean([measures.area(curve) for curve in scores.insertions]),
                shares=list(measures.PIXEL_FRACTIONS),
                deletion_curve=mean(scores.deletions),
                insertion_curve=mean(scores.insertions),
                correlation_when_randomised=mean(scores.correlations),
            )
            for method, scores in self._method_scores.items()
            if scores.hits or scores.deletions
        }

    def _add_to_report(self, row: Row, assessment: Assessment, manifest: Manifest, maps: dict[str, np.ndarray]) -> None:
        predicted = manifest.classes[target := int(assessment.probabilities.argmax())]
        if "shap" in maps:
            cells = resize_map(maps["shap"], _SUMMARY_GRID) * (maps["shap"].size / np.prod(_SUMMARY_GRID))
            self.shap_by_class.setdefault(predicted, []).append(cells)
        if len(self.examples) < _MAX_EXAMPLES:
            # Only what the model saw is shown, since the rest of a screen and its text may name the patient.
            window, shown, overlays = assessment.window, assessment.cropped, {}
            for method, heat_map in maps.items():
                values = resize_map(heat_map[window.input_slices(len(heat_map))], shown.shape)
                overlays[method] = thumbnail(draw_map(shown, values, method, manifest, assessment, target))
            self.examples.append(Example(row, predicted, assessment.probabilities.max(), thumbnail(shown), overlays))


def _cached_forward(
    model: BundleModel,
    cache: dict[tuple[bytes, bool], ForwardPass],
    image: np.ndarray,
    reuse_rois: ForwardPass | None = None,
) -> ForwardPass:
    """A cached forward pass. Randomised and trained heads see the same perturbed images, so backbones run once."""
    key = image.tobytes(), reuse_rois is None
    if key not in cache:
        cache[key] = model.forward(image, reuse_rois)
    return cache[key]
