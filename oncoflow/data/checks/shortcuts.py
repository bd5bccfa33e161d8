"""Measures how well features unrelated to disease predict the label: size, borders, colour, source and site."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import recall_score

from oncoflow.artifacts.table import Row
from oncoflow.data.dedup.fingerprint import thumbnail_of
from oncoflow.data.splits.stratify import stratify

_FOLDS = 5
_MAX_CATEGORIES = 50


class Shortcut(BaseModel):
    """The out-of-fold balanced accuracy that one feature reaches alone. `clue` is the feature's name."""

    clue: str
    balanced_accuracy: float
    chance: float

    @property
    def strong(self) -> bool:
        """Whether the balanced accuracy is over a quarter of the way from chance to perfect."""
        return self.balanced_accuracy - self.chance > (1 - self.chance) / 4


def find_shortcuts(rows: Sequence[Row], fingerprints: np.ndarray) -> list[Shortcut]:
    """Score each feature that varies, on all but the test rows. `fingerprints` holds each row's thumbnail."""
    indices = [index for index, row in enumerate(rows) if row.usable and row.split != "test"]
    rows = [rows[index] for index in indices]
    features = {
        "size": np.array([(row.width, row.height, row.width / row.height) for row in rows]),
        "borders": np.array([_borders(thumbnail_of(fingerprints[index])) for index in indices]),
        "colour": np.array([[row.colour] for row in rows]),
        "source": _one_hot([row.origin for row in rows]),
        "site": _one_hot([row.site.casefold() for row in rows]),
    }
    labels = np.array([row.label for row in rows])
    classes = np.unique(labels)
    count = min(_FOLDS, len({row.group for row in rows}))
    parts = stratify(rows, [1 / count] * count, seed=0)
    folds = np.array([parts[row.group] for row in rows])
    shortcuts = []
    for feature, values in features.items():
        if (values != values[0]).any():
            predicted = labels.copy()
            for fold in range(count):
                trees = ExtraTreesClassifier(40, min_samples_leaf=3, class_weight="balanced", random_state=0)
                trees.fit(values[folds != fold], labels[folds != fold])
                predicted[folds == fold] = trees.predict(values[folds == fold])
            score = recall_score(labels, predicted, labels=classes, average="macro")
            shortcuts.append(Shortcut(clue=feature, balanced_accuracy=score, chance=1 / len(classes)))
    return shortcuts


def _borders(grey: np.ndarray) -> list[float]:
    strips = (grey[:4], grey[-4:], grey[:, :4], grey[:, -4:])
    return [float(statistic(strip)) for strip in strips for statistic in (np.mean, np.std)]


def _one_hot(values: list[str]) -> np.ndarray:
    common = [value for value, _ in Counter(values).most_common(_MAX_CATEGORIES)]
    return np.array(values)[:, None] == np.array(common)
