"""A loaded bundle. Evaluation, the CLI and the server all predict through this class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oncoflow.bundle.answers import Prediction, Status, defect, judge, probabilities
from oncoflow.bundle.manifest import read_bundle
from oncoflow.bundle.members import Pass, load_member, run_parts
from oncoflow.bundle.novelty import Novelty, embed
from oncoflow.images.preprocess import Window, prepare


@dataclass(frozen=True)
class Assessment:
    """Everything known about one picture. Unlike a `Prediction`, it has probabilities even if refused."""

    image: np.ndarray
    window: Window
    forward: Pass
    probabilities: np.ndarray
    novelty: float
    status: Status
    reason: str
    signals: dict[str, float]


class Model:
    """A verified bundle, ready to predict from any number of threads."""

    def __init__(self, folder: Path, *, throughput: bool = False) -> None:
        self.folder = folder
        self.manifest, self.digest = read_bundle(folder)
        self.version = f"{self.manifest.name}@{self.digest[:12]}"
        self.parts = [part for m in self.manifest.members for part in load_member(folder / m.name, m, throughput)]
        self._novelties = {at: Novelty.load(part.folder) for at, part in enumerate(self.parts) if not part.is_close_up}

    def forward(self, image: np.ndarray, aimed_as: Pass | None = None) -> Pass:
        """Run every member on a prepared image. With `aimed_as`, close-ups show the same boxes as in that pass."""
        return run_parts(self.parts, image, aimed_as)

    def chances(self, image: np.ndarray) -> np.ndarray:
        """The calibrated probabilities of a prepared image."""
        return probabilities(self.forward(image).logits, self.manifest.calibration)

    def assess(self, pixels: np.ndarray) -> Assessment:
        """Assess a decoded picture."""
        image, window, tone = prepare(pixels, self.manifest.preprocess)
        forward = self.forward(image)
        chances = probabilities(forward.logits, self.manifest.calibration)
        novelty = float(
            np.mean([own.distance(embed(forward.looks[at].features)) for at, own in self._novelties.items()])
        )
        status, reason = judge(chances, novelty, defect(pixels), self.manifest)
        signals = tone | ({"novelty": round(novelty, 4)} if np.isfinite(novelty) else {})
        return Assessment(image, window, forward, chances, novelty, status, reason, signals)

    def answer(self, assessment: Assessment) -> Prediction:
        """An assessment as users see it."""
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
        """The answer for an image that cannot be assessed."""
        return Prediction(status="refused", reason=reason, model_version=self.version)
