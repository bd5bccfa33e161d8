"""A candidate against the champion, on the same images."""

import numpy as np
from pydantic import BaseModel

from oncoflow.evaluation.metrics import LabelledPredictions

_DRAWS = 4000


class Difference(BaseModel):
    """The candidate's figure less the champion's, between one-sided 95% bounds."""

    candidate: float
    champion: float
    lower: float
    upper: float


def differences(candidate: LabelledPredictions, champion: LabelledPredictions) -> dict[str, Difference]:
    """In balanced accuracy and in sensitivity for cancer. Needs at least one image of a cancer.

    The bounds come from a Bayesian bootstrap of whole groups, with one imagined group added on which the models
    differ in the direction of the bound. Without it, two models that agree on five cancers would count as proven
    equal. With it, and no disagreement, the bound is the exact binomial one.
    """
    labels, positive = candidate.labels, candidate.cancer_classes
    both = (candidate, champion)
    return {
        "balanced_accuracy": _bounded([o.predicted == labels for o in both], labels, candidate.groups),
        "sensitivity": _bounded(
            [positive[o.predicted][positive[labels]] for o in both],
            labels[positive[labels]] * 0,
            candidate.groups[positive[labels]],
        ),
    }


def _bounded(right: list[np.ndarray], strata: np.ndarray, groups: np.ndarray) -> Difference:
    """For the mean, over strata, of the share of images that each model has right."""
    stratum, group = (np.unique(values, return_inverse=True)[1] for values in (strata, groups))
    sizes, ours, theirs = tables = np.zeros((3, group.max() + 1, stratum.max() + 1))
    for table, values in zip(tables, [np.ones(len(group)), *right], strict=True):
        np.add.at(table, (group, stratum), values)
    # Groups with the same counts are alike, and the sum of their weights is one gamma draw.
    kinds, copies = np.unique(np.hstack([sizes, ours - theirs]), axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    totals, gains = np.hsplit(rng.gamma(copies, size=(_DRAWS, len(copies))) @ kinds, 2)
    usual_size = sizes.sum(0) / (sizes > 0).sum(0)
    imagined = usual_size * rng.gamma(1 / sizes.shape[1], size=totals.shape)
    lower, upper = (((gains + sign * imagined) / (totals + imagined)).mean(1) for sign in (-1, 1))
    return Difference(
        candidate=(ours.sum(0) / sizes.sum(0)).mean(),
        champion=(theirs.sum(0) / sizes.sum(0)).mean(),
        lower=np.quantile(lower, 0.05),
        upper=np.quantile(upper, 0.95),
    )
