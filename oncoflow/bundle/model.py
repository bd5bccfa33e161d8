"""A loaded bundle. Evaluation, the Python API and the server all predict through this class.

A bundle is a trained model's folder. Its members are the models of an ensemble, and each runs as one or two stages:
first on the whole image, then on a region of interest (ROI).
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oncoflow.bundle.manifest import read_bundle
from oncoflow.bundle.ood import OodDetector, embed
from oncoflow.bundle.prediction import Prediction, Status, calibrated_probabilities, decide_status, input_defect
from oncoflow.bundle.stages import ForwardPass, load_member, run_stages
from oncoflow.images.preprocess import CropWindow, prepare


@dataclass(frozen=True)
class Assessment:
    """Everything that a model computed for one image. Unlike a `Prediction`, it has probabilities even if refused.

    `image` is the preprocessed input, and `signals` holds the statistics that drift monitoring compares.
    """

    image: np.ndarray
    window: CropWindow
    forward: ForwardPass
    probabilities: np.ndarray
    ood_score: float
    status: Status
    reason: str
    signals: dict[str, float]


class BundleModel:
    """A verified bundle, ready to predict from any number of threads."""

    def __init__(self, folder: Path, *, throughput: bool = False) -> None:
        self.folder = folder
        self.manifest, self.digest = read_bundle(folder)
        self.version = f"{self.manifest.name}@{self.digest[:12]}"
        self.stages = [
            stage
            for member in self.manifest.members
            for stage in load_member(folder / member.name, member, throughput, self.manifest.format)
        ]
        self._ood_detectors = {
            index: OodDetector.load(stage.folder) for index, stage in enumerate(self.stages) if not stage.is_roi
        }

    def forward(self, image: np.ndarray, reuse_rois: ForwardPass | None = None) -> ForwardPass:
        """Run every stage on a preprocessed image. With `reuse_rois`, ROI stages see the regions of that pass."""
        return run_stages(self.stages, image, reuse_rois)

    def probabilities(self, image: np.ndarray) -> np.ndarray:
        """The calibrated probabilities of a preprocessed image."""
        return calibrated_probabilities(self.forward(image).logits, self.manifest.calibration)

    def assess(self, pixels: np.ndarray) -> Assessment:
        """Preprocess a decoded image, run the model, and decide the prediction's status."""
        image, window, intensity = prepare(pixels, self.manifest.preprocess)
        forward = self.forward(image)
        probabilities = calibrated_probabilities(forward.logits, self.manifest.calibration)
        distances = [
            detector.distance(embed(forward.stages[index].features)) for index, detector in self._ood_detectors.items()
        ]
        ood_score = float(np.mean(distances))
        status, reason = decide_status(probabilities, ood_score, input_defect(pixels), self.manifest)
        signals = intensity | ({"novelty": round(ood_score, 4)} if np.isfinite(ood_score) else {})
        return Assessment(image, window, forward, probabilities, ood_score, status, reason, signals)

    def prediction(self, assessment: Assessment) -> Prediction:
        """An assessment in the form that users get."""
        if assessment.status == "refused":
            return self.refuse(assessment.reason).model_copy(update={"signals": assessment.signals})
        classes = self.manifest.classes
        return Prediction(
            status=assessment.status,
            label=classes[int(assessment.probabilities.argmax())],
            probabilities=dict(zip(classes, assessment.probabilities.tolist(), strict=True)),
            reason=assessment.reason,
            model_version=self.version,
            signals=assessment.signals,
        )

    def refuse(self, reason: str) -> Prediction:
        """The prediction for an image that cannot be assessed."""
        return Prediction(status="refused", reason=reason, model_version=self.version)
