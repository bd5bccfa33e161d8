"""The `data` and `split` sections of a study, which is the configuration of a run."""

from collections.abc import Callable
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from oncoflow.study.base import CapturePattern, Name, Section, without_nulls

Column = Annotated[PositiveInt | str, Field(union_mode="left_to_right")]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Sheet(Section):
    """Label sheets and their columns, by heading or, where there is no header, by number from 1.

    `flags` names one-hot class columns, and `no_flag` is the class of a row that has 0 in all of them.
    """

    files: str | None = None
    path: Column | None = None
    label: Column | None = None
    patient: Column | None = None
    site: Column | None = None
    laterality: Column | None = None
    frame: Column | None = None
    masks: list[Column] = []
    flags: list[str] = []
    no_flag: str | None = None
    extra: dict[str, Column] = {}


class Layout(Section):
    """Where a dataset keeps its labels, and what its file names encode.

    Each pattern captures one part of a path: the patient, the original of an augmented copy, or the image's origin.
    """

    sheets: list[Sheet] = []
    patient_pattern: CapturePattern | None = None
    copy_pattern: CapturePattern | None = None
    source_pattern: CapturePattern | None = None
    exclude: list[str] = []


class Download(Section):
    """A file to download."""

    url: str
    sha256: Sha256 | None = None


class KnownDataset(Section):
    """A published dataset: its attribution, how to recognise, check and read a copy, and where to get one.

    A copy is recognised if most file names match `names`, and counts as public if its digest is in `fingerprints`.
    `pathdb` is the URL of its listing in TCIA's PathDB, and `by_hand` tells a person how to download it.
    """

    title: str
    homepage: str
    licence: str
    citation: str
    names: CapturePattern
    images: PositiveInt
    counts: dict[str, int] = {}
    fingerprints: list[Sha256] = []
    files: list[Download] = []
    pathdb: str | None = None
    by_hand: str = ""
    layout: Layout = Layout()


class Tcia(Section):
    """A public collection of 2-D DICOM images in The Cancer Imaging Archive."""

    collection: str
    sheet: str
    modality: str | None = None


class DicomWebSource(Section):
    """A DICOMweb server, and the sheet that labels its studies by accession number."""

    url: str
    sheet: str


class SourceSettings(Section):
    """Where one source's images are and how they are labelled.

    `phantoms` is a number of synthetic images to use in place of data. `partial` accepts an incomplete copy of a known
    dataset, and `namespace` names the hospital that issued the patient ids. `licence` and `citation` credit data that
    is no known dataset.
    """

    source: str | None = None
    sha256: Sha256 | None = None
    tcia: Tcia | None = None
    dicomweb: DicomWebSource | None = None
    phantoms: Annotated[int, Field(ge=30, le=100_000)] | None = None
    public: bool = False
    partial: bool = False
    labels: dict[str, str | None] = {}
    namespace: str = ""
    licence: str = ""
    citation: str = ""
    modalities: list[str] = []
    layout: Layout = Layout()
    known: list[KnownDataset] = []
    max_gigabytes: PositiveFloat = 50

    def with_locations(self, change: Callable[[str], str]) -> Self:
        """These settings with `change` applied to each path or address."""
        tcia = self.tcia and self.tcia.model_copy(update={"sheet": change(self.tcia.sheet)})
        web = self.dicomweb and self.dicomweb.model_copy(update={"sheet": change(self.dicomweb.sheet)})
        return self.model_copy(update={"source": self.source and change(self.source), "tcia": tcia, "dicomweb": web})


class Data(SourceSettings):
    """A study's data: either one source, or several named `sources`, such as one for each hospital.

    `corrections` is a sheet of corrected labels, as `oncoflow review` writes it.
    """

    corrections: str | None = None
    sources: Annotated[dict[Name, SourceSettings], BeforeValidator(without_nulls), Field(max_length=100)] = {}

    @property
    def by_key(self) -> dict[str, SourceSettings]:
        """The settings of each source, by their key in a study."""
        return {f"data.sources.{name}": source for name, source in self.sources.items()} or {"data": self}

    @property
    def locations(self) -> list[str]:
        """The paths or addresses that the user gave for the data."""
        sources = self.by_key.values()
        sheets = [remote.sheet for source in sources for remote in (source.tcia, source.dicomweb) if remote]
        return [source.source for source in sources if source.source] + sheets + [*filter(None, [self.corrections])]

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if self.sources and (self.source or self.tcia or self.dicomweb or self.phantoms):
            raise ValueError(f"the study has named sources ({', '.join(self.sources)}), so give --data NAME=SRC")
        return self


class Split(Section):
    """How groups are divided between the training, validation and test splits.

    A group is one patient's images and all their near-duplicates. Data with fewer than `min_patients` patients gets
    leave-one-patient-out folds instead.
    """

    test: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    validation: Annotated[float, Field(gt=0, le=0.5)] = 0.16
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    min_patients: Annotated[int, Field(ge=3)] = 10
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0

    @model_validator(mode="after")
    def _check_training_fraction(self) -> Self:
        if self.test + self.validation > 0.8:
            raise ValueError("test and validation together may take at most 0.8")
        return self
