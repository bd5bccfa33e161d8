"""Reads a spreadsheet of cases and their slides. A case is one patient's whole-slide images."""

from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from oncoflow.data.sheets.label_rows import check_unrounded, first_column
from oncoflow.data.sheets.reader import MAX_BYTES, read_sheet
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.errors import OncoflowError
from oncoflow.store.pseudonyms import canonical_id
from oncoflow.study.base import label_key

MAX_CASES = 10_000

_SCALE = TypeAdapter[float](Annotated[float, Field(gt=0, allow_inf_nan=False)])
_NO_VALUE = ("", "na", "n/a", "nan")
_HEADINGS = (
    ("case", "caseid", "patient", "patientid"),
    ("slide", "slidepath", "path", "file", "filename"),
    ("mpp", "micronsperpixel"),
)


class Case(BaseModel):
    """A case's name, and the address of each of its slides, with the slide's scale if the sheet gives it."""

    name: str
    slides: list[tuple[str, float | None]] = []

    def is_of(self, patient: str) -> bool:
        """Whether the case is named by this patient's id."""
        return canonical_id(self.name) == canonical_id(patient)


ERASED_CASE = Case(name="(erased)")
"""Stands in for the case of a patient whose data was erased on request."""


def read_cases(address: str) -> list[Case]:
    """The cases in a sheet with one row for each slide. A slide's path is relative to the sheet."""

    def columns(header: list[str]) -> list[int | None]:
        return [first_column(header, names) for names in _HEADINGS]

    table = read_sheet(fetch_file(address, MAX_BYTES), lambda row: None not in columns(row)[:2])
    if table is None:
        raise OncoflowError(
            "The sheet of cases needs a column `case` and a column `slide`, with one row for each slide."
        )
    cases: dict[str, Case] = {}
    column_indices = columns(table.header)
    for number, row in table.rows:
        name, slide, scale = (row[index] if index is not None and index < len(row) else "" for index in column_indices)
        if not (name and slide):
            raise OncoflowError(
                f"Row {number} of the sheet of cases lacks its case or its slide. Fill it in, or remove it."
            )
        check_unrounded(name, "case", number)
        try:
            mpp = _SCALE.validate_python(scale.replace(",", ".")) if scale.lower() not in _NO_VALUE else None
        except ValueError:
            raise OncoflowError(
                f"Row {number} of the sheet of cases has an mpp that is not a positive number. Correct it."
            ) from None
        cases.setdefault(label_key(name), Case(name=name)).slides.append((_resolve_slide_address(address, slide), mpp))
    if not 0 < len(cases) <= MAX_CASES:
        raise OncoflowError(f"The sheet has {len(cases):,} cases. Give from 1 to {MAX_CASES:,}.")
    return list(cases.values())


def _resolve_slide_address(sheet: str, slide: str) -> str:
    if "://" in slide:
        return slide
    path = PurePosixPath(slide.replace("\\", "/"))
    return f"{sheet.rpartition('/')[0]}/{path}" if "://" in sheet else str(Path(sheet).parent / path)
