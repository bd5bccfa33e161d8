"""A loaded bundle. Evaluation, the CLI and the server all predict through this class."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oncoflow.bundle.answers import Prediction, Status, defect, judge, probabilities
from oncoflow.bundle.manifest import SEEN, read_bundle
from oncoflow.bundle.members import load_member
from oncoflow.bundle.novelty import Novelty, embed
from oncoflow.bundle.reference import tone
from oncoflow.data.table import Row
from oncoflow.images.preprocess import Window, prepare


@dataclass(frozen=True)
class Pass:
    """What the members make of one prepared image: their mean logits, and each one's feature maps."""

    logits: np.ndarray
    features: list[np.ndarray]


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

    @property
    def signals(self) -> dict[str, float]:
        """What monitoring compares."""
        return tone(self.image) | ({"novelty": round(self.novelty, 4)} if np.isfinite(self.novelty) else {})


class Model:
    """A verified bundle, ready to predict from any number of threads."""

    def __init__(self, folder: Path, *, throughput: bool = False) -> None:
        self.folder = folder
        self.manifest, self.digest = read_bundle(folder)
        self.version = f"{self.manifest.name}@{self.digest[:12]}"
        self.members = [load_member(folder / found.name, found, throughput) for found in self.manifest.members]
        self._novelties = [Novelty.load(folder / found.name) for found in self.manifest.members]

    def forward(self, image: np.ndarray) -> Pass:
        """Run every member on a prepared image."""
        logits, features = zip(*(member(image) for member in self.members), strict=True)
        return Pass(np.mean(logits, axis=0), list(features))

    def chances(self, image: np.ndarray) -> np.ndarray:
        """The calibrated probabilities of a prepared image."""
        return probabilities(self.forward(image).logits, self.manifest.calibration)

    def assess(self, pixels: np.ndarray) -> Assessment:
        """Assess a decoded picture."""
        image, window = prepare(pixels, self.manifest.preprocess)
        forward = self.forward(image)
        chances = probabilities(forward.logits, self.manifest.calibration)
        pairs = zip(self._novelties, forward.features, strict=True)
        novelty = float(np.mean([statistics.distance(embed(features)) for statistics, features in pairs]))
        status, reason = judge(chances, novelty, defect(pixels), self.manifest)
        return Assessment(image, window, forward, chances, novelty, status, reason)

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

    def seen(self) -> set[str]:
        """The marks of each row that was fitted, tuned or calibrated on."""
        return set((self.folder / SEEN).read_text().split())

    def groups_seen(self, rows: Iterable[Row]) -> set[str]:
        """The groups among these rows that share a picture or a patient with what the model learnt from."""
        seen = self.seen()
        return {row.group for row in rows if row.usable and not seen.isdisjoint(row.marks)}
