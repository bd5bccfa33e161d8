"""The data audit: the duplicates, label conflicts, leakage and shortcuts that could distort a dataset's metrics."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oncoflow.artifacts.table import Row
from oncoflow.data.checks.shortcuts import Shortcut, find_shortcuts
from oncoflow.data.dedup.cache import StoredFingerprints
from oncoflow.data.dedup.groups import DuplicateLink, by_group
from oncoflow.study.schema import Study

_PUBLISHED_SPLITS = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation",
                     "test": "test"}  # fmt: skip


@dataclass(frozen=True)
class DataAudit:
    """Findings about the usable rows. Sets of rows are given as indices into the table.

    A group is the images that share a patient or are near-duplicates. `random_split_leak` is the expected share of
    test images that would have a member of their group outside the test set, if single images were split at random.
    """

    groups: int
    patients: int
    without_patient: int
    duplicates: list[list[int]]
    conflicts: list[list[int]]
    mixed_groups: int
    random_split_leak: float
    published_split_leak: tuple[int, int] | None
    shortcuts: list[Shortcut]

    @property
    def flagged(self) -> list[Shortcut]:
        """The strong clues, except columns that the study does not name, which may describe the lesion itself."""
        return [shortcut for shortcut in self.shortcuts if shortcut.strong and shortcut.kind != "other column"]


def audit(
    rows: Sequence[Row], links: Sequence[DuplicateLink], fingerprints: StoredFingerprints, study: Study
) -> DataAudit:
    """Audit a grouped table. `links` are the pairs of near-duplicates, and `fingerprints` holds the thumbnails."""
    usable = [row for row in rows if row.usable]
    groups = by_group(rows)
    duplicates, test_share, reader = _duplicate_sets(rows, links), study.split.test, study.evaluation.reader
    return DataAudit(
        groups=len(groups),
        patients=sum(any(row.patients for row in group) for group in groups.values()),
        without_patient=sum(not row.patients for row in usable),
        duplicates=duplicates,
        conflicts=[indices for indices in duplicates if len({rows[index].label for index in indices}) > 1],
        mixed_groups=sum(len({row.label for row in group}) > 1 for group in groups.values()),
        # A test image is free of leakage only if the rest of its group is drawn for the test set too.
        random_split_leak=float(np.mean([1 - test_share ** (len(groups[row.group]) - 1) for row in usable])),
        published_split_leak=_published_split_leak(usable),
        # A radiologist's grade is meant to predict the label.
        shortcuts=find_shortcuts(rows, fingerprints, [reader.column] if reader else []),
    )


def _duplicate_sets(rows: Sequence[Row], links: Sequence[DuplicateLink]) -> list[list[int]]:
    """The sets of rows that are identical, near-duplicates, or named as copies of one `original` image."""
    joined = DisjointSet(
        node for row in rows if row.usable for node in (row.pixel_digest, row.original or row.pixel_digest)
    )
    for first, second in [*links, *((row.pixel_digest, row.original) for row in rows if row.usable)]:
        if first in joined and second in joined:
            joined.merge(first, second)
    sets = defaultdict(list)
    for index, row in enumerate(rows):
        if row.usable:
            sets[joined[row.pixel_digest]].append(index)
    return sorted((indices for indices in sets.values() if len(indices) > 1), key=len, reverse=True)


def _published_split_leak(rows: Sequence[Row]) -> tuple[int, int] | None:
    """The number of held-out images that share a group with a training image, and the number of all held-out images.

    The splits are the dataset's own train, validation and test folders. Without those, the result is None.
    """
    splits = [
        next(
            (_PUBLISHED_SPLITS[part] for part in PurePosixPath(row.path.lower()).parts if part in _PUBLISHED_SPLITS), ""
        )
        for row in rows
    ]
    train_groups = {row.group for row, split in zip(rows, splits, strict=True) if split == "train"}
    held_out = Counter(
        row.group in train_groups for row, split in zip(rows, splits, strict=True) if split not in ("", "train")
    )
    return (held_out[True], held_out.total()) if train_groups and held_out else None
