"""The champion–challenger test: paired differences between a candidate and the champion on the same images.

A group is one patient's images and their near-duplicates.
"""

import numpy as np

from oncoflow.artifacts.evaluation import Difference
from oncoflow.evaluation.metrics import LabelledPredictions

_DRAWS = 4000


def differences(
    candidate: LabelledPredictions, champion: LabelledPredictions, alpha: float = 0.05
) -> dict[str, Difference]:
    """The differences in balanced accuracy and in sensitivity for cancer. Needs at least one image of a cancer.

    The bounds come from a Bayesian bootstrap of whole groups, with one pseudo-group added on which the models
    differ in the direction of the bound. Without it, two models that agree on five cancers would count as proven
    equal. With it, and no disagreement, the bound is the exact binomial one. Each fails with probability `alpha`.
    """
    labels, positive = candidate.labels, candidate.cancer_classes
    models = (candidate, champion)
    return {
        "balanced_accuracy": _bounded_difference(
            [model.predicted == labels for model in models], labels, candidate.groups, alpha
        ),
        "sensitivity": _bounded_difference(
            [positive[model.predicted][positive[labels]] for model in models],
            labels[positive[labels]] * 0,
            candidate.groups[positive[labels]],
            alpha,
        ),
    }


def _bounded_difference(correct: list[np.ndarray], strata: np.ndarray, groups: np.ndarray, alpha: float) -> Difference:
    """The difference between the two models' accuracies, each averaged over strata."""
    stratum, group = (np.unique(values, return_inverse=True)[1] for values in (strata, groups))
    sizes, candidate_correct, champion_correct = tables = np.zeros((3, group.max() + 1, stratum.max() + 1))
    for table, values in zip(tables, [np.ones(len(group)), *correct], strict=True):
        np.add.at(table, (group, stratum), values)
    # Groups with the same counts are interchangeable, and the sum of their weights is one gamma draw.
    distinct_counts, multiplicities = np.unique(
        np.hstack([sizes, candidate_correct - champion_correct]), axis=0, return_counts=True
    )
    rng = np.random.default_rng(0)
    totals, gains = np.hsplit(rng.gamma(multiplicities, size=(_DRAWS, len(multiplicities))) @ distinct_counts, 2)
    mean_size = sizes.sum(0) / (sizes > 0).sum(0)
    pseudo_weights = mean_size * rng.gamma(1 / sizes.shape[1], size=totals.shape)
    lower, upper = (((gains + sign * pseudo_weights) / (totals + pseudo_weights)).mean(1) for sign in (-1, 1))
    return Difference(
        candidate=(candidate_correct.sum(0) / sizes.sum(0)).mean(),
        champion=(champion_correct.sum(0) / sizes.sum(0)).mean(),
        lower=np.quantile(lower, alpha),
        upper=np.quantile(upper, 1 - alpha),
    )
