"""The images and patients that a model learnt from, and which of some new images they overlap with."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from oncoflow.artifacts.cohort import COHORT, Cohort, CohortImage
from oncoflow.artifacts.names import TRAINING_IMAGES
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.dedup.cache import load_fingerprints
from oncoflow.data.dedup.groups import group_keys
from oncoflow.data.dedup.similarity import find_near_duplicates
from oncoflow.registry import Registry, Version
from oncoflow.store import Store
from oncoflow.study.base import normalise_text

TRAINING_HASHES = "seen.txt"
"""In a bundle of 0.2.0 or earlier, the start of each picture's digest and each patient's pseudonym."""

_IMAGE = "The model has learnt from this image or from a near-duplicate."
_PATIENT = "The model has learnt from this patient. If the id means someone else here, set data.namespace."
_GROUP = "The model has learnt from another image of its group."


@dataclass
class Overlap:
    """Why each usable row that is not new to a model is not, by path, and what could not be checked."""

    reasons: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)


def extended_cohort(cohort: Cohort, table: Table, rows: Sequence[Row]) -> Cohort:
    """A cohort with some rows of a table added."""
    fields = {"stored", "split", "number", "spelling", "site"}
    added = [
        CohortImage(**row.model_dump(include=fields), ties=group_keys(row), namespace=table.namespace_of(row))
        for row in rows
    ]
    return cohort.model_copy(update={"members": cohort.members + added, "ingested": [table.key, *cohort.ingested]})


def find_cohort(store: Store, name: str, digest: str) -> Cohort:
    """The cohort of a bundle, as this store recorded it."""
    version = next((found for found in Registry(store, name).versions() if found.digest == digest), None)
    if version is None:
        return Cohort(gap="This store does not know which images the model learnt from. Give the store that made it.")
    return cohort_of(store, version)


def cohort_of(store: Store, version: Version) -> Cohort:
    """The cohort of a registered version. That of one from 0.2.0 or earlier is put together from its other records."""
    if recorded := store.read_from(version.evaluation, COHORT):
        return Cohort.model_validate_json(recorded)
    cohort = find_cohort(store, version.name, version.parent) if version.parent else Cohort()
    rows = csv.DictReader(store.read_from(version.evaluation, TRAINING_IMAGES).decode().splitlines(keepends=True))
    cohort.members += [CohortImage(stored=row["sha256"], split=row["split"]) for row in rows]
    cohort.ties = store.read_from(f"bundles/{version.digest}", TRAINING_HASHES).decode().split()
    return cohort


def cohorts_of_split(store: Store, study_name: str, ledger: str) -> list[Cohort]:
    """The cohort of each of a study's versions that was trained on the split with this ledger key."""
    return [
        cohort_of(store, version) for version in Registry(store, study_name).versions() if version.test_set == ledger
    ]


def find_overlap(cohort: Cohort, table: Table, fingerprints: np.ndarray, store: Store, split: str = "") -> Overlap:
    """Compare a grouped table with a cohort. Given a `split`, only its images are searched for near-duplicates."""
    overlap, usable = Overlap(doubts=[cohort.gap] if cohort.gap else []), [row for row in table.rows if row.usable]
    by_stored = {member.stored: member for member in cohort.members}
    known = load_fingerprints(store, by_stored.keys(), cohort.ingested)
    if lost := len(by_stored) - len(known):
        overlap.doubts.append(f"The store has lost {lost:,} of the images that the model learnt from.")
    names = list(known)
    searched = [at for at, row in enumerate(table.rows) if row.usable and split in ("", row.split)]
    searched = [at for at in searched if table.rows[at].stored not in by_stored]
    copies = [(row, by_stored[row.stored]) for row in usable if row.stored in by_stored] + [
        (table.rows[searched[copy.first]], by_stored[names[copy.second]])
        for copy in find_near_duplicates([fingerprints[at] for at in searched], list(known.values()))
    ]
    overlap.reasons = {row.path: _IMAGE for row, _ in copies}
    # One image under both spellings of a number shows that the two lists count the same patients.
    is_same_numbering = any(row.number and row.number == member.number for row, member in copies)
    by_tie, older, respelt = defaultdict(list), set(cohort.ties), set()
    for member in cohort.members:
        for tie in {*member.ties, member.number} - {""}:
            by_tie[tie].append(member)
    for row in usable:
        if row.pixel_digest[:16] in older:
            overlap.reasons[row.path] = _IMAGE
        shared = [member for tie in {*group_keys(row), row.number} for member in by_tie.get(tie, [])]
        verdicts = {is_same_numbering or _is_same_patient(row, table.namespace_of(row), member) for member in shared}
        if True in verdicts or not older.isdisjoint(group_keys(row)):
            overlap.reasons.setdefault(row.path, _PATIENT)
        elif None in verdicts:
            respelt.add(row.number)
    if respelt:
        overlap.doubts.append(
            f"{len(respelt):,} patient id(s) differ only in leading zeros from ids that the model learnt from. If "
            "they mean other people, say so with --set data.namespace=HOSPITAL."
        )
    groups = {row.group for row in usable if row.path in overlap.reasons}
    overlap.reasons = {row.path: overlap.reasons.get(row.path, _GROUP) for row in usable if row.group in groups}
    return overlap


def _is_same_patient(row: Row, namespace: str, member: CohortImage) -> bool | None:
    """Whether two images that share an id are one person's. None if that cannot be told."""
    if not (row.number and row.number == member.number):
        return True
    if namespace != member.namespace:
        return False
    if row.site and member.site:
        return normalise_text(row.site) == normalise_text(member.site)
    return row.spelling == member.spelling or None
