"""Classification metrics, with intervals from resampling whole groups (a patient's images and near-duplicates)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from oncoflow.artifacts.evaluation import Interval, Metrics, MetricSet
from oncoflow.evaluation.intervals import Support, estimate

CALIBRATION_BINS = 10
HEADLINE_METRICS = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc")
RELIABILITY_METRICS = ("calibration_error", "brier", "ok", "refused", "cancers_missed_as_ok")


def metric_title(metric: str) -> str:
    """A metric's name as shown to users."""
    return "AUC" if metric == "auc" else metric.replace("_", " ")


@dataclass(frozen=True)
class LabelledPredictions:
    """Each image's true label and prediction.

    A status is `ok`, `uncertain`, or `refused` for an unsuitable image. All count by their most probable class.
    `cancer` names the classes that are cancers.
    """

    classes: Sequence[str]
    cancer: Sequence[str]
    labels: np.ndarray
    probabilities: np.ndarray
    statuses: np.ndarray
    groups: np.ndarray
    predicted_labels: np.ndarray | None = None

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each image's most probable class, unless `predicted_labels` overrides it."""
        return self.probabilities.argmax(axis=1) if self.predicted_labels is None else self.predicted_labels

    def subset(self, mask: np.ndarray) -> "LabelledPredictions":
        """The predictions for a subset of the images."""
        arrays: dict[str, Any] = {n: getattr(self, n)[mask] for n in ("labels", "probabilities", "statuses", "groups")}
        return replace(
            self, **arrays, predicted_labels=None if self.predicted_labels is None else self.predicted_labels[mask]
        )

    def in_order(self, classes: Sequence[str]) -> "LabelledPredictions":
        """The same predictions, with the classes in another order."""
        indices = [self.classes.index(name) for name in classes]
        return replace(
            self, classes=classes, labels=np.argsort(indices)[self.labels], probabilities=self.probabilities[:, indices]
        )

    def binarised(self) -> "LabelledPredictions":
        """The same predictions as cancer or other. The label is cancer if the most probable original class is one."""
        positive = self.cancer_classes.astype(int)
        probabilities = self.probabilities @ np.eye(2)[positive]
        classes, predicted_labels = ("other", "cancer"), positive[self.predicted]
        return LabelledPredictions(
            classes, classes[1:], positive[self.labels], probabilities, self.statuses, self.groups, predicted_labels
        )

    @cached_property
    def cancer_classes(self) -> np.ndarray:
        """Whether each class is a cancer."""
        return np.isin(self.classes, self.cancer)

    def confusion(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Counts by true class (rows) and predicted class (columns)."""
        count = len(self.classes)
        return np.bincount(self.labels * count + self.predicted, weights, count**2).reshape(count, count)

    def metrics(self, weights: np.ndarray | None = None) -> dict[str, float]:
        """Every metric, with each image counted `weights` times. A metric that is undefined is NaN."""
        weights = np.ones(len(self.labels)) if weights is None else weights
        confusion = self.confusion(weights)
        true_positives, true_counts, predicted_counts, total = (
            confusion.diagonal(),
            confusion.sum(1),
            confusion.sum(0),
            confusion.sum(),
        )
        positive, predicted_positive = self.cancer_classes[self.labels], self.cancer_classes[self.predicted]
        ok, correct = self.statuses == "ok", self.predicted == self.labels
        true_class_probability = self.probabilities[np.arange(len(self.labels)), self.labels]

        def mean(values: np.ndarray, among: np.ndarray | bool = True) -> float:
            return (values * weights * among).sum() / (weights * among).sum()

        with np.errstate(invalid="ignore", divide="ignore"):
            by_class = {
                "precision": true_positives / predicted_counts,
                "recall": true_positives / true_counts,
                "f1": 2 * true_positives / (true_counts + predicted_counts),
                "specificity": (total - true_counts - predicted_counts + true_positives) / (total - true_counts),
                "auc": [_auc(ranks, self.labels == index, weights) for index, ranks in enumerate(self._ranks[:-1])],
            }
            metrics = {
                "accuracy": true_positives.sum() / total,
                "balanced_accuracy": (true_positives / true_counts)[true_counts > 0].sum() / (true_counts > 0).sum(),
                "sensitivity": mean(predicted_positive, positive),
                "specificity": mean(~predicted_positive, ~positive),
                "auc": _auc(self._ranks[-1], positive, weights),
                "kappa": kappa(confusion),
                # These treat the class index as a number.
                "index_mae": mean(np.abs(self.predicted - self.labels)),
                "index_mse": (squared := mean(np.square(self.predicted - self.labels))),
                "index_rmse": np.sqrt(squared),
                "calibration_error": np.abs(self.calibration_gaps(weights)).sum(),
                "brier": mean(np.square(self.probabilities).sum(axis=1) - 2 * true_class_probability + 1),
                "log_loss": mean(-np.log(true_class_probability.clip(1e-15))),
                "ok": mean(ok),
                "uncertain": mean(self.statuses == "uncertain"),
                "refused": mean(self.statuses == "refused"),
                "accuracy_when_ok": mean(correct, ok),
                "cancers_missed_as_ok": mean(ok & ~predicted_positive, positive),
            }
        for name, values in by_class.items():
            metrics |= {f"{name}/{label}": value for label, value in zip(self.classes, values, strict=True)}
        return {name: float(value) for name, value in metrics.items()}

    def calibration_gaps(self, weights: np.ndarray) -> np.ndarray:
        """For each confidence bin, its accuracy minus its confidence, times its share of the images."""
        confidence = self.probabilities.max(axis=1)
        bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        return np.bincount(bins, weights * ((self.predicted == self.labels) - confidence)) / weights.sum()

    @cached_property
    def supports(self) -> dict[str, Support]:
        """The images that each bounded metric averages over. A metric over several classes uses the smallest class."""
        everything, positive = np.ones(len(self.labels), bool), self.cancer_classes[self.labels]
        present, last = np.unique(self.labels), len(self.classes) - 1
        smallest = min((self.labels == index for index in present), key=np.sum)
        supports = {name: Support(everything) for name in ("accuracy", "ok", "uncertain", "refused")} | {
            "balanced_accuracy": Support(smallest, share=1 / len(present)),
            "sensitivity": Support(positive),
            "specificity": Support(~positive),
            "auc": Support(min(positive, ~positive, key=np.sum)),
            "kappa": Support(smallest),
            "index_mae": Support(everything, high=last),
            "index_mse": Support(everything, high=last**2),
            "brier": Support(everything, high=2),
            "accuracy_when_ok": Support(self.statuses == "ok"),
            "cancers_missed_as_ok": Support(positive),
        }
        for index, label in enumerate(self.classes):
            actual, predicted = self.labels == index, self.predicted == index
            images = {"precision": predicted, "recall": actual, "f1": actual | predicted, "specificity": ~actual}
            images["auc"] = min(actual, ~actual, key=np.sum)
            supports |= {f"{name}/{label}": Support(mask) for name, mask in images.items()}
        return supports

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        """Dense ranks of each class's probability and, last, of the probability of any cancer."""
        scores = [*self.probabilities.T, self.probabilities[:, self.cancer_classes].sum(axis=1)]
        return [np.unique(score, return_inverse=True)[1] for score in scores]


def kappa(confusion: np.ndarray) -> float:
    """Cohen's kappa of a confusion matrix; NaN if chance alone would agree every time."""
    total, chance_agreement = confusion.sum(), confusion.sum(0) @ confusion.sum(1)
    return (
        float((total * confusion.trace() - chance_agreement) / (total**2 - chance_agreement))
        if total**2 > chance_agreement
        else np.nan
    )


def _auc(ranks: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    positives, negatives = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
    return (positives * (negatives.cumsum() - negatives / 2)).sum() / (positives.sum() * negatives.sum())


def _estimates(predictions: LabelledPredictions) -> dict[str, dict[str, Any]]:
    """Every metric with its interval.

    Resampling biases the calibration error upwards. The measured error cannot differ from the true one by more than
    the distance between the measured and the true per-bin gaps, so that distance is resampled instead.
    """
    gaps = predictions.calibration_gaps(np.ones(len(predictions.labels)))

    def weighted_metrics(weights: np.ndarray) -> dict[str, float]:
        return predictions.metrics(weights) | {"distance": np.abs(predictions.calibration_gaps(weights) - gaps).sum()}

    estimates = estimate(
        weighted_metrics, predictions.groups, predictions.supports | {"distance": predictions.supports["accuracy"]}
    )
    error, margin = estimates["calibration_error"]["value"], estimates.pop("distance")["interval"][1]
    estimates["calibration_error"]["interval"] = [max(0.0, error - margin), min(1.0, error + margin)]
    estimates["index_rmse"]["interval"] = np.sqrt(estimates["index_mse"]["interval"]).tolist()
    return estimates


def summarise(predictions: LabelledPredictions) -> Metrics:
    """Each metric, None if undefined, and its 95% interval."""
    values: dict[str, Any] = {"per_class": {label: {} for label in predictions.classes}}
    intervals: dict[str, Any] = {"per_class": {label: {} for label in predictions.classes}}
    for key, estimated in _estimates(predictions).items():
        name, _, label = key.partition("/")
        (values["per_class"][label] if label else values)[name] = estimated["value"]
        (intervals["per_class"][label] if label else intervals)[name] = estimated["interval"]
    return Metrics(
        **values,
        images=len(predictions.labels),
        groups=len(np.unique(predictions.groups)),
        classes=list(predictions.classes),
        cancer=list(predictions.cancer),
        confusion=predictions.confusion().tolist(),
        intervals=MetricSet[Interval | None](**intervals),
    )
