"""Scores a model's lesion segmentations (outlines) against the masks of held-out images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oncoflow.artifacts.evaluation import OutlineMetrics
from oncoflow.artifacts.table import Row
from oncoflow.evaluation.intervals import Support, estimate
from oncoflow.images.lesions import Lesion, lesions_mask, measure_lesions


@dataclass(frozen=True)
class OutlineScore:
    """One image's result. Without a true lesion, it has neither a Dice score nor a relative error of size."""

    is_outlined: bool
    dice: float | None = None
    size_error: float | None = None


def score_outline(lesions: Sequence[Lesion], truth: np.ndarray) -> OutlineScore:
    """A lesion that is not outlined has a Dice score of 0, and an error of 100% in its longest diameter."""
    if not truth.any():
        return OutlineScore(bool(lesions))
    predicted, true_size = lesions_mask(lesions, truth.shape), measure_lesions(truth)[0].longest_px
    dice = 2 * np.count_nonzero(predicted & truth) / (np.count_nonzero(predicted) + np.count_nonzero(truth))
    return OutlineScore(bool(lesions), dice, abs((lesions[0].longest_px if lesions else 0) / true_size - 1))


def summarise_outlines(scores: Sequence[tuple[Row, OutlineScore]]) -> OutlineMetrics | None:
    """The metrics of a set of images, or None if none of them has a masked lesion."""
    with_lesion = [(row, score) for row, score in scores if score.dice is not None]
    if not with_lesion:
        return None
    dice, errors, outlined = np.array([(s.dice, s.size_error, s.is_outlined) for _, s in with_lesion], float).T

    def metrics(weights: np.ndarray) -> dict[str, float]:
        median = np.quantile(errors, 0.5, weights=weights, method="inverted_cdf")
        return {"dice": float(np.average(dice, weights=weights)), "size_error": float(median)}

    groups = np.array([row.group for row, _ in with_lesion])
    without_lesion = [score.is_outlined for _, score in scores if score.dice is None]
    return OutlineMetrics.model_validate(
        estimate(metrics, groups, {"dice": Support(np.ones(len(dice), bool))})
        | {
            "lesions": len(dice),
            "not_outlined": int((outlined == 0).sum()),
            "dice_when_outlined": dice[outlined > 0].mean() if outlined.any() else None,
            "without_lesion": len(without_lesion),
            "outlined_without_lesion": sum(without_lesion),
        }
    )
