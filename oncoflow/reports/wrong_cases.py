"""The images that a model got wrong, for its evaluation report."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oncoflow.artifacts.table import Row, Table
from oncoflow.data.stored_images import stored_pixels
from oncoflow.evaluation.metrics import LabelledPredictions
from oncoflow.evaluation.scoring import ScoredImage
from oncoflow.images.preprocess import prepare
from oncoflow.images.thumbnails import thumbnail
from oncoflow.store import Store

_PICTURE_SIDE = 280


@dataclass(frozen=True)
class WrongCase:
    """The picture shows only what the model saw, since the rest of a screenshot may name the patient."""

    row: Row
    predicted: str
    status: str
    picture: str
    is_public: bool


@dataclass(frozen=True)
class WrongCases:
    """How many errors of one kind there are, and the most confident of them."""

    total: int
    shown: list[WrongCase]


def wrong_cases(
    scored: Sequence[ScoredImage], predictions: LabelledPredictions, table: Table, store: Store
) -> dict[str, WrongCases]:
    """The errors by kind, the most serious kind first."""
    is_cancer, says_cancer = (predictions.cancer_classes[one] for one in (predictions.labels, predictions.predicted))
    kinds = {
        "Missed cancers": (is_cancer & ~says_cancer, 30),
        "False alarms": (~is_cancer & says_cancer, 12),
        "Other wrong labels": ((is_cancer == says_cancer) & (predictions.labels != predictions.predicted), 6),
    }

    def case(index: int) -> WrongCase:
        image, row = scored[index], scored[index].row
        shown = prepare(stored_pixels(store, row.stored), image.manifest.preprocess, row.regions).cropped
        predicted = predictions.classes[predictions.predicted[index]]
        return WrongCase(row, predicted, image.status, thumbnail(shown, _PICTURE_SIDE), table.is_public(row))

    order = np.lexsort((-predictions.probabilities.max(1), predictions.statuses != "ok"))
    return {
        title: WrongCases(int(is_wrong.sum()), [case(index) for index in order[is_wrong[order]][:limit]])
        for title, (is_wrong, limit) in kinds.items()
    }
