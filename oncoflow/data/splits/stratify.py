"""Stratified group assignment: divides whole groups among parts, so that each part gets its share of every class.

A group is the images that share a patient or are near-duplicates. A part is a split or a fold. Classes are counted
overall and within each source.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from oncoflow.artifacts.table import Row
from oncoflow.data.dedup.groups import by_group


def stratify(
    rows: Sequence[Row], shares: Sequence[float], seed: int, fixed: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Assign each group to a part, given as an index into `shares`. Groups in `fixed` keep their parts."""
    groups = by_group(rows)

    def strata_of(row: Row) -> tuple[tuple[str, ...], ...]:
        return (row.label,), (row.label, row.source)

    strata = sorted({stratum for group in groups.values() for row in group for stratum in strata_of(row)})
    counts = {
        name: np.bincount([strata.index(stratum) for row in group for stratum in strata_of(row)], minlength=len(strata))
        for name, group in groups.items()
    }
    target_counts = np.outer(shares, np.sum(list(counts.values()), axis=0))
    part_counts = np.zeros_like(target_counts)
    parts = {name: part for name, part in (fixed or {}).items() if name in groups}
    for name, part in parts.items():
        part_counts[part] += counts[name]
    names = list(groups)
    unassigned = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    unassigned = sorted((name for name in unassigned if name not in parts), key=lambda name: -len(groups[name]))
    for remaining, name in zip(range(len(unassigned), 0, -1), unassigned, strict=True):
        # The largest groups go first. Each goes to the part that is least full of its classes, counting half the group.
        fullness = ((part_counts + counts[name] / 2) / target_counts) @ counts[name]
        empty = ~part_counts.any(axis=1)
        if remaining <= empty.sum():
            fullness[~empty] = np.inf
        parts[name] = int(fullness.argmin())
        part_counts[parts[name]] += counts[name]
    return parts
