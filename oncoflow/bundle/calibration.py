"""Fits calibration and thresholds to predictions on held-out images.

A group is one patient's images and their near-duplicates. `novelty` is the stored name of the out-of-distribution
score.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, stdtrit

from oncoflow.artifacts.evaluation import CancerCounts
from oncoflow.artifacts.table import Row
from oncoflow.bundle.manifest import Calibration, Manifest, Thresholds
from oncoflow.bundle.prediction import calibrated_probabilities, decide_status
from oncoflow.bundle.reference import Reference, effective_confusion_matrix
from oncoflow.study.schema import StatusSettings


def log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """The mean negative log-probability of the true class."""
    return float(-log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean())


def fit_calibration(logits: np.ndarray, labels: np.ndarray, *, bias: bool = True) -> Calibration:
    """A temperature, and a bias for each class that undoes oversampling or follows a site's case mix.

    A unit normal prior on each keeps them finite when rows are few, separable or lack a class.
    """
    logits = logits.astype(np.float64)

    def loss(parameters: np.ndarray) -> float:
        return log_loss(logits / np.exp(parameters[0]) + parameters[1:], labels) + float(parameters @ parameters) / (
            2 * len(labels)
        )

    bounds = [(None, None), *[(None, None) if bias else (0, 0)] * logits.shape[1]]
    best = minimize(loss, np.zeros(len(bounds)), method="L-BFGS-B", bounds=bounds).x
    return Calibration(temperature=float(np.exp(best[0])), bias=best[1:].tolist())


def calibrated_logits(logits: np.ndarray, labels: np.ndarray, *, bias: bool = True) -> np.ndarray:
    """Logits calibrated on their own labels, so that models with different logit scales can be compared."""
    fitted = fit_calibration(logits, labels, bias=bias)
    return logits / fitted.temperature + fitted.bias


def fit_thresholds(
    logits: np.ndarray,
    labels: np.ndarray,
    groups: Sequence[str],
    calibration: Calibration,
    cancer: list[int],
    settings: StatusSettings,
    ood_threshold: float,
) -> Thresholds:
    """Fit the rule-out threshold: the cancer probability below which a non-cancer label is not `uncertain`."""
    positive = np.isin(labels, cancer)
    scores, positive_groups = (
        calibrated_probabilities(logits[positive], calibration)[:, cancer].sum(axis=1),
        np.asarray(groups)[positive],
    )
    return Thresholds(
        sensitivity=settings.sensitivity,
        cancer_probability=rule_out_threshold(scores, positive_groups, settings.sensitivity),
        cancers=len(scores),
        cancer_groups=len(set(positive_groups)),
        confidence=settings.min_confidence,
        novelty=ood_threshold,
    )


def rule_out_threshold(scores: np.ndarray, groups: np.ndarray, sensitivity: float) -> float:
    """The score that a new patient's cancer reaches with probability `sensitivity`, given held-out cancers' scores.

    It is the hierarchical conformal quantile (Lee, Barber and Willett, 2023), in which each group weighs the same.
    Where groups are too few for that quantile, it is a normal prediction bound on the log-odds, if that is lower
    than every score. That bound allows only half the false negatives, as real log-odds have a heavier lower tail.
    """
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    count, order = len(sizes), np.argsort(scores)
    allowed_misses = (count + 1) * (1 - sensitivity) - 1 + 1e-9
    if allowed_misses >= 0:
        cumulative_weight = np.cumsum(1 / sizes[group[order]])
        return float(
            scores[order[min(int(np.searchsorted(cumulative_weight, allowed_misses, "right")), len(scores) - 1)]]
        )
    if count < 2:
        return 0.0
    log_odds, weights = logit(scores.clip(1e-12, 1 - 1e-12)), 1 / sizes[group]
    mean = np.average(log_odds, weights=weights)
    variance = np.average((log_odds - mean) ** 2, weights=weights) * (count + 1) / (count - 1)
    return float(min(scores.min(), expit(mean - stdtrit(count - 1, (1 + sensitivity) / 2) * math.sqrt(variance))))


def build_reference(
    manifest: Manifest, logits: np.ndarray, signals: Sequence[Mapping[str, float]], rows: Sequence[Row]
) -> Reference:
    """The reference distribution for drift monitoring, from held-out rows.

    `signals` holds the statistics that are monitored: each image's brightness, contrast and out-of-distribution score.
    """
    probabilities = calibrated_probabilities(logits, manifest.calibration)
    statuses = [
        decide_status(row_probabilities, row_signals["novelty"], "", manifest)[0]
        for row_probabilities, row_signals in zip(probabilities, signals, strict=True)
    ]
    predicted, labels = probabilities.argmax(axis=1), np.array([manifest.classes.index(row.label) for row in rows])
    reference = Reference.of(statuses, [manifest.classes[index] for index in predicted], signals)
    groups, is_cancer = np.array([row.group for row in rows]), manifest.is_cancer
    reference.errors = effective_confusion_matrix(labels, predicted, groups, len(manifest.classes))
    has_cancer, says_cancer, scores = is_cancer[labels], is_cancer[predicted], probabilities[:, is_cancer].sum(1)

    def is_ruled_out(index: int) -> bool:
        """The model's own threshold was set on these cancers, so each is judged by the one that other groups give."""
        others = has_cancer & (groups != groups[index])
        threshold = rule_out_threshold(scores[others], groups[others], manifest.thresholds.sensitivity)
        thresholds = manifest.thresholds.model_copy(update={"cancer_probability": threshold})
        without_group = manifest.model_copy(update={"thresholds": thresholds})
        return decide_status(probabilities[index], signals[index]["novelty"], "", without_group)[0] == "ok"

    missed = np.flatnonzero(has_cancer & ~says_cancer).tolist()
    reference.cancer_counts = CancerCounts(
        cancers=has_cancer.sum(),
        missed=len(missed),
        ruled_out=sum(map(is_ruled_out, missed)),
        others=(~has_cancer).sum(),
        false_alarms=(~has_cancer & says_cancer).sum(),
    )
    return reference
