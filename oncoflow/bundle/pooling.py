"""Pools the predictions for several images of one breast, or for the frames of one cine loop, into one.

The pooled odds of cancer are the root mean square of the images' odds. Repeating the images changes nothing, and one
suspicious image among n keeps 1 / √n of its odds, which allows for n chances of a false alarm. The odds of any other
lesion against normal tissue are pooled in the same way. Nothing is fitted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oncoflow.bundle.findings import Concern, concern_of
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.prediction import Prediction, Status, decide_status

_POWER = 2
_MIN_PROBABILITY = 1e-6


class Pooled(NamedTuple):
    """A result for one image or several. A refused one has no probabilities.

    `why_uncertain` is any reason not to rule cancer out that the probabilities do not show.
    """

    status: Status
    reason: str
    probabilities: np.ndarray | None = None
    why_uncertain: str = ""

    @classmethod
    def of(cls, prediction: Prediction, manifest: Manifest, *, is_loop: bool = False) -> "Pooled":
        """One image's prediction, ready to be pooled with others."""
        by_class, why_uncertain = prediction.probabilities, ""
        if (is_loop or prediction.views) and concern_of(prediction, manifest) == Concern.NOT_RULED_OUT:
            # Only a dual view, a screen with two scans side by side, has `views`.
            why_uncertain = "cancer could not be ruled out in a loop or a dual view"
        probabilities = np.array([by_class[name] for name in manifest.classes]) if by_class else None
        return cls(prediction.status, prediction.reason, probabilities, why_uncertain)


def pool_probabilities(probabilities: np.ndarray, manifest: Manifest, weights: np.ndarray | None = None) -> np.ndarray:
    """The class probabilities of a set of images, given those of each as images × classes."""
    probabilities = probabilities.clip(min=_MIN_PROBABILITY)
    weights = np.ones(len(probabilities)) if weights is None else weights
    is_cancer, is_normal = manifest.is_cancer, np.isin(manifest.classes, manifest.normal)
    pooled, milder = np.zeros(len(is_cancer)), np.ones(len(is_cancer), bool)
    for tier in (tier for tier in (is_cancer, ~is_cancer & ~is_normal, is_normal) if tier.any()):
        milder &= ~tier
        within, share, evidence = probabilities[:, tier].sum(1), 1.0, weights
        if milder.any():
            evidence = weights * (within / probabilities[:, milder].sum(1)) ** _POWER
            odds = (evidence.sum() / weights.sum()) ** (1 / _POWER)
            share = odds / (1 + odds)
        pooled[tier] = (1 - pooled.sum()) * share * np.average(probabilities[:, tier] / within[:, None], 0, evidence)
    return pooled


def pool(
    probabilities: Sequence[np.ndarray],
    manifest: Manifest,
    *,
    assessed: int,
    missing: int,
    noun: str = "images",
    weights: np.ndarray | None = None,
    why_uncertain: str = "",
) -> Pooled:
    """The result of a set of which `missing` images were refused or unreadable.

    Cancer is ruled out only if most of the set was assessed, none of it was labelled a cancer, and
    `why_uncertain` is empty.
    """
    counts = f"{assessed} of {assessed + missing} {noun} could be assessed"
    if not probabilities:
        return Pooled("refused", f"None of the {noun} could be assessed.")
    pooled = pool_probabilities(np.array(probabilities), manifest, weights)
    status, reason = decide_status(pooled, 0, "", manifest)
    label = manifest.classes[int(pooled.argmax())]
    if status == "ok" and label not in manifest.cancer:
        if any(manifest.classes[int(member.argmax())] in manifest.cancer for member in probabilities):
            why_uncertain = "at least one suggests cancer"
        if why_uncertain:
            status, reason = "uncertain", f"Most {noun} look {label}, but {why_uncertain}."
        elif missing >= assessed:
            return Pooled("refused", f"Only {counts}, which is too few to rule cancer out.")
    if status == "ok":
        reason = f"Taken together, the {noun} are most probably {label}."
    return Pooled(status, f"{reason} {counts.capitalize()}." if missing else reason, pooled)


def pool_images(images: Sequence[Pooled], manifest: Manifest) -> Pooled:
    """The result of one breast's or one patient's images. A single image keeps its own status and reason."""
    if len(images) == 1:
        return images[0]
    assessed = [image.probabilities for image in images if image.probabilities is not None]
    why_uncertain = next((image.why_uncertain for image in images if image.why_uncertain), "")
    return pool(
        assessed, manifest, assessed=len(assessed), missing=len(images) - len(assessed), why_uncertain=why_uncertain
    )
