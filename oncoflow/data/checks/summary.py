"""What a reader should know about a set before trusting a figure from it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oncoflow.artifacts.table import Row
from oncoflow.data.checks.shortcuts import Shortcut, find_shortcuts
from oncoflow.data.dedup.groups import DuplicateLink, by_group

_PUBLISHED_SIDES = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation",
                    "test": "test"}  # fmt: skip


@dataclass(frozen=True)
class DataAudit:
    """Findings about the usable rows. Sets of rows are given as indices into the table."""

    groups: int
    patients: int
    without_patient: int
    copies: list[list[int]]
    conflicts: list[list[int]]
    mixed_groups: int
    random_leak: float
    own_split_leak: tuple[int, int] | None
    shortcuts: list[Shortcut]


def audit(
    rows: Sequence[Row], links: Sequence[DuplicateLink], fingerprints: np.ndarray, test_share: float
) -> DataAudit:
    """Audit a grouped table."""
    usable = [row for row in rows if row.usable]
    groups = by_group(rows)
    copies = _sets_of_copies(rows, links)
    return DataAudit(
        groups=len(groups),
        patients=sum(any(row.patients for row in group) for group in groups.values()),
        without_patient=sum(not row.patients for row in usable),
        copies=copies,
        conflicts=[found for found in copies if len({rows[index].label for index in found}) > 1],
        mixed_groups=sum(len({row.label for row in group}) > 1 for group in groups.values()),
        # A test image is clean only if the rest of its group was drawn for the test set too.
        random_leak=float(np.mean([1 - test_share ** (len(groups[row.group]) - 1) for row in usable])),
        own_split_leak=_own_split_leak(usable),
        shortcuts=find_shortcuts(rows, fingerprints),
    )


def _sets_of_copies(rows: Sequence[Row], links: Sequence[DuplicateLink]) -> list[list[int]]:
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
    return sorted((found for found in sets.values() if len(found) > 1), key=len, reverse=True)


def _own_split_leak(rows: Sequence[Row]) -> tuple[int, int] | None:
    """If the set comes in train and test folders: its held-out images that share a group with training, and all."""
    sides = [
        next((_PUBLISHED_SIDES[part] for part in PurePosixPath(row.path.lower()).parts if part in _PUBLISHED_SIDES), "")
        for row in rows
    ]
    trained = {row.group for row, side in zip(rows, sides, strict=True) if side == "train"}
    held_out = Counter(row.group in trained for row, side in zip(rows, sides, strict=True) if side not in ("", "train"))
    return (held_out[True], held_out.total()) if trained and held_out else None
