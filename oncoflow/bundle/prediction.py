"""From logits to an answer: `ok`, `uncertain` or `refused`, with its reason in plain words."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from oncoflow.bundle.manifest import Calibration, Manifest

Status = Literal["ok", "uncertain", "refused"]

MIN_SIDE = 32


class Prediction(BaseModel):
    """One image's answer. A refused image has no label and no probabilities. The prediction log gives the id."""

    id: str = ""
    status: Status
    label: str | None = None
    probabilities: dict[str, float] | None = None
    reason: str
    model_version: str
    signals: SkipJsonSchema[dict[str, float]] = Field(default={}, exclude=True)


def calibrated_probabilities(logits: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Calibrated probabilities along the last axis."""
    scaled = logits.astype(np.float64) / calibration.temperature + calibration.bias
    weights = np.exp(scaled - scaled.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def input_defect(pixels: np.ndarray) -> str:
    """Why no model should assess this picture, or an empty string."""
    if min(pixels.shape[:2]) < MIN_SIDE:
        return f"The image is under {MIN_SIDE} pixels across, too small to assess."
    step = 1 + max(pixels.shape[:2]) // 256
    rows = pixels[::step] if pixels.ndim == 2 else pixels[::step, :, 1]
    left, right = rows[:, :-1:step].astype(np.float32), rows[:, 1::step].astype(np.float32)
    variance = left.var()
    if variance < 1:
        return "The image is blank."
    # In noise, a pixel differs from its neighbour as much as from any other pixel.
    if np.square(left - right).mean() > 1.8 * variance:
        return "The image is noise, with no structure to assess."
    return ""


def decide_status(chances: np.ndarray, novelty: float, flaw: str, manifest: Manifest) -> tuple[Status, str]:
    """The status of calibrated probabilities, and the reason for it."""
    limits = manifest.thresholds
    if flaw:
        return "refused", flaw
    if not (novelty <= limits.novelty and np.isfinite(chances).all()):
        return "refused", f"This does not look like the {manifest.modality} that the model learnt from."
    label = manifest.classes[int(chances.argmax())]
    cancer = sum(chances[manifest.classes.index(name)] for name in manifest.cancer)
    if label not in manifest.cancer and cancer >= limits.cancer_probability:
        return "uncertain", (
            f"The most probable class is {label}, but the probability of {' or '.join(manifest.cancer)} "
            f"({cancer:.1%}) is too high to rule it out (the limit is {limits.cancer_probability:.1%})."
        )
    if chances.max() < limits.confidence:
        return "uncertain", f"No class is clearly ahead: the most probable, {label}, has only {chances.max():.0%}."
    return "ok", f"The image is like those that the model learnt from, and {label} is the most probable class."
