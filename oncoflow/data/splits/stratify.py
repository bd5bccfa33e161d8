"""Shares whole groups out so that every part gets its share of every class."""

from collections.abc import Mapping, Sequence

import numpy as np

from oncoflow.artifacts.table import Row
from oncoflow.data.dedup.groups import by_group


def stratify(
    rows: Sequence[Row], shares: Sequence[float], seed: int, fixed: Mapping[str, int] | None = None
) -> dict[str, int]:
    """The part, as an index into `shares`, of each group. Groups in `fixed` keep theirs."""
    groups = by_group(rows)
    classes = sorted({row.label for group in groups.values() for row in group})
    counts = {
        name: np.bincount([classes.index(row.label) for row in group], minlength=len(classes))
        for name, group in groups.items()
    }
    wanted = np.outer(shares, np.sum(list(counts.values()), axis=0))
    held = np.zeros_like(wanted)
    parts = {name: part for name, part in (fixed or {}).items() if name in groups}
    for name, part in parts.items():
        held[part] += counts[name]
    names = list(groups)
    free = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    free = sorted((name for name in free if name not in parts), key=lambda name: -len(groups[name]))
    for left, name in zip(range(len(free), 0, -1), free, strict=True):
        # Largest first, each to the part that is least full of its classes once it is half in.
        fullness = ((held + counts[name] / 2) / wanted) @ counts[name]
        empty = ~held.any(axis=1)
        if left <= empty.sum():
            fullness[~empty] = np.inf
        parts[name] = int(fullness.argmin())
        held[parts[name]] += counts[name]
    return parts
