"""Fits calibration and thresholds to predictions on rows that the model did not learn from."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from oncoflow.bundle.answers import judge, probabilities
from oncoflow.bundle.manifest import Calibration, Manifest, Thresholds
from oncoflow.bundle.reference import Reference, effective_errors
from oncoflow.data.table import Row
from oncoflow.study.schema import Answers


def log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """The mean negative log-probability of the true class."""
    return float(-log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean())


def fit_calibration(logits: np.ndarray, labels: np.ndarray, *, bias: bool = True) -> Calibration:
    """A temperature, and a bias for each class that undoes oversampling or follows a site's case mix.

    A unit normal prior on each keeps them finite when rows are few, separable or lack a class.
    """
    logits = logits.astype(np.float64)

    def cost(values: np.ndarray) -> float:
        return log_loss(logits / np.exp(values[0]) + values[1:], labels) + float(values @ values) / (2 * len(labels))

    bounds = [(None, None), *[(None, None) if bias else (0, 0)] * logits.shape[1]]
    best = minimize(cost, np.zeros(len(bounds)), method="L-BFGS-B", bounds=bounds).x
    return Calibration(temperature=float(np.exp(best[0])), bias=best[1:].tolist())


def calibrated(logits: np.ndarray, labels: np.ndarray, *, bias: bool = True) -> np.ndarray:
    """Logits after a calibration to their own labels, so that models of unlike scales can be compared."""
    fitted = fit_calibration(logits, labels, bias=bias)
    return logits / fitted.temperature + fitted.bias


def fit_thresholds(
    logits: np.ndarray,
    labels: np.ndarray,
    calibration: Calibration,
    cancer: list[int],
    settings: Answers,
    novelty: float,
) -> Thresholds:
    """Set the cancer probability below which another label may be `ok`.

    It is a conformal quantile: a new cancer falls below the k-th lowest of n with a chance of
    k / (n + 1). With too few cancers for the target, it is the lowest seen.
    """
    scores = np.sort(probabilities(logits, calibration)[np.isin(labels, cancer)][:, cancer].sum(axis=1))
    rank = max(1, math.floor((len(scores) + 1) * (1 - settings.sensitivity) + 1e-9))
    return Thresholds(
        sensitivity=settings.sensitivity,
        cancer_probability=float(scores[rank - 1]) if len(scores) else 0.0,
        cancers=len(scores),
        confidence=settings.min_confidence,
        novelty=novelty,
    )


def reference_of(
    manifest: Manifest, logits: np.ndarray, signals: Sequence[Mapping[str, float]], rows: Sequence[Row]
) -> Reference:
    """What a model makes of rows that it did not learn from, given their logits and signals."""
    chances = probabilities(logits, manifest.calibration)
    statuses = [judge(own, found["novelty"], "", manifest)[0] for own, found in zip(chances, signals, strict=True)]
    calls, labels = chances.argmax(axis=1), np.array([manifest.classes.index(row.label) for row in rows])
    reference = Reference.of(statuses, [manifest.classes[at] for at in calls], signals)
    reference.errors = effective_errors(labels, calls, np.array([row.group for row in rows]), len(manifest.classes))
    return reference
