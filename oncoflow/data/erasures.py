"""The log of erasures. It says who asked and why, and holds only keyed hashes of what was erased."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from oncoflow.artifacts.table import Row
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms

LOG = "erasures/all/records"
ERASED = "Its patient's data was erased."


class Erasure(BaseModel):
    """A request to erase a patient. `versions` are the model versions that had learnt from the patient's images.

    `cases` counts the patient's sets of whole-slide images.
    """

    format: int = 1
    kind: Literal["erasure"] = "erasure"
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    by: str
    reason: str
    images: int
    cases: int
    versions: list[str]
    hashes: list[str]


class Rewrite(BaseModel):
    """The SHA-256 that some files of a folder have once they are redacted. It is logged before they are replaced."""

    kind: Literal["rewrite"] = "rewrite"
    folder: str
    files: dict[str, str]


class Finished(BaseModel):
    """The first `erasures` requests have been carried out."""

    kind: Literal["finished"] = "finished"
    erasures: int


_RECORD = TypeAdapter[Erasure | Rewrite | Finished](
    Annotated[Erasure | Rewrite | Finished, Field(discriminator="kind")]
)


class ErasureLog:
    """A snapshot of a store's erasures."""

    def __init__(self, store: Store) -> None:
        self._store, self._records = store, [_RECORD.validate_json(body) for body in store.entries(LOG)]
        self.erasures = [record for record in self._records if isinstance(record, Erasure)]
        self._hashes = {keyed for erasure in self.erasures for keyed in erasure.hashes}

    @property
    def is_finished(self) -> bool:
        """Whether every request has been carried out."""
        finished = (record.erasures for record in self._records if isinstance(record, Finished))
        return max(finished, default=0) == len(self.erasures)

    def append(self, record: Erasure | Rewrite | Finished) -> None:
        """Add a record to the store's log. The snapshot stays as it is."""
        self._store.extend(LOG, record.model_dump_json().encode())

    def hash_of(self, name: str) -> str:
        """What the log holds in place of a pseudonym, a digest or a path."""
        return self._key.of("erased", name).removeprefix("erased-")

    def covers(self, *names: str) -> bool:
        """Whether any of these pseudonyms, digests or paths was erased."""
        return bool(self._hashes) and any(self.hash_of(name) in self._hashes for name in names if name)

    def covers_row(self, row: Row, namespace: str) -> bool:
        """Whether an image, or its patient, was erased. `namespace` names the hospital that issued the patient's id."""
        patients = row.unscoped_patients or row.patients
        scoped = (in_namespace(patient, namespace) for patient in patients)
        is_erased_by_path = not (patients or row.usable) and self.covers_path(row.path)
        return is_erased_by_path or self.covers(row.pixel_digest, row.stored, row.file, *patients, *scoped)

    def covers_path(self, path: str) -> bool:
        """Whether a file that is not used, and so has no patient, is an erased patient's by its path or its folder."""
        *folders, _ = parts = path.split("/")
        # The first part may be the name of a source.
        return self.covers(f"path {path}", f"path {'/'.join(parts[1:])}", *(f"folder {name}" for name in folders))

    def rewrites(self, folder: str) -> dict[str, list[str]]:
        """The digests that each redacted file of a folder has had, oldest first."""
        digests: dict[str, list[str]] = {}
        for record in self._records:
            if isinstance(record, Rewrite) and record.folder == folder:
                for name, digest in record.files.items():
                    digests.setdefault(name, []).append(digest)
        return digests

    @cached_property
    def _key(self) -> Pseudonyms:
        return Pseudonyms(self._store, "erasure")


def in_namespace(patient: str, namespace: str) -> str:
    """The name under which a patient is erased whose id is a serial number, which other hospitals also use."""
    return f"{patient} in {namespace}"
