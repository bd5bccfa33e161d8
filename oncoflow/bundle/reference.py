"""The reference distribution for drift monitoring: a summary of a model's predictions on held-out images.

A prediction's status is `ok`, `uncertain`, or `refused` for an image that the model cannot assess.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from oncoflow.artifacts.evaluation import CancerCounts

QUANTILE_LEVELS = np.linspace(0, 1, 51)


class Reference(BaseModel):
    """Counts of statuses and of predicted labels (refused images have none), and each signal's quantiles.

    The signals are `brightness`, `contrast` and `novelty`, which is the out-of-distribution score. `errors` is the
    confusion matrix from `effective_confusion_matrix`.
    """

    images: int = 0
    statuses: dict[str, int] = {}
    labels: dict[str, int] = {}
    signals: dict[str, list[float]] = {}
    errors: list[list[float]] = []
    cancer_counts: CancerCounts | None = None

    @classmethod
    def of(cls, statuses: Sequence[str], labels: Sequence[str], signals: Sequence[Mapping[str, float]]) -> "Reference":
        """The summary of each image's status, most probable class and signals."""
        return cls(
            images=len(statuses),
            statuses=Counter(statuses),
            labels=Counter(label for label, status in zip(labels, statuses, strict=True) if status != "refused"),
            signals={
                name: np.quantile([s[name] for s in signals], QUANTILE_LEVELS).round(4).tolist() for name in signals[0]
            },
        )

    def track_record(self, is_cancer: np.ndarray, where: str) -> str:
        """A few sentences for a clinician on the cancers that the model missed here, and on its false alarms."""
        if counts := self.cancer_counts:
            return (
                f"Of {counts.cancers:,} images of cancer {where}, this model missed {counts.missed:,}, "
                f"and for {counts.ruled_out:,} of those it said that cancer was unlikely. It raised a false alarm on "
                f"{counts.false_alarms:,} of {counts.others:,} other images. At another hospital it may "
                "miss more."
            )
        if not self.errors:
            return "How often this model misses a cancer is stated on its model card."
        rows = np.array(self.errors)[is_cancer]
        return (
            f"This model took {rows[:, ~is_cancer].sum() / (rows.sum() or 1):.0%} of the images of cancer {where} for "
            "something else. At another hospital it may miss more."
        )


def effective_confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, groups: np.ndarray, classes: int
) -> list[list[float]]:
    """A confusion matrix whose rows count independent observations: a patient's images tend to fail together.

    Each row is scaled by the design effect of its recall, to between its number of groups and its number of images.
    """
    confusion = np.zeros((classes, classes))
    for label in np.unique(labels):
        in_class = labels == label
        correct, group = predicted[in_class] == label, np.unique(groups[in_class], return_inverse=True)[1]
        count, patients = len(correct), group.max() + 1
        variance = (
            np.square(np.bincount(group, correct - correct.mean())).sum() / count**2 * patients / max(patients - 1, 1)
        )
        effective_count = np.clip(correct.var() / variance, patients, count) if variance > 1e-12 else patients
        confusion[label] = np.bincount(predicted[in_class], minlength=classes) * effective_count / count
    return confusion.round(3).tolist()
