"""Measures how well clues other than disease predict the label: size, borders, marks, colour, site, columns."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import balanced_accuracy_score

from oncoflow.artifacts.table import UNNAMED_SOURCE, Row
from oncoflow.data.dedup.cache import StoredFingerprints
from oncoflow.data.dedup.fingerprint import thumbnail_of
from oncoflow.data.sheets.numbers import parse_number
from oncoflow.data.splits.stratify import stratify
from oncoflow.study.base import label_key

Kind = Literal["size", "borders", "marks", "colour", "source", "site", "column", "other column"]
"""A `column` is one that the study names, and an `other column` is any other in the sheet that has few values."""

_FOLDS = 5
_MAX_IMAGES_PER_CLASS = 2000
_MAX_CATEGORIES = 50
_EXAMPLES = 4
_STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class Shortcut:
    """The out-of-fold balanced accuracy that one clue reaches alone.

    It is for all classes or, if that is further above chance, for the class `singled_out` against the rest. `examples`
    are the indices of rows that the clue gives away.
    """

    clue: str
    kind: Kind
    balanced_accuracy: float
    chance: float
    singled_out: str
    examples: list[int]

    @property
    def gain(self) -> float:
        """The fraction of the way from chance to perfect."""
        return (self.balanced_accuracy - self.chance) / (1 - self.chance)

    @property
    def strong(self) -> bool:
        """Whether the balanced accuracy is over a quarter of the way from chance to perfect."""
        return self.gain > 0.25


@dataclass(frozen=True)
class _Clue:
    name: str
    kind: Kind
    indices: list[int]
    values: np.ndarray


def find_shortcuts(
    rows: Sequence[Row], fingerprints: StoredFingerprints, ignored_columns: Collection[str] = ()
) -> list[Shortcut]:
    """Score each clue that varies, on all but the test rows. `fingerprints` holds each row's thumbnail.

    Folds keep each group, the images that share a patient or are near-duplicates, together.
    """
    used = _sample({index: row for index, row in enumerate(rows) if row.usable and row.split != "test"})
    count = min(_FOLDS, len({row.group for row in used.values()}))
    folds = stratify(list(used.values()), [1 / count] * count, seed=0)
    clues = [*_image_clues(used, fingerprints), *_column_clues(used, ignored_columns)]
    best: dict[str, Shortcut] = {}
    for clue in clues:
        if shortcut := _score(clue, rows, folds):
            best[clue.name] = max(best.get(clue.name, shortcut), shortcut, key=lambda score: score.gain)
    return list(best.values())


def _sample(rows: Mapping[int, Row]) -> dict[int, Row]:
    """At most `_MAX_IMAGES_PER_CLASS` rows of each class, chosen by their pixel digests."""
    by_class = defaultdict(list)
    for index in sorted(rows, key=lambda index: rows[index].pixel_digest):
        by_class[rows[index].label].append(index)
    chosen = sorted(index for indices in by_class.values() for index in indices[:_MAX_IMAGES_PER_CLASS])
    return {index: rows[index] for index in chosen}


def _image_clues(rows: Mapping[int, Row], fingerprints: StoredFingerprints) -> Iterator[_Clue]:
    values: dict[Kind, np.ndarray] = {
        "size": np.array([(row.width, row.height, row.width / row.height) for row in rows.values()]),
        "borders": np.array([_borders(thumbnail_of(fingerprints[index])) for index in rows]),
        "marks": np.array([[row.marks.strokes] for row in rows.values()]),
        "colour": np.array([(row.colour, row.marks.coloured_share) for row in rows.values()]),
        "source": _one_hot([row.origin for row in rows.values()]),
        "site": _one_hot([row.site_name or row.site for row in rows.values()]),
    }
    yield from (_Clue(kind, kind, list(rows), features) for kind, features in values.items())
    # Marks are burnt-in calipers and text. Sharp tissue adds noise to the count of their thin strokes, which would
    # hide coloured marks if both were scored together.
    yield _Clue("marks", "marks", list(rows), np.array([[row.marks.coloured_spots] for row in rows.values()]))


def _column_clues(rows: Mapping[int, Row], ignored: Collection[str]) -> Iterator[_Clue]:
    """Each column of each source, on the rows that have it."""
    columns: dict[tuple[str, str, Kind], dict[int, str]] = defaultdict(dict)
    for index, row in rows.items():
        for heading in row.extra.keys() - ignored:
            columns[row.source, heading, "column"][index] = row.extra[heading]
        for heading, code in row.categories.items():
            columns[row.source, heading, "other column"][index] = f"value {code}"
    for (source, heading, kind), cells in sorted(columns.items()):
        name = f"the column {heading[:40]}" + ("" if source == UNNAMED_SOURCE else f" of {source}")
        yield _Clue(name, kind, list(cells), _column_values(list(cells.values())))


def _column_values(cells: list[str]) -> np.ndarray:
    """A column as one number if most of its cells are numbers, or else as categories."""
    numbers = np.array([parse_number(cell) for cell in cells])
    if (is_number := np.abs(numbers) < 1e30).mean() < 0.5:
        return _one_hot(cells)
    return np.where(is_number, numbers, numbers[is_number].min() - 1)[:, None]


def _score(clue: _Clue, table_rows: Sequence[Row], fold_of_group: Mapping[str, int]) -> Shortcut | None:
    rows, values = [table_rows[index] for index in clue.indices], clue.values
    classes, labels = np.unique([row.label for row in rows], return_inverse=True)
    groups, folds = np.array([row.group for row in rows]), np.array([fold_of_group[row.group] for row in rows])
    if len(classes) < 2 or len(set(folds)) < 2 or (values == values[0]).all():
        return None
    probabilities = np.zeros((len(rows), len(classes)))
    for fold in np.unique(folds):
        trees = ExtraTreesClassifier(
            10 if "column" in clue.kind else 40, min_samples_leaf=3, class_weight="balanced", random_state=0
        ).fit(values[folds != fold], labels[folds != fold])
        probabilities[np.ix_(folds == fold, trees.classes_)] = trees.predict_proba(values[folds == fold])
    by_confidence = np.argsort(-probabilities[np.arange(len(rows)), labels], kind="stable")
    examples = [
        clue.indices[i]
        for label in range(len(classes))
        for i in by_confidence[labels[by_confidence] == label][:_EXAMPLES]
    ]
    accuracy = balanced_accuracy_score(labels, probabilities.argmax(1))
    scores = [Shortcut(clue.name, clue.kind, accuracy, 1 / len(classes), "", examples)]
    # Calipers tell lesions from normal tissue, but not one lesion from another, which an average over classes hides.
    for label, name in enumerate(classes if len(classes) > 2 else ()):
        accuracy = balanced_accuracy_score(labels == label, probabilities[:, label] > 1 / len(classes))
        # At chance, the mean of two recalls has a variance of (1/m + 1/n) / 16, for m and n groups.
        standard_error = np.sqrt(sum(1 / len(set(groups[side])) for side in (labels == label, labels != label))) / 4
        if accuracy > 0.5 + _STANDARD_ERRORS * standard_error:
            scores.append(Shortcut(clue.name, clue.kind, accuracy, 0.5, str(name), examples))
    return max(scores, key=lambda score: score.gain)


def _borders(grey: np.ndarray) -> list[float]:
    strips = (grey[:4], grey[-4:], grey[:, :4], grey[:, -4:])
    return [float(statistic(strip)) for strip in strips for statistic in (np.mean, np.std)]


def _one_hot(cells: list[str]) -> np.ndarray:
    keys = {cell: label_key(cell) for cell in set(cells)}
    values = [keys[cell] for cell in cells]
    return np.array(values)[:, None] == np.array([value for value, _ in Counter(values).most_common(_MAX_CATEGORIES)])
