"""Fills the artifacts that the Kubeflow UI draws itself. They are metadata, which takes no NaN and no infinity."""

from pathlib import Path

import numpy as np
from kfp import dsl

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.evaluation.metrics import HEADLINE_METRICS
from oncoflow.evaluation.results import read_predictions

_SCALARS = (
    *HEADLINE_METRICS,
    "kappa",
    "calibration_error",
    "ok",
    "refused",
    "cancers_missed_as_ok",
    "images",
    "groups",
)
_ROC_POINTS = 200


def show_metrics(evaluation: Path, metrics: dsl.Metrics, confusion: dsl.ClassificationMetrics) -> None:
    """The scalars, with the headlines' intervals, and the confusion matrix."""
    found = read_evaluation(evaluation)
    for name in _SCALARS:
        if found[name] is not None:
            metrics.log_metric(name, found[name])
            for end, value in zip(
                ("low", "high"), found.intervals[name] if name in HEADLINE_METRICS else (), strict=False
            ):
                metrics.log_metric(f"{name}_{end}", value)
    confusion.log_confusion_matrix(found.classes, found.confusion)


def show_roc(evaluation: Path, classes: list[str], roc: dsl.ClassificationMetrics) -> None:
    """The ROC curve of some classes against the rest, if the held-out images hold both."""
    outcomes, _ = read_predictions(evaluation)
    chosen = np.isin(outcomes.classes, classes)
    scores, positive = outcomes.probabilities[:, chosen].sum(axis=1), chosen[outcomes.labels]
    roc.metadata.update(positive=", ".join(classes), display_name=f"{' or '.join(classes)} against the rest")
    if positive.any() and not positive.all():
        levels = np.quantile(scores, np.linspace(0, 1, _ROC_POINTS), method="nearest")
        thresholds = np.unique([*levels, max(1, scores.max()) + 1e-6])[::-1]
        alarms, recalls = ((scores[side] >= thresholds[:, None]).mean(axis=1) for side in (~positive, positive))
        roc.log_roc_curve(alarms.tolist(), recalls.tolist(), thresholds.tolist())
