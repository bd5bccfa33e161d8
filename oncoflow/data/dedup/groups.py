"""Groups: the images that must always stay in the same split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from oncoflow.artifacts.table import Row

DuplicateLink = tuple[str, str]

# If two splits turn out to share a group, the first in this order keeps it, since a model was trained on it.
SPLITS = ("train", "validation", "test")


def group_keys(row: Row) -> list[str]:
    """The keys that link a row to its group, besides near-duplicates: its pixel digest, patients, exam and original.

    `original` identifies the image that this one is a copy of, if its file name says so.
    """
    return [row.pixel_digest, *row.patients, *filter(None, [row.exam, row.original])]


def form_groups(
    rows: Sequence[Row], links: Sequence[DuplicateLink], earlier_splits: Mapping[str, str]
) -> dict[str, str]:
    """Set each usable row's group, and return the split of each group that already has one.

    `earlier_splits` gives the splits of images and patients from past runs. A new image that would link two splits is
    excluded, and so is a held-out image that proves to be linked to the training split.
    """
    neighbours = defaultdict(list)
    for first, second in links:
        neighbours[first].append(second)
        neighbours[second].append(first)
    joined = DisjointSet()
    root_splits: dict[str, str] = {}

    def split_of(node: str) -> str | None:
        return root_splits.get(joined[node]) if node in joined else earlier_splits.get(node)

    def priority(row: Row) -> tuple[bool, int, str]:
        ranks = [SPLITS.index(earlier_splits[node]) for node in group_keys(row) if node in earlier_splits]
        return row.pixel_digest not in earlier_splits, min(ranks, default=len(SPLITS)), row.pixel_digest

    for row in sorted((row for row in rows if row.usable), key=priority):
        earlier_split = earlier_splits.get(row.pixel_digest)
        nodes = group_keys(row) + [other for other in neighbours[row.pixel_digest] if other in joined]
        linked_splits = {split for split in map(split_of, nodes) if split}
        if len(linked_splits) > 1:
            names = " and ".join(split for split in SPLITS if split in linked_splits)
            verb = "has turned out to tie" if earlier_split else "would tie"
            row.exclude(f"Through its patient or a near-duplicate, it {verb} the {names} splits together.")
            continue
        for node in nodes:
            joined.add(node)
            joined.merge(row.pixel_digest, node)
        if linked_splits:
            root_splits[joined[row.pixel_digest]] = linked_splits.pop()

    members = defaultdict(list)
    for row in rows:
        if row.usable:
            members[joined[row.pixel_digest]].append(row)
    group_splits = {}
    for root, group in members.items():
        patients = [patient for row in group for patient in row.patients]
        name = min(patients) if patients else f"group-{min(row.pixel_digest for row in group)[:12]}"
        for row in group:
            row.group = name
        if root in root_splits:
            group_splits[name] = root_splits[root]
    return group_splits


def by_group(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The usable rows of each group, in an order that depends on pixels alone."""
    groups = defaultdict(list)
    for row in sorted((row for row in rows if row.usable), key=lambda row: row.pixel_digest):
        groups[row.group].append(row)
    return dict(groups)
