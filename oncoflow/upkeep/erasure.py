"""Records a request to erase a patient, which `erasing.finish_erasures` then carries out.

The record holds hashes of the patient's ids, paths and image names, which are digests. A table lists the images of one
ingestion, and a case is one patient's slides. A serial number is a short id that another hospital may also use.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oncoflow.artifacts.names import TRAINING_IMAGES
from oncoflow.artifacts.table import Row, Table
from oncoflow.audit.cohort import cohort_of
from oncoflow.data.erasures import Erasure, ErasureLog
from oncoflow.data.stored_images import stored_pixels
from oncoflow.errors import OncoflowError
from oncoflow.registry import Registry
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms, canonical_id, is_serial_number
from oncoflow.upkeep.patients import Person, image_digests, image_names, people_with_id, stored_tables

_NOT_FOUND = (
    "The store holds no image or slide of a patient with this id. Check the id and --store. If the data was ingested "
    "by 0.2.0 or earlier and work/ has been deleted, run `oncoflow inspect` on it first. If it has no patient ids, "
    "give the patient's files with --image."
)


@dataclass(frozen=True)
class Request:
    """A patient by id, by some `images`, or both. `which` holds the codes of some of the people who share the id."""

    patient: str | None
    images: Sequence[Path]
    which: Sequence[str]
    reason: str
    by: str


def plan_erasure(store: Store, request: Request) -> tuple[Erasure, bool]:
    """The record of a request, and whether it is new. If it is not, that is the earlier record. It changes nothing."""
    log, tables = ErasureLog(store), [table for _, table in stored_tables(store)]
    person, masks = _chosen_person(store, request, log), _masks_by_image(store, tables)
    names = image_names(store, person.rows, request.images, set().union(*masks.values()))
    own = [row for table in tables for row in table.rows if not names.isdisjoint(image_digests(row))] + person.rows
    names |= {name for row in own for name in image_digests(row)}
    stored = set(store.names("images"))
    if not (own or person.cases or names & stored):
        for earlier in reversed(log.erasures):
            if not {log.hash_of(name) for name in names | person.ids}.isdisjoint(earlier.hashes):
                return earlier, False
        raise OncoflowError(_NOT_FOUND if request.patient else "The store holds none of these images. Check --store.")
    # A blank mask shows nothing, and other images may share it.
    own_masks, other_masks = (
        {mask for name, of_image in masks.items() if (name in names) == is_own for mask in of_image}
        for is_own in (True, False)
    )
    erased = {mask for mask in (own_masks - other_masks) & stored if stored_pixels(store, mask).any()}
    erased |= names | person.ids | set(person.cases) | set(_paths(request, own, tables))
    versions = [version for name in store.names("models") for version in Registry(store, name).versions()]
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


def _mentions(text: str, patient: str | None) -> bool:
    """Whether a text holds an id, in any spelling. One or two characters would match too much."""
    identifier = canonical_id(patient or "")
    spellings = r"[\s_-]*".join(map(re.escape, identifier))
    return len(identifier) > 2 and bool(re.search(rf"(?<![^\W_])0*{spellings}(?![^\W_])", text, re.IGNORECASE))


def _chosen_person(store: Store, request: Request, log: ErasureLog) -> Person:
    if request.patient is None:
        return Person()
    if not (identifier := canonical_id(request.patient)):
        raise OncoflowError("That is a placeholder, and no patient's id. Give the patient's files with --image.")
    if _mentions(request.reason, identifier):
        raise OncoflowError("The reason names the patient, and would stay on record. Cite the request's number.")
    pseudonym, codes = Pseudonyms(store).of("patient", identifier), {code.strip().lower() for code in request.which}
    people = people_with_id(store, pseudonym, request.patient)
    requests = {code: f"request for {pseudonym} {code}" for code in codes or [""]}  # These recognise a repeat.
    unknown = [code for code in codes - {person.code for person in people} if not log.covers(requests[code])]
    if people and (unknown or (people[1:] and not codes)):
        raise OncoflowError(
            f"This id is used by {len(people)} record(s) that may be of different people. Choose with --which, and "
            "repeat it for each that is this patient's.",
            private="".join(f"\n  --which {person.code}: {person.description}" for person in people),
        )
    chosen = [person for person in people if person.code in codes or not codes]
    others, rows = [person for person in people if person not in chosen], [row for one in chosen for row in one.rows]
    # An id keeps the patient's later images out of runs, unless it would also keep out someone else's.
    ids = {name for person in chosen for name in person.ids} - {name for person in others for name in person.ids}
    is_unique = not (others or is_serial_number(identifier) or any(row.serial_id for row in rows))
    ids |= {*requests.values(), *([pseudonym] if is_unique else [])}
    return Person(rows, [case for person in chosen for case in person.cases], ids)


def _paths(request: Request, own: Sequence[Row], tables: Sequence[Table]) -> Iterator[str]:
    """The patient's paths, and the folders and the files without a patient that are named after their id."""
    for file in request.images:  # An evaluation of 0.2.0 or earlier knows a test image only by its path.
        parts = file.absolute().parts
        yield from (f"given {'/'.join(parts[start:])}" for start in range(1, len(parts)))
    yield from (f"path {row.path.removeprefix(f'{row.source}/')}" for row in own)
    if request.patient and not is_serial_number(request.patient):
        folders = {name for row in own for name in row.path.split("/")[:-1]}
        yield from (f"folder {name}" for name in folders if _mentions(name, request.patient))
        for table in tables:
            for stray in (stray.path for stray in table.left_out if _mentions(stray.path, request.patient)):
                yield f"path {stray.partition('/')[2] if table.has_named_sources else stray}"


def _masks_by_image(store: Store, tables: Sequence[Table]) -> dict[str, set[str]]:
    masks = defaultdict(set)
    for row in (row for table in tables for row in table.rows):
        masks[row.stored].update(row.masks)
    for name in store.names("evaluations"):  # One of 0.2.0 or earlier may have no table.
        text = store.read_from(f"evaluations/{name}", TRAINING_IMAGES).decode()
        for line in csv.DictReader(io.StringIO(text, newline="")):
            masks[line.get("stored", line["sha256"])].update(line["masks"].split())
    return masks
