"""Groups: the images that must stay on one side of every split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oncoflow.artifacts.table import Row
from oncoflow.data.dedup.similarity import find_near_duplicates

DuplicateLink = tuple[str, str]

# Where two sides turn out to share a group, the first of these keeps it: a model has learnt from it.
SPLITS = ("train", "validation", "test")


def near_duplicate_links(rows: Sequence[Row], fingerprints: np.ndarray) -> list[DuplicateLink]:
    """Pairs of distinct pictures, by digest, that are near copies. File names and order play no part."""
    first = {row.pixel_digest: index for index, row in enumerate(rows) if row.usable}
    pictures = sorted(first)
    copies = find_near_duplicates(fingerprints[[first[picture] for picture in pictures]])
    return [(pictures[copy.first], pictures[copy.second]) for copy in copies]


def group_keys(row: Row) -> list[str]:
    """What a row shares with others of its group, besides near copies: its picture, patients, exam and original."""
    return [row.pixel_digest, *row.patients, *filter(None, [row.exam, row.original])]


def form_groups(rows: Sequence[Row], copies: Sequence[DuplicateLink], earlier: Mapping[str, str]) -> dict[str, str]:
    """Set each usable row's group, and return the side of each group that already has one.

    `earlier` gives the sides of pictures and patients from past runs. A new image that would join
    two sides is excluded, and so are held-out images that now prove to be tied to training.
    """
    neighbours = defaultdict(list)
    for first, second in copies:
        neighbours[first].append(second)
        neighbours[second].append(first)
    joined = DisjointSet()
    sides: dict[str, str] = {}

    def side_of(node: str) -> str | None:
        return sides.get(joined[node]) if node in joined else earlier.get(node)

    def seniority(row: Row) -> tuple[bool, int, str]:
        known = [SPLITS.index(earlier[node]) for node in group_keys(row) if node in earlier]
        return row.pixel_digest not in earlier, min(known, default=len(SPLITS)), row.pixel_digest

    for row in sorted((row for row in rows if row.usable), key=seniority):
        own = earlier.get(row.pixel_digest)
        nodes = group_keys(row) + [other for other in neighbours[row.pixel_digest] if other in joined]
        touched = {side for side in map(side_of, nodes) if side}
        if len(touched) > 1:
            names = " and ".join(side for side in SPLITS if side in touched)
            verb = "has turned out to tie" if own else "would tie"
            row.exclude(f"Through its patient or a near copy, it {verb} the {names} sides together.")
            continue
        for node in nodes:
            joined.add(node)
            joined.merge(row.pixel_digest, node)
        if touched:
            sides[joined[row.pixel_digest]] = touched.pop()

    members = defaultdict(list)
    for row in rows:
        if row.usable:
            members[joined[row.pixel_digest]].append(row)
    kept = {}
    for root, group in members.items():
        patients = [patient for row in group for patient in row.patients]
        name = min(patients) if patients else f"group-{min(row.pixel_digest for row in group)[:12]}"
        for row in group:
            row.group = name
        if root in sides:
            kept[name] = sides[root]
    return kept


def by_group(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The usable rows of each group, in an order that depends on pixels alone."""
    groups = defaultdict(list)
    for row in sorted((row for row in rows if row.usable), key=lambda row: row.pixel_digest):
        groups[row.group].append(row)
    return dict(groups)
