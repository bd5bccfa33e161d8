"""The log in which a study's pictures and patients keep their splits from run to run."""

import json
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oncoflow.artifacts.cohort import Cohort
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.dedup.cache import load_fingerprints
from oncoflow.data.dedup.groups import SPLITS, DuplicateLink, group_keys
from oncoflow.data.dedup.similarity import find_near_duplicates
from oncoflow.digests import digest
from oncoflow.store import Store
from oncoflow.study.schema import Study

TrainedCohorts = Callable[[str], list[Cohort]]
"""Gives the cohorts of the versions that were trained on the split with a ledger key."""


def ledger_key(study: Study) -> str:
    """The key of a study's ledger."""
    return f"splits/{study.name}/{digest(study.split.test, study.split.validation, study.split.seed)[:12]}"


class SplitLedger:
    """A ledger as it stood when it was read.

    A split that only `inspect` has drawn is provisional: it gives way if later ids show that it divides a patient.
    """

    def __init__(self, store: Store, study: Study, trained: TrainedCohorts) -> None:
        self._store, self._key = store, ledger_key(study)
        self._entries = [json.loads(entry) for entry in store.entries(self._key)]
        # Entries of format 1 name no stored images, but the cohorts of the versions that were trained on them do.
        cohorts = trained(self._key) if any(entry["format"] == 1 for entry in self._entries) else []
        self._sides: dict[str, str] = {}
        self._firm: set[str] = set()
        self._stored: dict[str, str] = {}
        for entry in self._entries:
            self._sides |= entry["sides"]
            self._stored |= entry.get("stored", {})
            if not entry.get("provisional", not cohorts):
                self._firm |= entry["sides"].keys()
        for cohort in cohorts:
            for member in cohort.members:
                self._sides[member.stored] = member.split if member.split in SPLITS else "train"
                self._stored[member.stored] = member.stored
                self._firm.add(member.stored)

    def sides(self, table: Table, copies: Sequence[DuplicateLink], fingerprints: np.ndarray) -> dict[str, str]:
        """The splits that bind a table's pictures and patients. A near-duplicate of an earlier picture takes its."""
        sides, firm = dict(self._sides), set(self._firm)
        matches = self._earlier_copies(table.rows, fingerprints)
        for picture, earlier in sorted(matches, key=lambda pair: (pair[1] in firm, -SPLITS.index(sides[pair[1]]))):
            if earlier in firm or picture not in self._sides:
                sides[picture] = self._sides[earlier]
                firm.update([picture] if earlier in self._firm else [])
        for group in _known_groups(table.rows, copies, sides):
            if len({sides[node] for node in group if node in sides}) > 1:
                for node in group - firm:
                    sides.pop(node, None)
        return sides

    def record(self, table: Table, *, provisional: bool) -> bool:
        """Add a split table's new pictures and patients. False if another writer came first."""
        usable = [row for row in table.rows if row.usable]
        # When patients are left out in turn, each one also trains the model.
        sides = {node: row.split if row.split in SPLITS else "train" for row in usable for node in group_keys(row)}
        added = {
            node: side
            for node, side in sides.items()
            if node not in self._firm and not (provisional and self._sides.get(node) == side)
        }
        stored = {row.pixel_digest: row.stored for row in usable if row.pixel_digest in added}
        entry = {"format": 2, "provisional": provisional, "sides": added, "stored": stored, "ingested": table.key}
        return not added or self._store.append(self._key, len(self._entries), json.dumps(entry).encode())

    def _earlier_copies(self, rows: Sequence[Row], fingerprints: np.ndarray) -> list[DuplicateLink]:
        """Pairs of a new picture and an earlier one that the data no longer holds."""
        present = {name for row in rows if row.usable for name in (row.pixel_digest, row.stored)}
        new = [at for at, row in enumerate(rows) if row.usable and row.pixel_digest not in self._sides]
        gone = {name: picture for picture, name in self._stored.items() if present.isdisjoint((picture, name))}
        if not (new and gone):
            return []
        folders = [entry.get("ingested", "") for entry in reversed(self._entries)]
        earlier = load_fingerprints(self._store, gone.keys(), folders)
        names = list(earlier)
        found = find_near_duplicates([fingerprints[at] for at in new], list(earlier.values()))
        return [(rows[new[copy.first]].pixel_digest, gone[names[copy.second]]) for copy in found]


def _known_groups(rows: Sequence[Row], copies: Sequence[DuplicateLink], sides: Mapping[str, str]) -> list[set[str]]:
    """The groups that the pictures with a split form among themselves, each with its patients."""
    known = [row for row in rows if row.usable and row.pixel_digest in sides]
    joined = DisjointSet(node for row in known for node in group_keys(row))
    for first, second in [*copies, *((row.pixel_digest, node) for row in known for node in group_keys(row))]:
        if first in joined and second in joined:
            joined.merge(first, second)
    return joined.subsets()
