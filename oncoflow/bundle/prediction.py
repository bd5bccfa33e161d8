"""Turns logits into a prediction whose status is `ok`, `uncertain` or `refused`, with a readable reason.

A dual view is an ultrasound screen with two scans side by side. `thresholds.novelty` is the out-of-distribution score
above which an image is refused.
"""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from oncoflow.bundle.manifest import Calibration, Manifest
from oncoflow.images.lesions import Lesion, lesions_mask

Status = Literal["ok", "uncertain", "refused"]

MIN_SIDE = 32


class View(BaseModel):
    """The result for one half of a dual view. `box` holds its left, top, right and bottom edges in pixels."""

    box: tuple[int, int, int, int]
    status: Status
    label: str | None = None
    probabilities: dict[str, float] | None = None


class Prediction(BaseModel):
    """One image's prediction. A refused image has no label and no probabilities. The prediction log assigns the id.

    Only a dual view has `views`. `lesions` and `size`, which is the image's width and height as stored, are given
    when outlines are asked for.
    """

    id: str = ""
    status: Status
    label: str | None = None
    probabilities: dict[str, float] | None = None
    reason: str
    model_version: str
    views: list[View] = Field(default=[], exclude_if=lambda views: not views)
    lesions: list[Lesion] | None = Field(default=None, exclude_if=lambda lesions: lesions is None)
    size: tuple[int, int] | None = Field(default=None, exclude_if=lambda size: size is None)
    signals: SkipJsonSchema[dict[str, float]] = Field(default={}, exclude=True)

    @property
    def mask(self) -> np.ndarray | None:
        """The outlines as a Boolean array of the image's own size, if they were asked for."""
        return lesions_mask(self.lesions, self.size[::-1]) if self.size and self.lesions is not None else None


def result_fields(status: Status, probabilities: np.ndarray | None, manifest: Manifest) -> dict[str, Any]:
    """A prediction's `status`, `label` and `probabilities`."""
    if status == "refused" or probabilities is None:
        return {"status": status, "label": None, "probabilities": None}
    by_class = dict(zip(manifest.classes, probabilities.tolist(), strict=True))
    return {"status": status, "label": manifest.classes[probabilities.argmax()], "probabilities": by_class}


def calibrated_probabilities(logits: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Calibrated probabilities along the last axis."""
    scaled = logits.astype(np.float64) / calibration.temperature + calibration.bias
    exponentials = np.exp(scaled - scaled.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def input_defect(pixels: np.ndarray) -> str:
    """Why no model should assess this image, or an empty string."""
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


def decide_status(probabilities: np.ndarray, ood_score: float, defect: str, manifest: Manifest) -> tuple[Status, str]:
    """A prediction's status and its reason, given calibrated probabilities and the result of `input_defect`."""
    thresholds = manifest.thresholds
    if defect:
        return "refused", defect
    if not (ood_score <= thresholds.novelty and np.isfinite(probabilities).all()):
        return "refused", f"This does not look like the {manifest.modality} that the model was trained on."
    label = manifest.classes[int(probabilities.argmax())]
    cancer_probability = sum(probabilities[manifest.classes.index(name)] for name in manifest.cancer)
    if label not in manifest.cancer and cancer_probability >= thresholds.cancer_probability:
        return "uncertain", (
            f"The most probable class is {label}, but the probability of {' or '.join(manifest.cancer)} "
            f"({cancer_probability:.1%}) is too high to rule it out (the limit is {thresholds.cancer_probability:.1%})."
        )
    if probabilities.max() < thresholds.confidence:
        return (
            "uncertain",
            f"No class is clearly ahead: the most probable, {label}, has only {probabilities.max():.0%}.",
        )
    return "ok", f"The image is like those that the model was trained on, and {label} is the most probable class."
