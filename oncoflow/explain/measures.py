"""Measures of an explanation: where it points, whether the model agrees, and whether it depends on the model."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.stats import spearmanr

from oncoflow.explain.explainable import blurred

# Finer at the start: a lesion is a small part of a picture.
SHARES = (0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.7, 1)


def peak_in_lesion(values: np.ndarray, lesion: np.ndarray) -> bool:
    """Whether the map's highest point lies in the lesion. A flat top counts by its middle; a flat map misses."""
    if values.max() <= max(values.min(), 0):
        return False
    top = np.argwhere(values >= values.max() * (1 - 1e-6))
    return bool(lesion[tuple(top[np.square(top - top.mean(0)).sum(1).argmin()])])


def centre_in_lesion(lesion: np.ndarray) -> bool:
    """The baseline for `peak_in_lesion`: always point at the centre."""
    return bool(lesion[lesion.shape[0] // 2, lesion.shape[1] // 2])


def deletion_and_insertion(
    image: np.ndarray, values: np.ndarray, probability: Callable[[np.ndarray], float]
) -> tuple[list[float], list[float]]:
    """The class's probability as each of `SHARES` of the pixels, best first, is blurred out, and as it is put back."""
    # Ties are broken towards the middle of a flat region, not in reading order.
    smooth = cv2.GaussianBlur(values, (0, 0), len(values) / 16)
    ranks = np.lexsort((-smooth.ravel(), -values.ravel())).argsort().reshape(*values.shape, 1)
    background = blurred(image)
    whole, none = probability(image), probability(background)
    best = [ranks < share * values.size for share in SHARES[1:-1]]
    deletion = [whole, *(probability(np.where(chosen, background, image)) for chosen in best), none]
    insertion = [none, *(probability(np.where(chosen, image, background)) for chosen in best), whole]
    return deletion, insertion


def area(curve: list[float]) -> float:
    """The area under a deletion curve (lower is better) or an insertion curve (higher is better)."""
    return float(np.trapezoid(curve, SHARES))


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's correlation of two maps; 0 if either is flat."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    return float(spearmanr(first[::4, ::4].ravel(), second[::4, ::4].ravel()).statistic)
