"""Tests of recent answers against a bundle's reference."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from oncoflow.audit.predictions import LoggedPrediction
from oncoflow.bundle.prediction import Prediction
from oncoflow.bundle.reference import LEVELS, Reference
from oncoflow.monitoring.result import Check

MIN_IMAGES = 30

# Six checks share a 1% chance of a false alert. In a large window, the least changes that matter decide.
_LEVEL = 0.01 / 6
_LEAST_SHIFT, _LEAST_MIX = 0.2, 0.15
_LEAST_RISE = {"uncertain": 0.1, "refused": 0.03}
_SIGNALS = {"novelty": "Unlikeness to the training images", "brightness": "Brightness", "contrast": "Contrast"}


def drift(answers: Sequence[LoggedPrediction | Prediction], reference: Reference) -> dict[str, Check]:
    """Image drift, class mix, and the uncertain and refused shares."""
    if len(answers) < MIN_IMAGES:
        return {}
    checks = {
        name: _shift(title, values, reference.signals[name], reference.images, upward_only=name == "novelty")
        for name, title in _SIGNALS.items()
        if (values := [answer.signals[name] for answer in answers if name in answer.signals])
    }
    if labels := Counter(answer.label for answer in answers if answer.label):
        checks["class_mix"] = _mix(labels, reference.labels)
    for status, least in _LEAST_RISE.items():
        now, then = sum(answer.status == status for answer in answers), reference.statuses.get(status, 0)
        p = stats.fisher_exact([[now, len(answers) - now], [then, reference.images - then]], "greater").pvalue
        recent, usual = now / len(answers), then / reference.images
        checks[status] = _check(f"Share {status}", f"{usual:.1%}", f"{recent:.1%}", recent - usual, p, least)
    return checks


def _shift(title: str, values: list[float], quantiles: list[float], count: int, *, upward_only: bool) -> Check:
    """Kolmogorov and Smirnov's test. The change is the largest gap between the two cumulative shares."""
    ordered = np.sort(values)
    below, up_to = (np.searchsorted(ordered, quantiles, side) / len(ordered) for side in ("left", "right"))
    usually_below, usually_up_to = LEVELS[np.searchsorted(quantiles, quantiles)], LEVELS
    change = max((usually_up_to - up_to).max(), 0 if upward_only else (below - usually_below).max())
    p = (1 if upward_only else 2) * np.exp(-2 * change**2 * count * len(values) / (count + len(values)))
    medians = (f"median {value:.3f}" for value in (np.median(quantiles), np.median(values)))
    return _check(title, next(medians), next(medians), change, min(p, 1), _LEAST_SHIFT)


def _mix(now: Mapping[str, int], then: Mapping[str, int]) -> Check:
    """The chi-squared test. The change is the share of answers that would have to change class."""
    names = sorted(now.keys() | then.keys())
    table = np.array([[counts.get(name, 0) for name in names] for counts in (then, now)])
    shares = table / table.sum(1, keepdims=True)
    usual, recent = (", ".join(f"{name} {s:.0%}" for name, s in zip(names, row, strict=True)) for row in shares)
    change = np.abs(shares[0] - shares[1]).sum() / 2
    return _check("Class mix", usual, recent, change, stats.chi2_contingency(table).pvalue, _LEAST_MIX)


def _check(title: str, reference: str, recent: str, change: float, p: float, least: float) -> Check:
    return Check(
        title=title, reference=reference, recent=recent, change=change, p=p, alert=p < _LEVEL and change >= least
    )
