"""The images and patients that a model learnt from, and which of some new images they overlap with."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import BaseModel

from oncoflow.data.duplicates import find_copies
from oncoflow.data.fingerprints import load_fingerprints
from oncoflow.data.groups import ties
from oncoflow.data.table import Record, Row, Table
from oncoflow.registry import Registry, Version
from oncoflow.reports.tables import LEARNT
from oncoflow.store import Store
from oncoflow.study.base import plain

COHORT = "cohort.json"
SEEN = "seen.txt"
"""In a bundle of 0.2.0 or earlier, the start of each picture's digest and each patient's pseudonym."""

_IMAGE = "The model has learnt from this image or from a near-duplicate."
_PATIENT = "The model has learnt from this patient. If the id means someone else here, set data.namespace."
_GROUP = "The model has learnt from another image of its group."


class Member(BaseModel):
    """One image of a cohort. The fields are those of its row."""

    stored: str
    split: str
    ties: list[str] = []
    number: str = ""
    spelling: str = ""
    site: str = ""
    namespace: str = ""


class Cohort(Record):
    """What a model was fitted, tuned or calibrated on. `gap` says why the list may be incomplete."""

    format: int = 1
    members: list[Member] = []
    ties: list[str] = []
    ingested: list[str] = []
    gap: str = ""

    def with_rows(self, table: Table, rows: Sequence[Row]) -> Self:
        """This cohort and some rows of a table."""
        fields = {"stored", "split", "number", "spelling", "site"}
        added = [Member(**row.model_dump(include=fields), ties=ties(row), namespace=table.namespace) for row in rows]
        return self.model_copy(update={"members": self.members + added, "ingested": [table.key, *self.ingested]})


@dataclass
class Overlap:
    """Why each usable row that is not new to a model is not, by path, and what could not be checked."""

    reasons: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)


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
    rows = csv.DictReader(store.read_from(version.evaluation, LEARNT).decode().splitlines(keepends=True))
    cohort.members += [Member(stored=row["sha256"], split=row["split"]) for row in rows]
    cohort.ties = store.read_from(f"bundles/{version.digest}", SEEN).decode().split()
    return cohort


def find_overlap(cohort: Cohort, table: Table, sketches: np.ndarray, store: Store, split: str = "") -> Overlap:
    """Compare a grouped table with a cohort. Given a `split`, only its images are searched for near-duplicates."""
    overlap, usable = Overlap(doubts=[cohort.gap] if cohort.gap else []), [row for row in table.rows if row.usable]
    by_stored = {member.stored: member for member in cohort.members}
    fingerprints = load_fingerprints(store, by_stored.keys(), cohort.ingested)
    if lost := len(by_stored) - len(fingerprints):
        overlap.doubts.append(f"The store has lost {lost:,} of the images that the model learnt from.")
    names = list(fingerprints)
    searched = [at for at, row in enumerate(table.rows) if row.usable and split in ("", row.split)]
    searched = [at for at in searched if table.rows[at].stored not in by_stored]
    copies = [(row, by_stored[row.stored]) for row in usable if row.stored in by_stored] + [
        (table.rows[searched[copy.first]], by_stored[names[copy.second]])
        for copy in find_copies([sketches[at] for at in searched], list(fingerprints.values()))
    ]
    overlap.reasons = {row.path: _IMAGE for row, _ in copies}
    # One image under both spellings of a number shows that the two lists count the same patients.
    is_same_numbering = any(row.number and row.number == member.number for row, member in copies)
    by_tie, older, respelt = defaultdict(list), set(cohort.ties), set()
    for member in cohort.members:
        for tie in {*member.ties, member.number} - {""}:
            by_tie[tie].append(member)
    for row in usable:
        if row.picture[:16] in older:
            overlap.reasons[row.path] = _IMAGE
        shared = [member for tie in {*ties(row), row.number} for member in by_tie.get(tie, [])]
        verdicts = {is_same_numbering or _is_same_patient(row, table.namespace, member) for member in shared}
        if True in verdicts or not older.isdisjoint(ties(row)):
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


def _is_same_patient(row: Row, namespace: str, member: Member) -> bool | None:
    """Whether two images that share an id are one person's. None if that cannot be told."""
    if not (row.number and row.number == member.number):
        return True
    if namespace != member.namespace:
        return False
    if row.site and member.site:
        return plain(row.site) == plain(member.site)
    return row.spelling == member.spelling or None
