"""The table of images that each step reads and adds to."""

from pydantic import BaseModel

from oncoflow.artifacts.record import Record
from oncoflow.study.data import KnownDataset

EXCLUDED = "excluded"


class Row(BaseModel):
    """One image file.

    `file` is its SHA-256, and `stored` and `masks` are names under the store's `images/`. `patients`, `exam` and
    `original` hold pseudonyms, never identifiers. So do `serial_id` and `serial_id_as_written`, which are set if the
    patient's id is a serial number: the first ignores leading zeros, and the second keeps them. `source` names the
    row's data source, and `origin` the sub-collection that the study's `source_pattern` finds in its path.

    `original` is shared by the augmented copies of one image. `extra` holds further columns of the label sheet.
    Related images, such as one patient's, share a `group`, which is never divided between splits.
    """

    path: str
    label: str = ""
    patients: list[str] = []
    serial_id: str = ""
    serial_id_as_written: str = ""
    exam: str = ""
    original: str = ""
    site: str = ""
    source: str = ""
    origin: str = ""
    extra: dict[str, str] = {}
    file: str = ""
    stored: str = ""
    masks: list[str] = []
    pixel_digest: str = ""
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

    def add_note(self, note: str) -> None:
        """Add to the row's note."""
        self.note = f"{self.note} {note}".strip()

    def exclude(self, note: str) -> None:
        """Leave the image out, and say why."""
        self.split = EXCLUDED
        self.add_note(note)


class UnusedInput(BaseModel):
    """A file that is not an image to train on, or a `row` of a `sheet` that matches no such image."""

    path: str
    reason: str
    sheet: str = ""
    row: int | None = None


class SourceInfo(BaseModel):
    """What is kept about a named data source after ingestion.

    `known` gives the licence and citation of a published dataset. Serial patient ids mean the same person only within
    one `namespace`.
    """

    known: KnownDataset | None = None
    public: bool = False
    namespace: str = ""


class Table(Record):
    """Every file of a study's sources.

    `digest` identifies the images by name and pixels. `key` is the store's folder with the rows' fingerprints.
    """

    rows: list[Row]
    sources: dict[str, SourceInfo] = {}
    unused: list[UnusedInput] = []
    findings: list[str] = []
    digest: str = ""
    key: str = ""

    @property
    def public(self) -> bool:
        """Whether every source is public, so that shared reports may show images and file names."""
        return bool(self.sources) and all(source.public for source in self.sources.values())

    @property
    def known(self) -> KnownDataset | None:
        """The first published dataset among the sources."""
        return next((source.known for source in self.sources.values() if source.known), None)

    def namespace_of(self, row: Row) -> str:
        """The namespace of a row's patient ids."""
        return self.sources.get(row.source, SourceInfo()).namespace

    @property
    def left_out(self) -> list[UnusedInput]:
        """Every file and sheet row that is not used, each with its reason."""
        return [UnusedInput(path=row.path, reason=row.note) for row in self.rows if not row.usable] + self.unused
