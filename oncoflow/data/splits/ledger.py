"""The split ledger: an append-only log that keeps a study's images and patients in the same split in every run.

An entry's `sides` field maps each group key to its split. A group key is an image's pixel digest, or a pseudonym that
images share, such as their patient's.
"""

import json
from collections.abc import Callable, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from oncoflow.artifacts.cohort import Cohort
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.dedup.cache import StoredFingerprints, load_fingerprints
from oncoflow.data.dedup.groups import SPLITS, DuplicateLink, group_keys
from oncoflow.data.dedup.similarity import find_near_duplicates
from oncoflow.digests import digest
from oncoflow.store import Store
from oncoflow.study.schema import Study

_ANY_SOURCE = "any-source:"  # The prefix of a patient's pseudonym that does not depend on the data source.

TrainedCohorts = Callable[[str], list[Cohort]]
"""Maps a ledger key to the cohort (the list of training images) of each model version trained on its split."""


def ledger_key(study: Study) -> str:
    """The key of a study's ledger."""
    return f"splits/{study.name}/{digest(study.split.test, study.split.validation, study.split.seed)[:12]}"


class SplitLedger:
    """A snapshot of a ledger, taken when it is read.

    An assignment that only `oncoflow inspect` has made is provisional: it is dropped if later ids show that it divides
    a patient between splits. All other assignments are committed.
    """

    def __init__(self, store: Store, study: Study, trained_cohorts: TrainedCohorts) -> None:
        self._store, self._key = store, ledger_key(study)
        self._entries = [json.loads(entry) for entry in store.entries(self._key)]
        # Entries of format 1 name no stored images, but the cohorts of the versions that were trained on them do.
        cohorts = trained_cohorts(self._key) if any(entry["format"] == 1 for entry in self._entries) else []
        self._splits: dict[str, str] = {}
        self._committed: set[str] = set()
        self._stored: dict[str, str] = {}
        for entry in self._entries:
            self._splits |= entry["sides"]
            self._stored |= entry.get("stored", {})
            if not entry.get("provisional", not cohorts):
                self._committed |= entry["sides"].keys()
        for cohort in cohorts:
            for image in cohort.images:
                self._splits[image.stored] = image.split if image.split in SPLITS else "train"
                self._stored[image.stored] = image.stored
                self._committed.add(image.stored)

    def assigned_splits(
        self, table: Table, links: Sequence[DuplicateLink], fingerprints: StoredFingerprints
    ) -> dict[str, str]:
        """The splits that a table's images and patients must keep.

        A near-duplicate of an earlier image inherits that image's split. `links` are the table's pairs of
        near-duplicates, and `fingerprints` the thumbnails and keypoints by which they are found.
        """
        splits, committed = dict(self._splits), set(self._committed)
        matches = self._earlier_duplicates(table.rows, fingerprints)
        for image, earlier in sorted(matches, key=lambda pair: (pair[1] in committed, -SPLITS.index(splits[pair[1]]))):
            if earlier in committed or image not in self._splits:
                splits[image] = self._splits[earlier]
                committed.update([image] if earlier in self._committed else [])
        # A patient whose source has since been named, renamed or assigned to a hospital has another pseudonym.
        placed = {patient for row in table.rows if row.pixel_digest in splits for patient in row.patients}
        for row in table.rows:
            for patient, unscoped in zip(row.patients, row.unscoped_patients or row.patients, strict=True):
                earlier_keys = [key for key in (unscoped, _ANY_SOURCE + unscoped) if key in self._committed]
                if earlier_keys and patient not in splits and patient not in placed:
                    splits[patient] = self._splits[earlier_keys[0]]
                    committed.add(patient)
        for group in _known_groups(table.rows, links, splits):
            if len({splits[node] for node in group if node in splits}) > 1:
                for node in group - committed:
                    splits.pop(node, None)
        return splits

    def record(self, table: Table, *, provisional: bool) -> bool:
        """Append the splits of a table's new images and patients. Returns False if another writer appended first."""
        usable = [row for row in table.rows if row.usable]
        # With leave-one-patient-out folds, the final model is trained on every patient.
        splits = {
            node: row.split if row.split in SPLITS else "train"
            for row in usable
            for node in (*group_keys(row), *(_ANY_SOURCE + patient for patient in row.unscoped_patients))
        }
        added = {
            node: split
            for node, split in splits.items()
            if node not in self._committed and not (provisional and self._splits.get(node) == split)
        }
        stored = {row.pixel_digest: row.stored for row in usable if row.pixel_digest in added}
        entry = {"format": 2, "provisional": provisional, "sides": added, "stored": stored, "ingested": table.key}
        return not added or self._store.append(self._key, len(self._entries), json.dumps(entry).encode())

    def _earlier_duplicates(self, rows: Sequence[Row], fingerprints: StoredFingerprints) -> list[DuplicateLink]:
        """Near-duplicate pairs of a new image and an earlier image that is absent from the data."""
        present = {name for row in rows if row.usable for name in (row.pixel_digest, row.stored)}
        new = [index for index, row in enumerate(rows) if row.usable and row.pixel_digest not in self._splits]
        absent = {name: image for image, name in self._stored.items() if present.isdisjoint((image, name))}
        if not (new and absent):
            return []
        folders = [entry.get("ingested", "") for entry in reversed(self._entries)]
        names, earlier = load_fingerprints(self._store, absent.keys(), folders)
        pairs = find_near_duplicates(fingerprints.subset(new), earlier)
        return [(rows[new[pair.first]].pixel_digest, absent[names[pair.second]]) for pair in pairs]


def _known_groups(rows: Sequence[Row], links: Sequence[DuplicateLink], splits: Mapping[str, str]) -> list[set[str]]:
    """The groups formed by only those images that already have a split, each as a set of group keys."""
    known = [row for row in rows if row.usable and row.pixel_digest in splits]
    joined = DisjointSet(node for row in known for node in group_keys(row))
    for first, second in [*links, *((row.pixel_digest, node) for row in known for node in group_keys(row))]:
        if first in joined and second in joined:
            joined.merge(first, second)
    return joined.subsets()
