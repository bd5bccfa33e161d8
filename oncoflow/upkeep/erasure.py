"""Records a request to erase a patient, which `erasing.finish_erasures` then carries out."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oncoflow.artifacts.names import TRAINING_IMAGES
from oncoflow.artifacts.table import Row
from oncoflow.audit.cohort import cohort_of
from oncoflow.data.erasures import Erasure, ErasureLog
from oncoflow.data.stored_images import stored_pixels
from oncoflow.errors import OncoflowError
from oncoflow.registry import Registry
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms, canonical_id, is_serial_number
from oncoflow.upkeep.patients import Person, image_names, people_with_id, stored_tables


@dataclass(frozen=True)
class Request:
    """A patient by id, by some `images`, or both. `which` chooses, from 1, among the people who share the id."""

    patient: str | None
    images: Sequence[Path]
    which: Sequence[int]
    reason: str
    by: str


def plan_erasure(store: Store, request: Request) -> tuple[Erasure, bool]:
    """The record of a request, and whether it is new. If it is not, that is the earlier record. It changes nothing."""
    log, person = ErasureLog(store), _chosen_person(store, request)
    names = image_names(store, person.rows, request.images)
    rows = [row for _, table in stored_tables(store) for row in table.rows]
    own = [row for row in rows if not names.isdisjoint((row.pixel_digest, row.stored, row.file))]
    names |= {name for row in own for name in (row.pixel_digest, row.stored, row.file)}
    stored = set(store.names("images"))
    if not (own or person.cases or names & stored):
        for earlier in reversed(log.erasures):
            if not {log.hash_of(name) for name in names | person.ids}.isdisjoint(earlier.hashes):
                return earlier, False
        raise OncoflowError(_NOT_FOUND if request.patient else "The store holds none of these images. Check --store.")
    versions = [version for name in store.names("models") for version in Registry(store, name).versions()]
    paths = {row.path.removeprefix(f"{row.source}/") for row in own}
    erased = names | person.ids | set(person.cases) | paths | _own_masks(store, rows, names, stored)
    erasure = Erasure(
        by=request.by,
        reason=request.reason,
        images=len({row.pixel_digest for row in own}) or len(names & stored),
        cases=len(person.cases),
        versions=[
            version.reference
            for version in versions
            if any(image.stored in names for image in cohort_of(store, version).images)
        ],
        hashes=sorted(map(log.hash_of, erased - {""})),
    )
    return erasure, True


_NOT_FOUND = (
    "The store holds no image or slide of a patient with this id. Check the id and --store. If the data was ingested "
    "by 0.2.0 or earlier and work/ has been deleted, run `oncoflow inspect` on it first. If it has no patient ids, "
    "give the patient's files with --image."
)


def _chosen_person(store: Store, request: Request) -> Person:
    if request.patient is None:
        return Person()
    if not (identifier := canonical_id(request.patient)):
        raise OncoflowError("That is a placeholder, and no patient's id. Give the patient's files with --image.")
    spellings = r"[\s_-]*".join(map(re.escape, identifier))
    if len(identifier) > 2 and re.search(rf"(?<![^\W_])0*{spellings}(?![^\W_])", request.reason, re.IGNORECASE):
        raise OncoflowError("The reason names the patient, and would stay on record. Cite the request's number.")
    pseudonym = Pseudonyms(store).of("patient", identifier)
    people = people_with_id(store, pseudonym, request.patient)
    choices = "".join(f"\n  {number}: {person.description}" for number, person in enumerate(people, 1))
    if (people[1:] and not request.which) or any(number > len(people) for number in request.which if people):
        raise OncoflowError(
            f"This id is used by {len(people)} record(s) that may be of different people. Choose with --which, and "
            "repeat it for each that is this patient's.",
            private=choices,
        )
    chosen = [person for number, person in enumerate(people, 1) if number in request.which or not request.which]
    others, rows = [person for person in people if person not in chosen], [row for one in chosen for row in one.rows]
    # An id keeps the patient's later images out of runs, unless it would also keep out someone else's.
    ids = {name for person in chosen for name in person.ids} - {name for person in others for name in person.ids}
    is_unique = not (others or is_serial_number(identifier) or any(row.serial_id for row in rows))
    ids |= {f"request for {pseudonym}", *([pseudonym] if is_unique else [])}  # The first recognises a repeat.
    return Person(rows, [case for person in chosen for case in person.cases], ids)


def _own_masks(store: Store, rows: Sequence[Row], names: set[str], stored: set[str]) -> set[str]:
    """The masks that belong to the named images alone. A blank one shows nothing, and others may share it."""
    images = [(row.stored, row.masks) for row in rows]
    for name in store.names("evaluations"):  # One of 0.2.0 or earlier may have no table.
        text = store.read_from(f"evaluations/{name}", TRAINING_IMAGES).decode()
        lines = csv.DictReader(io.StringIO(text, newline=""))
        images += [(line.get("stored", line["sha256"]), line["masks"].split()) for line in lines]
    own, others = ({mask for name, masks in images if (name in names) == is_own for mask in masks} for is_own in (1, 0))
    return {mask for mask in (own - others) & stored if stored_pixels(store, mask).any()}
