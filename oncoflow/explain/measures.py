"""Metrics of an explanation: localisation, faithfulness, and dependence on the model's weights."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.stats import spearmanr

from oncoflow.explain.explainable import blurred

# The fractions of pixels that are deleted or inserted. The first steps are finer, since a lesion is usually small.
PIXEL_FRACTIONS = (0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.7, 1)


def peak_in_lesion(values: np.ndarray, lesion: np.ndarray) -> bool:
    """Whether the map's maximum lies in the lesion. A plateau counts by its middle, and a constant map is a miss."""
    if values.max() <= max(values.min(), 0):
        return False
    peaks = np.argwhere(values >= values.max() * (1 - 1e-6))
    return bool(lesion[tuple(peaks[np.square(peaks - peaks.mean(0)).sum(1).argmin()])])


def centre_in_lesion(lesion: np.ndarray) -> bool:
    """The baseline for `peak_in_lesion`: always point at the centre."""
    return bool(lesion[lesion.shape[0] // 2, lesion.shape[1] // 2])


def deletion_and_insertion(
    image: np.ndarray, values: np.ndarray, probability: Callable[[np.ndarray], float]
) -> tuple[list[float], list[float]]:
    """The deletion and insertion curves.

    They hold the class's probability as each fraction in `PIXEL_FRACTIONS` of the pixels, highest attribution first, is
    blurred out or restored.
    """
    # Ties are broken towards the middle of a flat region, not in reading order.
    smooth = cv2.GaussianBlur(values, (0, 0), len(values) / 16)
    ranks = np.lexsort((-smooth.ravel(), -values.ravel())).argsort().reshape(*values.shape, 1)
    background = blurred(image)
    original_probability, blurred_probability = probability(image), probability(background)
    top_masks = [ranks < fraction * values.size for fraction in PIXEL_FRACTIONS[1:-1]]
    deletion = [
        original_probability,
        *(probability(np.where(mask, background, image)) for mask in top_masks),
        blurred_probability,
    ]
    insertion = [
        blurred_probability,
        *(probability(np.where(mask, image, background)) for mask in top_masks),
        original_probability,
    ]
    return deletion, insertion


def area(curve: list[float]) -> float:
    """The area under a deletion curve (lower is better) or an insertion curve (higher is better)."""
    return float(np.trapezoid(curve, PIXEL_FRACTIONS))


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's correlation of two maps; 0 if either is flat."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    return float(spearmanr(first[::4, ::4].ravel(), second[::4, ::4].ravel()).statistic)
