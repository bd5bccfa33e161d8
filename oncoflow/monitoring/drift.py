"""Drift tests of recent predictions against a model's reference statistics, which come from held-out images."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from oncoflow.audit.predictions import LoggedPrediction
from oncoflow.bundle.prediction import Prediction
from oncoflow.bundle.reference import QUANTILE_LEVELS, Reference
from oncoflow.monitoring.result import Check

MIN_IMAGES = 30

# The Bonferroni correction gives six checks a 1% false-alert rate in all. In a large window even a tiny change is
# significant, so an alert also needs a minimum effect size.
_SIGNIFICANCE_LEVEL = 0.01 / 6
_MIN_SHIFT, _MIN_MIX_CHANGE = 0.2, 0.15
_MIN_RISE = {"uncertain": 0.1, "refused": 0.03}
_STATUS_TITLES = {"uncertain": "The share of uncertain results", "refused": "The share of images not assessed"}
# `novelty` is the stored name of the out-of-distribution score.
_SIGNALS = {"novelty": "Distance from the training images", "brightness": "Brightness", "contrast": "Contrast"}


def drift(predictions: Sequence[LoggedPrediction | Prediction], reference: Reference) -> dict[str, Check]:
    """Checks of image drift, class mix, and the rates of uncertain and refused predictions."""
    if len(predictions) < MIN_IMAGES:
        return {}
    checks = {
        name: _distribution_shift(
            title, values, reference.signals[name], reference.images, upward_only=name == "novelty"
        )
        for name, title in _SIGNALS.items()
        if (values := [prediction.signals[name] for prediction in predictions if name in prediction.signals])
    }
    if labels := Counter(prediction.label for prediction in predictions if prediction.label):
        checks["class_mix"] = _class_mix(labels, reference.labels)
    for status, min_change in _MIN_RISE.items():
        recent_count, reference_count = (
            sum(prediction.status == status for prediction in predictions),
            reference.statuses.get(status, 0),
        )
        p = stats.fisher_exact(
            [[recent_count, len(predictions) - recent_count], [reference_count, reference.images - reference_count]],
            "greater",
        ).pvalue
        recent_rate, reference_rate = recent_count / len(predictions), reference_count / reference.images
        checks[status] = _check(
            _STATUS_TITLES[status],
            "rose" if recent_rate > reference_rate else "fell",
            f"{reference_rate:.1%}",
            f"{recent_rate:.1%}",
            recent_rate - reference_rate,
            p,
            min_change,
        )
    return checks


def _distribution_shift(
    title: str, values: list[float], quantiles: list[float], count: int, *, upward_only: bool
) -> Check:
    """The Kolmogorov–Smirnov test. The change is the largest gap between the two cumulative distributions."""
    ordered = np.sort(values)
    below, up_to = (np.searchsorted(ordered, quantiles, side) / len(ordered) for side in ("left", "right"))
    reference_below, reference_up_to = QUANTILE_LEVELS[np.searchsorted(quantiles, quantiles)], QUANTILE_LEVELS
    change = max((reference_up_to - up_to).max(), 0 if upward_only else (below - reference_below).max())
    p = (1 if upward_only else 2) * np.exp(-2 * change**2 * count * len(values) / (count + len(values)))
    before, after = np.median(quantiles), np.median(values)
    verb = "rose" if after > before else "fell"
    return _check(title, verb, f"median {before:.2f}", f"median {after:.2f}", change, min(p, 1), _MIN_SHIFT)


def _class_mix(recent_counts: Mapping[str, int], reference_counts: Mapping[str, int]) -> Check:
    """The chi-squared test. The change is the fraction of predictions that would have to change class."""
    names = sorted(recent_counts.keys() | reference_counts.keys())
    table = np.array([[counts.get(name, 0) for name in names] for counts in (reference_counts, recent_counts)])
    proportions = table / table.sum(1, keepdims=True)
    reference, recent = (
        ", ".join(f"{name} {s:.0%}" for name, s in zip(names, row, strict=True)) for row in proportions
    )
    change = np.abs(proportions[0] - proportions[1]).sum() / 2
    return _check(
        "The mix of results",
        "changed",
        reference,
        recent,
        change,
        stats.chi2_contingency(table).pvalue,
        _MIN_MIX_CHANGE,
    )


def _check(title: str, verb: str, reference: str, recent: str, change: float, p: float, min_change: float) -> Check:
    return Check(
        title=title,
        reference=reference,
        recent=recent,
        change=change,
        p=p,
        alert=p < _SIGNIFICANCE_LEVEL and change >= min_change,
        summary=f"{title} {verb} from {reference} to {recent}.",
    )
