"""Several ways of making a model, scored out of fold on the same images."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from oncoflow.evaluation.intervals import estimate
from oncoflow.evaluation.metrics import LabelledPredictions
from oncoflow.evaluation.significance import anova, holm, paired_p
from oncoflow.study.variants import Variant


def compare(
    arms: Sequence[Variant], runs: Mapping[str, Sequence[LabelledPredictions]], folds: np.ndarray, metric: str
) -> dict[str, Any]:
    """The content of `comparison.json`, from each arm's outcomes under each seed, and the fold of each image.

    Seeds are averaged before any test: they repeat the same patients, and add no evidence about new ones.
    """

    def by_seed(name: str, weights: np.ndarray | None = None) -> list[float]:
        return [outcomes.metrics(weights)[metric] for outcomes in runs[name]]

    candidates = [arm.name for arm in arms if arm.kind == "candidate"]
    pairs = [*combinations(candidates, 2), *((arm.name, arms[0].name) for arm in arms if arm.kind == "ablation")]

    def figures(weights: np.ndarray) -> dict[str, float]:
        means = {name: float(np.mean(by_seed(name, weights))) for name in runs}
        return means | {f"{first} - {second}": means[first] - means[second] for first, second in pairs}

    some = runs[arms[0].name][0]
    supports = {}
    if own := some.supports.get(metric):
        supports = dict.fromkeys(runs, own) | {f"{first} - {second}": own.of_difference for first, second in pairs}
    estimates = estimate(figures, some.groups, supports)
    scores = {name: np.array([np.mean(by_seed(name, 1.0 * (folds == f))) for f in np.unique(folds)]) for name in runs}
    plain = [paired_p(scores[first], scores[second]) for first, second in pairs]
    overall = anova(np.array([scores[name] for name in candidates])) if candidates else None
    return {
        "metric": metric,
        "images": len(folds),
        "groups": len(np.unique(some.groups)),
        "folds": len(np.unique(folds)),
        "arms": {
            arm.name: {"kind": arm.kind, "changes": arm.changes, **estimates[arm.name]}
            | {"by_seed": _numbers(by_seed(arm.name)), "by_fold": _numbers(scores[arm.name].tolist())}
            for arm in arms
        },
        "pairs": [
            {"first": first, "second": second, **estimates[f"{first} - {second}"], "p": p, "p_holm": adjusted}
            for (first, second), p, adjusted in zip(pairs, plain, holm(plain), strict=True)
        ],
        "anova": overall and {"candidates": candidates, "f": overall[0], "p": overall[1]},
    }


def _numbers(values: Sequence[float]) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values]
