"""Turns the raw outputs for an image into its probabilities and status, under a bundle's calibration and thresholds.

A dual view is an ultrasound screen with two scans side by side. Any other image is one scan.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.prediction import Status, calibrated_probabilities, decide_status


class RawOutput(NamedTuple):
    """What is computed for one scan before calibration. `defect` is any reason why no model should assess it."""

    logits: list[float]
    ood_score: float
    defect: str


class Decided(NamedTuple):
    """An image's result, which comes from the scan with the index `scan`."""

    probabilities: np.ndarray
    status: Status
    reason: str
    scan: int = 0

    def shows_lesion(self, manifest: Manifest) -> bool:
        """Whether it is neither refused nor labelled as normal tissue."""
        return self.status != "refused" and manifest.classes[self.probabilities.argmax()] not in manifest.normal


def decide(outputs: Sequence[RawOutput], manifest: Manifest) -> Decided:
    """An image's result. A dual view gets that of its more suspicious half, and both must rule cancer out."""
    results = []
    for scan, output in enumerate(outputs):
        probabilities = calibrated_probabilities(np.array(output.logits), manifest.calibration)
        status, reason = decide_status(probabilities, output.ood_score, output.defect, manifest)
        results.append(Decided(probabilities, status, reason, scan))

    def is_cancer(result: Decided) -> bool:
        return bool(manifest.is_cancer[result.probabilities.argmax()])

    def suspicion(result: Decided) -> tuple[bool, bool, bool, float]:
        cancer_probability = result.probabilities[manifest.is_cancer].sum()
        return result.status != "refused", is_cancer(result), result.shows_lesion(manifest), cancer_probability

    if len(results) == 1:
        return results[0]
    if (chosen := max(results, key=suspicion)).status == "refused":
        return chosen
    preface = f"The screen shows {len(results)} views, which were assessed separately."
    if chosen.status == "ok" and not is_cancer(chosen) and any(result.status != "ok" for result in results):
        return chosen._replace(status="uncertain", reason=f"{preface} Cancer could not be ruled out in all of them.")
    return chosen._replace(reason=f"{preface} This is the result of the most suspicious. {chosen.reason}")
