"""Finds the columns of a label sheet, and parses each of its rows into a `LabelRow`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from oncoflow.data.sheets.laterality import parse_laterality
from oncoflow.data.sheets.patient_columns import find_patient_ids, patient_columns
from oncoflow.data.sheets.reader import SheetRows, read_sheet
from oncoflow.errors import OncoflowError
from oncoflow.study.base import label_key, normalise_text
from oncoflow.study.data import Sheet
from oncoflow.study.schema import Study

# The default headings for each role of a column, in order of preference, in lowercase without spaces or punctuation.
HEADINGS = {
    "path": "path filepath imagepath filename imagefilename imagefile file imagename image imageid "
    "seriesinstanceuid seriesuid",
    "accession": "accession accessionnumber accessionno accessionnr accno acc",
    "frame": "frame framenumber frameno",
    "label": "label class classification diagnosis pathology category",
    "patient": "patient patientid subject subjectid mrn patientnumber patientno patid pid caseid case patientname id1",
    "site": "site siteid hospital centre center institution",
    "mask": "mask maskpath maskfile maskfilename masks",
    "laterality": "laterality imagelaterality leftright side breastside breast leftorrightbreast lr",
}
UNKNOWN = "?"

_MAX_CATEGORIES, _MAX_CATEGORY_COLUMNS = 12, 30
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_YES = frozenset({"1", "true", "yes", "x"})
_NO = frozenset({"", "0", "false", "no"})


@dataclass(frozen=True)
class LabelRow:
    """One row of a label sheet. `path` is as written: a file, or a folder to whose images the row applies.

    `row` is its number in the sheet, and `extra` holds the further columns that the study asks for.
    `guessed_heading` is the heading of the patient column, if that column was inferred from its values.
    `categories` numbers the row's value in each other column that has only a few, for the shortcut check.
    """

    row: int
    path: str
    label: str
    patient: str = ""
    site: str = ""
    masks: tuple[str, ...] = ()
    extra: dict[str, str] = field(default_factory=dict)
    laterality: str = ""
    frame: str = ""
    guessed_heading: str = ""
    categories: dict[str, int] = field(default_factory=dict)


def class_of(label: str, study: Study) -> str | None:
    """The class that a label means: None if the study leaves it out, `UNKNOWN` if the study does not know it."""
    key = label_key(label)
    exact = {label_key(name): name for name in study.classes} | {
        label_key(alias): class_name for alias, class_name in study.data.labels.items()
    }
    if key in exact:
        return exact[key]
    matches = {class_name for alias, class_name in study.data.labels.items() if fnmatchcase(key, label_key(alias))}
    return matches.pop() if len(matches) == 1 else UNKNOWN


def normalise_heading(heading: str) -> str:
    """A heading in the form of `HEADINGS`."""
    return normalise_text(heading).replace(" ", "")


def find_column(header: Sequence[str], wanted: int | str | None, role: str = "") -> int | None:
    """The index of the column with a given number or heading or, given neither, with a default heading for `role`."""
    if isinstance(wanted, int):
        return wanted - 1
    return first_column(header, [normalise_heading(wanted)] if wanted else HEADINGS.get(role, "").split())


def first_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The index of the column with the first of these normalised headings that the header has."""
    headings = [normalise_heading(cell) for cell in header]
    return next((headings.index(name) for name in names if name in headings), None)


def read_label_rows(
    path: Path, sheet: Sheet, classes: Sequence[str], *, by_patient: bool = False, path_role: str = "path"
) -> list[LabelRow] | None:
    """A sheet's parsed rows, or None if it has no columns for paths and labels.

    With `by_patient`, a sheet may lack a path column. Each patient id is then used as the name of a folder.
    """

    def columns(header: list[str]) -> _Columns:
        return _Columns(header, sheet, classes, by_patient, path_role)

    if isinstance(sheet.path, int) and isinstance(sheet.label, int):
        width = max(sheet.path, sheet.label)
        table = read_sheet(path, lambda row: len(row) >= width, keep_first=True)
    else:
        table = read_sheet(path, lambda row: columns(row).usable)
    if table is None:
        return None
    sheet_columns = columns(table.header)
    sheet_columns.check(table.header)
    return sheet_columns.entries(table)


def check_unrounded(cell: str, description: str, row_number: int) -> None:
    """Raise if a spreadsheet has rounded a long id to scientific notation, which can make different ids equal."""
    if _ROUNDED.fullmatch(cell):
        raise OncoflowError(
            f"Excel has rounded the {description} in row {row_number} of the sheet to scientific notation, so "
            "different ones may now be the same. Format the column as text, enter them again from their source, "
            "and save.",
            private=f"The cell holds {cell}.",
        )


def _category_codes(cells: Sequence[str]) -> list[int]:
    """A number for each cell's value, if the column has only a few values. The values may be names, so none is kept."""
    keys = {cell: label_key(cell) for cell in dict.fromkeys(cells)}
    codes = {key: code for code, key in enumerate(dict.fromkeys(keys.values()))}
    return [codes[keys[cell]] for cell in cells] if 1 < len(codes) <= min(_MAX_CATEGORIES, len(cells) / 5) else []


