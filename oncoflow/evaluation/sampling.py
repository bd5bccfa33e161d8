"""Samples the held-out images on which a costly measure is taken."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from oncoflow.artifacts.table import Row


def sample_paths(rows: Sequence[Row], size: int | str, seed: int) -> set[str]:
    """The paths of `all` rows, or of a seeded sample that takes from each class in turn."""
    if isinstance(size, str):
        return {row.path for row in rows}
    ordered = sorted(rows, key=lambda row: row.pixel_digest)
    shuffled = [ordered[index] for index in np.random.default_rng(seed).permutation(len(rows))]
    return {row.path for row in alternate_classes(shuffled, sorted({row.label for row in rows}))[:size]}


def alternate_classes(rows: Sequence[Row], classes: Sequence[str]) -> list[Row]:
    """The rows, taken from each class in turn."""
    by_class = [[row for row in rows if row.label == label] for label in classes]
    return [row for turn in zip_longest(*by_class) for row in turn if row]
