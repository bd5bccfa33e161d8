"""The table of images that each step reads and adds to."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from oncoflow.study.data import Known

EXCLUDED = "excluded"


class Record(BaseModel):
    """What steps store as JSON."""

    def save(self, path: Path) -> None:
        """Write this record to a file."""
        path.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a record from a file."""
        return cls.model_validate_json(path.read_bytes())


class Row(BaseModel):
    """One image file. `patients` and `original` hold pseudonyms, never identifiers."""

    path: str
    label: str = ""
    patients: list[str] = []
    original: str = ""
    site: str = ""
    source: str = ""
    extra: dict[str, str] = {}
    file: str = ""
    masks: list[str] = []
    picture: str = ""
    width: int = 0
    height: int = 0
    colour: bool = False
    group: str = ""
    split: str = ""
    note: str = ""

    @property
    def usable(self) -> bool:
        """Whether the image may be trained or tested on."""
        return self.split != EXCLUDED

    @property
    def marks(self) -> set[str]:
        """What a bundle keeps of a row that it learnt from: the start of its picture's digest, and its pseudonyms."""
        return {self.picture[:16], *self.patients, self.original} - {""}

    def remark(self, note: str) -> None:
        """Add to the row's note."""
        self.note = f"{self.note} {note}".strip()

    def exclude(self, note: str) -> None:
        """Leave the image out, and say why."""
        self.split = EXCLUDED
        self.remark(note)


class Table(Record):
    """Every image file of a source."""

    rows: list[Row]
    public: bool = False
    known: Known | None = None
    fingerprint: str = ""
    labels_without_file: int = 0
    masks_without_file: int = 0