def _cell(row: list[str], index: int | None) -> str:
    return row[index] if index is not None and index < len(row) else ""


class _Columns:
    def __init__(
        self, header: list[str], sheet: Sheet, classes: Sequence[str], by_patient: bool, path_role: str
    ) -> None:
        self._sheet = sheet
        self._patient = find_column(header, sheet.patient, "patient")
        if self._patient is None and sheet.patient is None:
            self._patient = next(iter(patient_columns(header)), None)
        self._path = find_column(header, sheet.path, path_role)
        if self._path is None and by_patient:
            self._path = self._patient
        self._label = None if sheet.flags else find_column(header, sheet.label, "label")
        self._site = find_column(header, sheet.site, "site")
        self._laterality = find_column(header, sheet.laterality, "laterality")
        self._frame = find_column(header, sheet.frame, "frame")
        self._masks = [find_column(header, wanted, "mask") for wanted in sheet.masks or [""]]
        self._extra = {name: find_column(header, wanted) for name, wanted in sheet.extra.items()}
        # Roboflow and BTXRD give each class a column of ones and zeros.
        flags = {name: find_column(header, name) for name in sheet.flags or classes}
        self._one_hot_columns = flags if self._label is None and None not in flags.values() else {}
        self.usable = self._path is not None and (self._label is not None or bool(self._one_hot_columns))

    def check(self, header: list[str]) -> None:
        """Raise if a column that the study names is absent, or one that is used appears twice."""
        sheet = self._sheet
        for wanted in (sheet.patient, sheet.site, sheet.laterality, sheet.frame, *sheet.masks, *sheet.extra.values()):
            if wanted is not None and find_column(header, wanted) is None:
                raise OncoflowError(f"The label sheet has no column {wanted!r}. Add it, or correct the study.")
        headings = [normalise_heading(cell) for cell in header]
        for index in (self._path, self._label, self._patient):
            if index is not None and index < len(header) and headings.count(headings[index]) > 1:
                raise OncoflowError(f"The label sheet has two columns named {header[index]!r}. Remove one.")

    def entries(self, table: SheetRows) -> list[LabelRow]:
        """The parsed rows. If no heading names the patient column, it is inferred from the values."""
        entries = [self._entry(row_number, row) for row_number, row in table.rows]

        def column(index: int) -> list[str]:
            return [_cell(row, index) for _, row in table.rows]

        used = {self._path, self._label, self._site, self._frame, *self._masks, *self._extra.values()}
        unused = [index for index in range(len(table.header)) if index not in used]
        patients, guessed_heading = find_patient_ids(
            table.header,
            column,
            [entry.label for entry in entries],
            self._patient,
            unused,
            is_named=self._sheet.patient is not None,
        )
        ignored = {self._patient, *patient_columns(table.header), *self._one_hot_columns.values()}
        categories = {
            table.header[index]: codes
            for index in unused[:_MAX_CATEGORY_COLUMNS]
            if index not in ignored and not isinstance(self._sheet.path, int) and table.header[index]
            if (codes := _category_codes(column(index)))
        }
        for entry, patient in zip(entries, patients, strict=True):
            check_unrounded(patient, "patient id", entry.row)
            if "\ufffd" in "".join([entry.path, entry.label, patient, entry.site, *entry.masks, *entry.extra.values()]):
                raise OncoflowError(
                    f"Row {entry.row} of the label sheet is not UTF-8 or Windows-1252 text. Save it as CSV UTF-8."
                )
        return [
            replace(
                entry,
                patient=patients[index],
                guessed_heading=guessed_heading,
                categories={heading: codes[index] for heading, codes in categories.items()},
            )
            for index, entry in enumerate(entries)
        ]

    def _entry(self, row_number: int, row: list[str]) -> LabelRow:
        check_unrounded(_cell(row, self._path), "file name", row_number)
        label = self._one_hot_label(
            row_number, {name: _cell(row, index).casefold() for name, index in self._one_hot_columns.items()}
        )
        return LabelRow(
            row=row_number,
            path=_cell(row, self._path),
            label=label or _cell(row, self._label),
            site=_cell(row, self._site),
            masks=tuple(name.strip() for index in self._masks for name in _cell(row, index).split("&") if name.strip()),
            extra={name: _cell(row, index) for name, index in self._extra.items()},
            laterality=parse_laterality(_cell(row, self._laterality)),
            frame=_cell(row, self._frame),
        )

    def _one_hot_label(self, row_number: int, cells: dict[str, str]) -> str:
        """The class that a row's one-hot columns give. A row of zeros has the sheet's `no_flag` class."""
        flagged = [name for name, value in cells.items() if value in _YES]
        if len(flagged) > 1 or not set(cells.values()) <= _YES | _NO:
            raise OncoflowError(f"Row {row_number} of the label sheet needs a 1 under one class and 0 under the rest.")
        return flagged[0] if flagged else (self._sheet.no_flag or "") if any(cells.values()) else ""
