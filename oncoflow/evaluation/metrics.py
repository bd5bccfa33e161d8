"""Classification figures, with intervals from resampling whole groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from oncoflow.artifacts.evaluation import Interval, Metrics, MetricSet
from oncoflow.evaluation.intervals import Support, estimate

CALIBRATION_BINS = 10
HEADLINE_METRICS = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc")


def metric_title(figure: str) -> str:
    """A figure's name in words."""
    return "AUC" if figure == "auc" else figure.replace("_", " ")


@dataclass(frozen=True)
class LabelledPredictions:
    """The truth and the answer for each image. Refused and uncertain ones count by their most probable class."""

    classes: Sequence[str]
    cancer: Sequence[str]
    labels: np.ndarray
    probabilities: np.ndarray
    statuses: np.ndarray
    groups: np.ndarray
    calls: np.ndarray | None = None

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each image's most probable class, unless `calls` says otherwise."""
        return self.probabilities.argmax(axis=1) if self.calls is None else self.calls

    def only(self, chosen: np.ndarray) -> "LabelledPredictions":
        """The outcomes of some of the images."""
        arrays: dict[str, Any] = {
            n: getattr(self, n)[chosen] for n in ("labels", "probabilities", "statuses", "groups")
        }
        return replace(self, **arrays, calls=None if self.calls is None else self.calls[chosen])

    def in_order(self, classes: Sequence[str]) -> "LabelledPredictions":
        """The same outcomes, with the same classes in another order."""
        places = [self.classes.index(name) for name in classes]
        return replace(
            self, classes=classes, labels=np.argsort(places)[self.labels], probabilities=self.probabilities[:, places]
        )

    def binarised(self) -> "LabelledPredictions":
        """The same answers in two classes. A call of cancer stays one whose most probable class is a cancer."""
        positive = self.cancer_classes.astype(int)
        chances = self.probabilities @ np.eye(2)[positive]
        classes, calls = ("other", "cancer"), positive[self.predicted]
        return LabelledPredictions(
            classes, classes[1:], positive[self.labels], chances, self.statuses, self.groups, calls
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
        """Every figure, with each image counted `weights` times. A figure that is undefined is NaN."""
        weights = np.ones(len(self.labels)) if weights is None else weights
        table = self.confusion(weights)
        hits, truths, calls, total = table.diagonal(), table.sum(1), table.sum(0), table.sum()
        positive, predicted_positive = self.cancer_classes[self.labels], self.cancer_classes[self.predicted]
        ok, right = self.statuses == "ok", self.predicted == self.labels
        chance_of_truth = self.probabilities[np.arange(len(self.labels)), self.labels]

        def mean(values: np.ndarray, among: np.ndarray | bool = True) -> float:
            return (values * weights * among).sum() / (weights * among).sum()

        with np.errstate(invalid="ignore", divide="ignore"):
            by_class = {
                "precision": hits / calls,
                "recall": hits / truths,
                "f1": 2 * hits / (truths + calls),
                "specificity": (total - truths - calls + hits) / (total - truths),
                "auc": [_auc(ranks, self.labels == at, weights) for at, ranks in enumerate(self._ranks[:-1])],
            }
            figures = {
                "accuracy": hits.sum() / total,
                "balanced_accuracy": (hits / truths)[truths > 0].sum() / (truths > 0).sum(),
                "sensitivity": mean(predicted_positive, positive),
                "specificity": mean(~predicted_positive, ~positive),
                "auc": _auc(self._ranks[-1], positive, weights),
                "kappa": kappa(table),
                "index_mae": mean(np.abs(self.predicted - self.labels)),
                "index_mse": (squared := mean(np.square(self.predicted - self.labels))),
                "index_rmse": np.sqrt(squared),
                "calibration_error": np.abs(self.calibration_gaps(weights)).sum(),
                "brier": mean(np.square(self.probabilities).sum(axis=1) - 2 * chance_of_truth + 1),
                "log_loss": mean(-np.log(chance_of_truth.clip(1e-15))),
                "ok": mean(ok),
                "uncertain": mean(self.statuses == "uncertain"),
                "refused": mean(self.statuses == "refused"),
                "accuracy_when_ok": mean(right, ok),
                "cancers_missed_as_ok": mean(ok & ~predicted_positive, positive),
            }
        for name, values in by_class.items():
            figures |= {f"{name}/{label}": value for label, value in zip(self.classes, values, strict=True)}
        return {name: float(value) for name, value in figures.items()}

    def calibration_gaps(self, weights: np.ndarray) -> np.ndarray:
        """For each band of confidence, its accuracy less its confidence, times its share of the images."""
        confidence = self.probabilities.max(axis=1)
        bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        return np.bincount(bins, weights * ((self.predicted == self.labels) - confidence)) / weights.sum()

    @cached_property
    def supports(self) -> dict[str, Support]:
        """What each bounded figure averages over. One that weighs several classes rests on the smallest."""
        everything, positive = np.ones(len(self.labels), bool), self.cancer_classes[self.labels]
        present, last = np.unique(self.labels), len(self.classes) - 1
        smallest = min((self.labels == at for at in present), key=np.sum)
        found = {name: Support(everything) for name in ("accuracy", "ok", "uncertain", "refused")} | {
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
        for at, label in enumerate(self.classes):
            truth, called = self.labels == at, self.predicted == at
            images = {"precision": called, "recall": truth, "f1": truth | called, "specificity": ~truth}
            images["auc"] = min(truth, ~truth, key=np.sum)
            found |= {f"{name}/{label}": Support(chosen) for name, chosen in images.items()}
        return found

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        """Dense ranks of each class's probability and, last, of the probability of any cancer."""
        scores = [*self.probabilities.T, self.probabilities[:, self.cancer_classes].sum(axis=1)]
        return [np.unique(score, return_inverse=True)[1] for score in scores]


def kappa(table: np.ndarray) -> float:
    """Cohen's kappa of a confusion matrix; NaN if chance alone would agree every time."""
    total, chance = table.sum(), table.sum(0) @ table.sum(1)
    return float((total * table.trace() - chance) / (total**2 - chance)) if total**2 > chance else np.nan


def _auc(ranks: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    positives, negatives = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
    return (positives * (negatives.cumsum() - negatives / 2)).sum() / (positives.sum() * negatives.sum())


def _estimates(outcomes: LabelledPredictions) -> dict[str, dict[str, Any]]:
    """Every figure with its interval.

    Resampling only adds noise to the calibration error, so its draws lie above it. It cannot differ from the true
    error by more than its gaps differ from the true gaps, and that distance is what is resampled.
    """
    gaps = outcomes.calibration_gaps(np.ones(len(outcomes.labels)))

    def figures(weights: np.ndarray) -> dict[str, float]:
        return outcomes.metrics(weights) | {"distance": np.abs(outcomes.calibration_gaps(weights) - gaps).sum()}

    found = estimate(figures, outcomes.groups, outcomes.supports | {"distance": outcomes.supports["accuracy"]})
    error, reach = found["calibration_error"]["value"], found.pop("distance")["interval"][1]
    found["calibration_error"]["interval"] = [max(0.0, error - reach), min(1.0, error + reach)]
    found["index_rmse"]["interval"] = np.sqrt(found["index_mse"]["interval"]).tolist()
    return found


def summarise(outcomes: LabelledPredictions) -> Metrics:
    """Each metric, None if undefined, and its 95% interval."""
    values: dict[str, Any] = {"per_class": {label: {} for label in outcomes.classes}}
    intervals: dict[str, Any] = {"per_class": {label: {} for label in outcomes.classes}}
    for key, found in _estimates(outcomes).items():
        name, _, label = key.partition("/")
        (values["per_class"][label] if label else values)[name] = found["value"]
        (intervals["per_class"][label] if label else intervals)[name] = found["interval"]
    return Metrics(
        **values,
        images=len(outcomes.labels),
        groups=len(np.unique(outcomes.groups)),
        classes=list(outcomes.classes),
        cancer=list(outcomes.cancer),
        confusion=outcomes.confusion().tolist(),
        intervals=MetricSet[Interval | None](**intervals),
    )
