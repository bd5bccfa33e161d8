"""The table of images that each step reads and adds to.

A study is the configuration of a run. It has one data source, or several named ones, such as one for each hospital.
"""

from typing import NamedTuple

from pydantic import BaseModel

from oncoflow.artifacts.credit import Credit
from oncoflow.artifacts.record import Record
from oncoflow.images.header import Region
from oncoflow.study.base import label_key
from oncoflow.study.data import KnownDataset

EXCLUDED = "excluded"
UNNAMED_SOURCE = "(data)"
"""The source of the rows of a study that has no named sources."""


class Marks(NamedTuple):
    """Burnt-in calipers and text on a scan: the counts of small sharp and coloured marks, and its share in colour."""

    strokes: int = 0
    coloured_spots: int = 0
    coloured_share: float = 0

    @property
    def spots(self) -> int:
        """The number of small marks of both kinds."""
        return self.strokes + self.coloured_spots


class Row(BaseModel):
    """One image file.

    `file` is its SHA-256, and `stored` and `masks` are names under the store's `images/`. `patients`, `exam` and
    `original` hold pseudonyms, never identifiers. So do `serial_id` and `serial_id_as_written`, which are set if the
    patient's id is a serial number: the first ignores leading zeros, and the second keeps them. `source` names the
    row's data source, and `origin` the sub-collection that the study's `source_pattern` finds in its path.

    `site` is the sheet's cell, and `site_name` the name under which reports list the row. In a named source, `patients`
    are specific to its namespace, and `unscoped_patients` are the pseudonyms that the same ids have in other data.

    `original` is shared by the augmented copies of one image. `extra` holds the sheet's columns that the study names,
    and `categories` a number for the value in each other column that has only a few.
    `regions` are the DICOM ultrasound regions, and `scan` is the part of a scanner's screen that the study uses.

    Related images, such as one patient's, share a `group`, which is never divided between splits. If a reviewer
    relabelled or excluded the image, `corrected_from` is the label that its source gives.
    """

    path: str
    label: str = ""
    patients: list[str] = []
    unscoped_patients: list[str] = []
    serial_id: str = ""
    serial_id_as_written: str = ""
    exam: str = ""
    original: str = ""
    site: str = ""
    site_name: str = ""
    source: str = ""
    origin: str = ""
    extra: dict[str, str] = {}
    categories: dict[str, int] = {}
    file: str = ""
    stored: str = ""
    masks: list[str] = []
    pixel_digest: str = ""
    width: int = 0
    height: int = 0
    colour: bool = False
    regions: list[Region] = []
    scan: Region = Region(0, 1, 0, 1)
    marks: Marks = Marks()
    group: str = ""
    split: str = ""
    note: str = ""
    corrected_from: str = ""
    corrected_by: str = ""

    @property
    def image_id(self) -> str:
        """What a sheet of corrections calls these pixels. The prefix keeps a spreadsheet from reading a number."""
        return f"image-{self.pixel_digest[:16]}"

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


class Correction(BaseModel):
    """A `row` of a sheet of corrections. `old_label` is the label that its author was shown, if the sheet says."""

    row: int
    path: str
    image: str
    old_label: str
    label: str
    author: str


class UnusedInput(BaseModel):
    """A file that is not an image to train on, or a `row` of a `sheet` that matches no such image."""

    path: str
    reason: str
    sheet: str = ""
    row: int | None = None


class SourceInfo(BaseModel):
    """What is kept about a named data source after ingestion.

    `known` is the published dataset that it is a copy of. Serial patient ids mean the same person only within one
    `namespace`.
    """

    known: KnownDataset | None = None
    credit: Credit = Credit()
    public: bool = False
    namespace: str = ""

    def namespace_of_source(self, name: str) -> str:
        """The namespace of this source's patient ids, given its name. A named source without one has its own."""
        return label_key(self.namespace) or name


class Table(Record):
    """Every file of a study's sources.

    `digest` identifies the images by name and pixels. `key` is the store's folder with the rows' features for
    near-duplicate search. `findings` are remarks on the data, for the report.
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
    def has_named_sources(self) -> bool:
        """Whether the study names its sources. Each row's path then starts with its source's name."""
        return bool(self.sources) and UNNAMED_SOURCE not in self.sources

    @property
    def credit(self) -> Credit:
        """The credit of a study's only, unnamed source."""
        return self.sources.get(UNNAMED_SOURCE, SourceInfo()).credit

    @property
    def named_credits(self) -> dict[str, Credit]:
        """The credit of each named source."""
        return {name: source.credit for name, source in self.sources.items() if name != UNNAMED_SOURCE}

    def is_public(self, row: Row) -> bool:
        """Whether shared reports may show a row's image and file name."""
        return row.source in self.sources and self.sources[row.source].public

    @property
    def has_public_site_names(self) -> bool:
        """Whether shared reports may name every site. A source's own name is a setting, and not part of its data."""
        return all(not row.site or row.site_name == row.source or self.is_public(row) for row in self.rows)

    def namespace_of(self, row: Row) -> str:
        """The namespace of a row's patient ids."""
        return self.sources.get(row.source, SourceInfo()).namespace

    @property
    def left_out(self) -> list[UnusedInput]:
        """Every file and sheet row that is not used, each with its reason."""
        return [UnusedInput(path=row.path, reason=row.note) for row in self.rows if not row.usable] + self.unused
