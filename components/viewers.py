"""Fills the artifacts that the Kubeflow UI draws itself. They are metadata, which takes no NaN and no infinity."""

import json
from pathlib import Path

import numpy as np
from kfp import dsl

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.evaluation.metrics import HEADLINE_METRICS
from oncoflow.evaluation.results import read_predictions

# `ok` and `refused` are the fractions of predictions with that status. A group is a patient with any near-duplicates.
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
    """Log the scalar metrics, the headline metrics' confidence intervals, and the confusion matrix."""
    result = read_evaluation(evaluation)
    for name in _SCALARS:
        if result[name] is not None:
            metrics.log_metric(name, result[name])
            for bound, value in zip(
                ("low", "high"), result.intervals[name] if name in HEADLINE_METRICS else (), strict=False
            ):
                metrics.log_metric(f"{name}_{bound}", value)
    confusion.log_confusion_matrix(result.classes, result.confusion)
    _write_files(metrics, confusion)


def show_roc(evaluation: Path, classes: list[str], roc: dsl.ClassificationMetrics) -> None:
    """The ROC curve of some classes against the rest, if the held-out images hold both."""
    predictions, _ = read_predictions(evaluation)
    is_positive_class = np.isin(predictions.classes, classes)
    scores, positive = (
        predictions.probabilities[:, is_positive_class].sum(axis=1),
        is_positive_class[predictions.labels],
    )
    roc.metadata.update(positive=", ".join(classes), display_name=f"{' or '.join(classes)} against the rest")
    if positive.any() and not positive.all():
        levels = np.quantile(scores, np.linspace(0, 1, _ROC_POINTS), method="nearest")
        thresholds = np.unique([*levels, max(1, scores.max()) + 1e-6])[::-1]
        fpr, tpr = ((scores[mask] >= thresholds[:, None]).mean(axis=1) for mask in (~positive, positive))
        roc.log_roc_curve(fpr.tolist(), tpr.tolist(), thresholds.tolist())
    _write_files(roc)


def _write_files(*artifacts: dsl.Artifact) -> None:
    """KFP's local runner reuses a step only if each of its artifacts has a file."""
    for artifact in artifacts:
        Path(artifact.path).write_text(json.dumps(artifact.metadata), encoding="utf-8")
