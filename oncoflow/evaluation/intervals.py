"""95% intervals from a Bayesian bootstrap of whole groups, each a patient's images and their near-duplicates.

An ordinary bootstrap only resamples observed values, so five correct of five give an interval from 1 to 1. Here each
bound is drawn with an added pseudo-group, at the worst or the best value that the metric can take. For a proportion
of independent images, that gives the exact Clopper-Pearson interval.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

RESAMPLES = 1000


class Support(NamedTuple):
    """A mask of the images that a metric averages over, the metric's range, and those images' weight in it."""

    images: np.ndarray
    low: float = 0
    high: float = 1
    share: float = 1

    @property
    def of_difference(self) -> "Support":
        """The support of the difference between two such metrics on the same images."""
        return self._replace(low=self.low - self.high, high=self.high - self.low)


def estimate(
    metrics: Callable[[np.ndarray], Mapping[str, float]], groups: np.ndarray, supports: Mapping[str, Support]
) -> dict[str, dict[str, Any]]:
    """The `value` and the `interval` of each metric, given a function of the images' weights.

    Both are None where the metric is undefined. A metric without a support gets no pseudo-group.
    """
    group_names, group_index = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(0)
    # The pseudo-group's weights are evenly spaced quantiles, which give steadier bounds than random draws.
    pseudo_weights = rng.permutation(-np.log((np.arange(RESAMPLES) + 0.5) / RESAMPLES))
    sizes = {name: np.bincount(group_index, support.images, len(group_names)) for name, support in supports.items()}
    size_matrix = np.array(list(sizes.values())).reshape(len(sizes), len(group_names))
    resampled, totals = [], []
    for _ in range(RESAMPLES):
        weights = rng.exponential(size=len(group_names))
        resampled.append(list(metrics(weights[group_index]).values()))
        totals.append(size_matrix @ weights)
    total_weights, estimates = dict(zip(sizes, np.transpose(totals), strict=True)), dict[str, dict[str, Any]]()
    for (name, value), draws in zip(metrics(np.ones(len(groups))).items(), np.transpose(resampled), strict=True):
        if not np.isfinite(value):
            estimates[name] = {"value": None, "interval": None}
            continue
        lower = upper = draws
        if name in supports and sizes[name].any():
            # The pseudo-group is as large as the group of a typical image.
            weight, support = pseudo_weights * (sizes[name] @ sizes[name]) / sizes[name].sum(), supports[name]
            pseudo_share = support.share * weight / (weight + total_weights[name])
            lower = draws + pseudo_share * np.minimum(0, support.low - draws)
            upper = draws + pseudo_share * np.maximum(0, support.high - draws)
        bounds = min(value, np.nanquantile(lower, 0.025)), max(value, np.nanquantile(upper, 0.975))
        estimates[name] = {"value": value, "interval": [float(bound) for bound in bounds]}
    return estimates
