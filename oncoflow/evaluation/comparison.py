"""Compares variants of a study, scored out of fold on the same images.

A study is an experiment's configuration. A variant is that study as written, one of its candidate models, or an
ablation.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from oncoflow.evaluation.intervals import estimate
from oncoflow.evaluation.metrics import LabelledPredictions
from oncoflow.evaluation.significance import anova, holm, paired_p
from oncoflow.study.variants import Variant


def compare(
    variants: Sequence[Variant], runs: Mapping[str, Sequence[LabelledPredictions]], folds: np.ndarray, metric: str
) -> dict[str, Any]:
    """The content of `comparison.json`, from each variant's predictions under each seed and each image's fold.

    Seeds are averaged before any test: they repeat the same patients, and add no evidence about new ones.
    The key `arms` holds the variants.
    """

    def by_seed(name: str, weights: np.ndarray | None = None) -> list[float]:
        return [predictions.metrics(weights)[metric] for predictions in runs[name]]

    candidates = [variant.name for variant in variants if variant.kind == "candidate"]
    pairs = [
        *combinations(candidates, 2),
        *((variant.name, variants[0].name) for variant in variants if variant.kind == "ablation"),
    ]

    def means_and_differences(weights: np.ndarray) -> dict[str, float]:
        means = {name: float(np.mean(by_seed(name, weights))) for name in runs}
        return means | {f"{first} - {second}": means[first] - means[second] for first, second in pairs}

    first_run = runs[variants[0].name][0]
    supports = {}
    if support := first_run.supports.get(metric):
        supports = dict.fromkeys(runs, support) | {
            f"{first} - {second}": support.of_difference for first, second in pairs
        }
    estimates = estimate(means_and_differences, first_run.groups, supports)
    scores = {name: np.array([np.mean(by_seed(name, 1.0 * (folds == f))) for f in np.unique(folds)]) for name in runs}
    p_values = [paired_p(scores[first], scores[second]) for first, second in pairs]
    anova_result = anova(np.array([scores[name] for name in candidates])) if candidates else None
    return {
        "metric": metric,
        "images": len(folds),
        "groups": len(np.unique(first_run.groups)),
        "folds": len(np.unique(folds)),
        "arms": {
            variant.name: {"kind": variant.kind, "changes": variant.changes, **estimates[variant.name]}
            | {
                "by_seed": _finite_or_none(by_seed(variant.name)),
                "by_fold": _finite_or_none(scores[variant.name].tolist()),
            }
            for variant in variants
        },
        "pairs": [
            {"first": first, "second": second, **estimates[f"{first} - {second}"], "p": p, "p_holm": adjusted}
            for (first, second), p, adjusted in zip(pairs, p_values, holm(p_values), strict=True)
        ],
        "anova": anova_result and {"candidates": candidates, "f": anova_result[0], "p": anova_result[1]},
    }


def _finite_or_none(values: Sequence[float]) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values]
