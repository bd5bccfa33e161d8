"""Measures how many predicted labels change under alterations that leave the tissue as it is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oncoflow.artifacts.evaluation import LabelChanges
from oncoflow.artifacts.table import Row
from oncoflow.bundle.decision import Decided, RawOutput, decide
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.model import Assessment, BundleModel
from oncoflow.evaluation.intervals import Support, estimate
from oncoflow.evaluation.sampling import sample_paths
from oncoflow.images.drawing import in_frame, with_calipers
from oncoflow.images.header import Region
from oncoflow.study.analysis import Perturbation
from oncoflow.study.schema import Study


class Outcome(NamedTuple):
    """The raw outputs for an image and for its altered copy, and whether their labels differ."""

    label: str
    group: str
    original: list[RawOutput]
    altered: list[RawOutput]
    is_changed: bool


Outcomes = dict[Perturbation, list[Outcome]]


class RobustnessScores:
    """Collects outcomes image by image. A perturbation that can block a model's release is tried on every image."""

    def __init__(self, rows: Sequence[Row], study: Study) -> None:
        settings, self._seed = study.evaluation.robustness, study.seed
        sample, everything = (sample_paths(rows, size, study.seed) for size in (settings.sample, "all"))
        self._paths = dict.fromkeys(settings.perturbations, sample) | dict.fromkeys(study.gate.max_changed, everything)
        self.outcomes: Outcomes = {name: [] for name in self._paths}

    def needs(self, row: Row) -> bool:
        """Whether any perturbation is tried on this image."""
        return any(row.path in paths for paths in self._paths.values())

    def extend(self, outcomes: Outcomes) -> None:
        """Add the outcomes that another process has collected."""
        for name, tried in outcomes.items():
            self.outcomes[name] += tried

    def add(
        self, model: BundleModel, row: Row, pixels: np.ndarray, lesion: np.ndarray | None, assessment: Assessment
    ) -> None:
        """Predict from each altered copy of an image."""
        for name in (name for name, paths in self._paths.items() if row.path in paths):
            rng = np.random.default_rng([self._seed, int(row.pixel_digest[:8], 16)])
            altered = model.assess(*_perturbed(name, pixels, row.regions, lesion, rng))
            outputs = assessment.raw_outputs, altered.raw_outputs
            self.outcomes[name].append(Outcome(row.label, row.group, *outputs, is_label_changed(assessment, altered)))


def summarise_outcomes(outcomes: Outcomes) -> dict[str, LabelChanges]:
    """The result of each perturbation, for `metrics.json`."""
    return {name: _label_changes(tried) for name, tried in outcomes.items() if tried}


def recalibrated_outcomes(outcomes: Outcomes, manifest: Manifest) -> Outcomes:
    """The outcomes that the same networks give under another manifest's calibration and thresholds."""

    def recalibrated(outcome: Outcome) -> Outcome:
        original, altered = decide(outcome.original, manifest), decide(outcome.altered, manifest)
        return outcome._replace(is_changed=is_label_changed(original, altered))

    return {name: list(map(recalibrated, tried)) for name, tried in outcomes.items()}


def is_label_changed(original: Assessment | Decided, altered: Assessment | Decided) -> bool:
    """Whether an altered copy of an image has another label, or is refused although the original is not."""
    is_lost = altered.status == "refused" and original.status != "refused"
    return is_lost or bool(altered.probabilities.argmax() != original.probabilities.argmax())


def _perturbed(
    name: Perturbation,
    pixels: np.ndarray,
    regions: Sequence[Region],
    lesion: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Sequence[Region]]:
    match name:
        case "calipers":  # A sonographer's measurement marks.
            return with_calipers(pixels, rng, lesion), regions
        case "frame":  # The margins, banner and ruler of a scanner's screen.
            return in_frame(pixels, rng), ()
        case "mirror":
            mirrored = [region._replace(left=1 - region.right, right=1 - region.left) for region in regions]
            return np.ascontiguousarray(pixels[:, ::-1]), mirrored


def _label_changes(outcomes: Sequence[Outcome]) -> LabelChanges:
    changed = np.array([outcome.is_changed for outcome in outcomes])
    labels, groups = np.array([(outcome.label, outcome.group) for outcome in outcomes]).T
    images = {"": np.ones(len(changed), bool)} | {str(label): labels == label for label in np.unique(labels)}
    shares = estimate(
        lambda weights: {name: float(np.average(changed, weights=weights * among)) for name, among in images.items()},
        groups,
        {name: Support(among) for name, among in images.items()},
    )
    return LabelChanges.model_validate({"images": len(changed), "changed": shares.pop(""), "per_class": shares})
