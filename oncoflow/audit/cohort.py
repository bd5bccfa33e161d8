"""The images and patients that a model was trained on (its cohort), and their overlap with new images.

A table has a row for each image, whose `stored` is the image's name in the store. A fingerprint is the descriptor by
which near-duplicates are found, and a namespace is the hospital that issued a patient id.
"""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from oncoflow.artifacts.cohort import COHORT, Cohort, CohortImage
from oncoflow.artifacts.names import TRAINING_HASHES, TRAINING_IMAGES
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.dedup.cache import StoredFingerprints, load_fingerprints
from oncoflow.data.dedup.groups import group_keys
from oncoflow.data.dedup.similarity import find_near_duplicates
from oncoflow.registry import Registry, Version
from oncoflow.store import Store
from oncoflow.study.base import normalise_text

_IMAGE_REASON = "The model was trained on this image or on a near-duplicate."
_PATIENT_REASON = "The model was trained on this patient. If the id means someone else here, set data.namespace."
_GROUP_REASON = "The model was trained on another image of its group."


@dataclass
class Overlap:
    """The overlap of a table with a cohort.

    `reasons` maps the path of each usable row that overlaps to the reason. `warnings` says what could not be checked.
    """

    reasons: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def extended_cohort(cohort: Cohort, table: Table, rows: Sequence[Row]) -> Cohort:
    """A cohort with some rows of a table added."""
    fields = {"stored", "split", "serial_id", "serial_id_as_written", "site", "source"}
    added = [
        CohortImage(**row.model_dump(include=fields), group_keys=_keys(row), namespace=table.namespace_of(row))
        for row in rows
    ]
    return cohort.model_copy(
        update={"images": cohort.images + added, "fingerprint_keys": [table.key, *cohort.fingerprint_keys]}
    )


def find_cohort(store: Store, name: str, digest: str) -> Cohort:
    """The cohort of a bundle, as this store recorded it."""
    version = next((registered for registered in Registry(store, name).versions() if registered.digest == digest), None)
    if version is None:
        return Cohort(
            warning="This store does not know which images the model was trained on. Give the store that made it."
        )
    return cohort_of(store, version)


def cohort_of(store: Store, version: Version) -> Cohort:
    """The cohort of a registered version. For a version from 0.2.0 or earlier, it is rebuilt from other records."""
    if recorded := store.read_from(version.evaluation, COHORT):
        return Cohort.model_validate_json(recorded)
    cohort = find_cohort(store, version.name, version.parent) if version.parent else Cohort()
    rows = csv.DictReader(store.read_from(version.evaluation, TRAINING_IMAGES).decode().splitlines(keepends=True))
    cohort.images += [CohortImage(stored=row["sha256"], split=row["split"]) for row in rows]
    cohort.training_set_hashes = store.read_from(f"bundles/{version.digest}", TRAINING_HASHES).decode().split()
    return cohort


def cohorts_of_split(store: Store, study_name: str, ledger: str) -> list[Cohort]:
    """The cohort of each of a study's versions that was trained on the persistent split stored under `ledger`."""
    return [
        cohort_of(store, version) for version in Registry(store, study_name).versions() if version.test_set == ledger
    ]


def find_overlap(
    cohort: Cohort, table: Table, fingerprints: StoredFingerprints, store: Store, split: str = ""
) -> Overlap:
    """Compare a table with a cohort. Given a `split`, only its images are searched for near-duplicates.

    If one image overlaps, so does its whole group: its patient's images and their near-duplicates. A `serial_id` is
    the pseudonym of a patient id that is a serial number, which two hospitals may give to different people.
    """
    overlap, usable = (
        Overlap(warnings=[cohort.warning] if cohort.warning else []),
        [row for row in table.rows if row.usable],
    )
    by_stored = {trained.stored: trained for trained in cohort.images}
    cohort_names, cohort_fingerprints = load_fingerprints(store, by_stored.keys(), cohort.fingerprint_keys)
    if lost_count := len(by_stored) - len(cohort_fingerprints):
        overlap.warnings.append(f"The store has lost {lost_count:,} of the images that the model was trained on.")
    searched = [index for index, row in enumerate(table.rows) if row.usable and split in ("", row.split)]
    searched = [index for index in searched if table.rows[index].stored not in by_stored]
    duplicates = [(row, by_stored[row.stored]) for row in usable if row.stored in by_stored] + [
        (table.rows[searched[pair.first]], by_stored[cohort_names[pair.second]])
        for pair in find_near_duplicates(fingerprints.subset(searched), cohort_fingerprints)
    ]
    overlap.reasons = {row.path: _IMAGE_REASON for row, _ in duplicates}
    # If a duplicate has the same patient number in both datasets, they number their patients in the same way.
    is_same_numbering = any(row.serial_id and row.serial_id == trained.serial_id for row, trained in duplicates)
    images_by_key, legacy_hashes, ambiguous_ids = defaultdict(list), set(cohort.training_set_hashes), set()
    for trained in cohort.images:
        for key in {*trained.group_keys, trained.serial_id} - {""}:
            images_by_key[key].append(trained)
    for row in usable:
        if row.pixel_digest[:16] in legacy_hashes:
            overlap.reasons[row.path] = _IMAGE_REASON
        related = [trained for key in {*_keys(row), row.serial_id} for trained in images_by_key.get(key, [])]
        related = [trained for trained in related if not _is_from_other_source(row, table, trained)]
        same_patient = {
            is_same_numbering or _is_same_patient(row, table.namespace_of(row), trained) for trained in related
        }
        if True in same_patient or not legacy_hashes.isdisjoint(_keys(row)):
            overlap.reasons.setdefault(row.path, _PATIENT_REASON)
        elif None in same_patient:
            ambiguous_ids.add(row.serial_id)
    if ambiguous_ids:
        overlap.warnings.append(
            f"{len(ambiguous_ids):,} patient id(s) differ only in leading zeros from ids that the model was trained "
            "on. If they mean other people, say so with --set data.namespace=HOSPITAL."
        )
    groups = {row.group for row in usable if row.path in overlap.reasons}
    overlap.reasons = {row.path: overlap.reasons.get(row.path, _GROUP_REASON) for row in usable if row.group in groups}
    return overlap


def _keys(row: Row) -> list[str]:
    """A row's group keys, and its patient's pseudonyms without a namespace, which match under any source name."""
    return [*group_keys(row), *row.unscoped_patients]


def _is_from_other_source(row: Row, table: Table, trained: CohortImage) -> bool:
    """Whether the table itself tells the two patients apart, as it does patient 7 of `north` and of `south`."""
    is_other = trained.source != row.source and trained.source in table.sources
    return is_other and set(group_keys(row)).isdisjoint(trained.group_keys)


def _is_same_patient(row: Row, namespace: str, trained: CohortImage) -> bool | None:
    """Whether two images that share an id belong to the same patient, or None if that cannot be determined."""
    if not (row.serial_id and row.serial_id == trained.serial_id):
        return True
    if namespace != trained.namespace:
        return False
    if row.site and trained.site:
        return normalise_text(row.site) == normalise_text(trained.site)
    return row.serial_id_as_written == trained.serial_id_as_written or None
