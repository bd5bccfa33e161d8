"""Ranks training images by how likely their labels are to be wrong."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from oncoflow.artifacts.table import Row
from oncoflow.data.dedup.groups import DuplicateLink

_PRIOR_ERROR = 0.05
"""The share of labels that is assumed to be wrong."""


@dataclass(frozen=True)
class Suspect:
    """An image, the probability that its label is wrong, and the class that it most probably has.

    `probability` is what a model that never saw the image gives its label. `copies` are its near-duplicates with
    another label.
    """

    row: Row
    error: float
    suggestion: str
    probability: float | None
    copies: list[Row]


def rank_labels(
    rows: Sequence[Row], logits: Mapping[str, np.ndarray], links: Sequence[DuplicateLink], classes: Sequence[str]
) -> list[Suspect]:
    """The rows, the most doubtful first. `logits` holds calibrated out-of-fold logits by path, where there are any.

    Near-duplicates show the same tissue, so they share one true class. Their predictions are averaged, and each
    of their labels is a noisy reading of that class.
    """
    by_digest, neighbours = defaultdict(list), defaultdict(set)
    for row in rows:
        by_digest[row.pixel_digest].append(row)
    for first, second in links:
        neighbours[first].add(second)
        neighbours[second].add(first)
    noise = np.log(np.where(np.eye(len(classes), dtype=bool), 1 - _PRIOR_ERROR, _PRIOR_ERROR / (len(classes) - 1)))
    suspects = []
    for row in rows:
        same = [one for name in {row.pixel_digest, *neighbours[row.pixel_digest]} for one in by_digest.get(name, ())]
        predicted = [log_softmax(logits[one.path]) for one in same if one.path in logits]
        copies = sorted((one for one in same if one.label != row.label), key=lambda one: one.path)
        if not (predicted or copies):
            continue
        evidence = sum(noise[classes.index(one.label)] for one in same) + (np.mean(predicted, 0) if predicted else 0)
        posterior, label = np.exp(log_softmax(evidence)), classes.index(row.label)
        others = np.where(np.arange(len(classes)) == label, 0, posterior)
        own = float(np.exp(log_softmax(logits[row.path])[label])) if row.path in logits else None
        suspects.append(Suspect(row, float(others.sum()), classes[int(others.argmax())], own, copies))
    return sorted(suspects, key=lambda suspect: (-suspect.error, suspect.row.path))
