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
    """One image file.

    `file` is its SHA-256, and `stored` and `masks` are names under the store's `images/`. `patients`, `exam` and
    `original` hold pseudonyms, never identifiers. So do `number` and `spelling`, which are set if the patient's id is
    a serial number: the first ignores leading zeros, and the second keeps them.
    """

    path: str
    label: str = ""
    patients: list[str] = []
    number: str = ""
    spelling: str = ""
    exam: str = ""
    original: str = ""
    site: str = ""
    source: str = ""
    extra: dict[str, str] = {}
    file: str = ""
    stored: str = ""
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

    def remark(self, note: str) -> None:
        """Add to the row's note."""
        self.note = f"{self.note} {note}".strip()

    def exclude(self, note: str) -> None:
        """Leave the image out, and say why."""
        self.split = EXCLUDED
        self.remark(note)


class Unused(BaseModel):
    """A file that is not an image to learn from, or a `row` of a `sheet` that leads to none."""

    path: str
    reason: str
    sheet: str = ""
    row: int | None = None


class Table(Record):
    """Every file of a source. `key` is the ingested folder that holds the rows' sketches."""

    rows: list[Row]
    unused: list[Unused] = []
    findings: list[str] = []
    public: bool = False
    known: Known | None = None
    namespace: str = ""
    fingerprint: str = ""
    key: str = ""

    @property
    def left_out(self) -> list[Unused]:
        """Every file and sheet row that is not used, each with its reason."""
        return [Unused(path=row.path, reason=row.note) for row in self.rows if not row.usable] + self.unused
