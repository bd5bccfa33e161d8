"""95% intervals from a Bayesian bootstrap of whole groups.

A plain bootstrap can only repeat what it has seen, so five hits of five give it an interval from 1 to 1. Here
each end is drawn with one more, imagined group, at the worst or the best value that the metric can take. For a
proportion of independent images, that is the exact interval of Clopper and Pearson.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

RESAMPLES = 1000


class Support(NamedTuple):
    """The images that a metric averages over, and its range. They make up a `share` of the metric."""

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

    Both are None where the metric is undefined. A metric without a support gets no imagined group.
    """
    names, member_of = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(0)
    # One weight for each stratum of the imagined group's distribution makes the ends steadier than random ones.
    imagined = rng.permutation(-np.log((np.arange(RESAMPLES) + 0.5) / RESAMPLES))
    sizes = {name: np.bincount(member_of, support.images, len(names)) for name, support in supports.items()}
    by_metric = np.array(list(sizes.values())).reshape(len(sizes), len(names))
    drawn, totals = [], []
    for _ in range(RESAMPLES):
        weights = rng.exponential(size=len(names))
        drawn.append(list(metrics(weights[member_of]).values()))
        totals.append(by_metric @ weights)
    total_of, found = dict(zip(sizes, np.transpose(totals), strict=True)), dict[str, dict[str, Any]]()
    for (name, value), draws in zip(metrics(np.ones(len(groups))).items(), np.transpose(drawn), strict=True):
        if not np.isfinite(value):
            found[name] = {"value": None, "interval": None}
            continue
        lower = upper = draws
        if name in supports and sizes[name].any():
            # The imagined group is as large as the group of a typical image.
            weight, support = imagined * (sizes[name] @ sizes[name]) / sizes[name].sum(), supports[name]
            pull = support.share * weight / (weight + total_of[name])
            lower = draws + pull * np.minimum(0, support.low - draws)
            upper = draws + pull * np.maximum(0, support.high - draws)
        ends = min(value, np.nanquantile(lower, 0.025)), max(value, np.nanquantile(upper, 0.975))
        found[name] = {"value": value, "interval": [float(end) for end in ends]}
    return found
