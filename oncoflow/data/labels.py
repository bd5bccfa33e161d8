"""The rows of a label sheet to entries: which columns hold what, and what the cells say."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oncoflow.data.sheets import read_table
from oncoflow.errors import OncoflowError
from oncoflow.study.base import plain
from oncoflow.study.data import Sheet

# Headings that need no setting, best first, in lowercase without spaces or punctuation.
HEADINGS = {
    "path": "path filepath imagepath filename imagefilename imagefile file imagename image imageid "
    "seriesinstanceuid seriesuid",
    "label": "label class classification diagnosis pathology category",
    "patient": "patient patientid subject subjectid mrn patientnumber patientno patid pid caseid case patientname",
    "site": "site siteid hospital centre center institution",
    "mask": "mask maskpath maskfile maskfilename masks",
}

_YES = frozenset({"1", "true", "yes", "x"})
_NO = frozenset({"", "0", "false", "no"})


@dataclass(frozen=True)
class Entry:
    """What one row says. `path` is as written: a file, or a folder whose images share the row."""

    row: int
    path: str
    label: str
    patient: str = ""
    site: str = ""
    masks: tuple[str, ...] = ()
    extra: dict[str, str] = field(default_factory=dict)


def squeezed(heading: str) -> str:
    """A heading in the form of `HEADINGS`."""
    return plain(heading).replace(" ", "")


def find_column(header: Sequence[str], wanted: int | str | None, role: str = "") -> int | None:
    """The index of the column with a given number or heading or, with neither, of the usual one for a role."""
    if isinstance(wanted, int):
        return wanted - 1
    return first_column(header, [squeezed(wanted)] if wanted else HEADINGS.get(role, "").split())


def first_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The index of the column with the first of these squeezed headings that the header has."""
    headings = [squeezed(cell) for cell in header]
    return next((headings.index(name) for name in names if name in headings), None)


def read_entries(path: Path, sheet: Sheet, classes: Sequence[str], *, by_patient: bool = False) -> list[Entry] | None:
    """A sheet's entries, or None if it has no columns for paths and labels.

    With `by_patient`, a sheet without paths may name patients, whose folders then stand for them.
    """

    def columns(header: list[str]) -> _Columns:
        return _Columns(header, sheet, classes, by_patient)

    if isinstance(sheet.path, int) and isinstance(sheet.label, int):
        width = max(sheet.path, sheet.label)
        table = read_table(path, lambda row: len(row) >= width, keep_first=True)
    else:
        table = read_table(path, lambda row: columns(row).usable)
    if table is None:
        return None
    found = columns(table.header)
    found.check(table.header)
    return [entry for number, row in table.rows if (entry := found.entry(number, row)).path]


class _Columns:
    def __init__(self, header: list[str], sheet: Sheet, classes: Sequence[str], by_patient: bool) -> None:
        self._sheet = sheet
        self._patient = find_column(header, sheet.patient, "patient")
        self._path = find_column(header, sheet.path, "path")
        if self._path is None and by_patient:
            self._path = self._patient
        self._label = None if sheet.flags else find_column(header, sheet.label, "label")
        self._site = find_column(header, sheet.site, "site")
        self._masks = [find_column(header, wanted, "mask") for wanted in sheet.masks or [""]]
        self._extra = {name: find_column(header, wanted) for name, wanted in sheet.extra.items()}
        # Roboflow and BTXRD give each class a column of ones and zeros.
        flags = {name: find_column(header, name) for name in sheet.flags or classes}
        self._flags = flags if self._label is None and None not in flags.values() else {}
        self.usable = self._path is not None and (self._label is not None or bool(self._flags))

    def check(self, header: list[str]) -> None:
        """Stop if a column that the study names is absent, or one that is used appears twice."""
        sheet = self._sheet
        for wanted in (sheet.patient, sheet.site, *sheet.masks, *sheet.extra.values()):
            if wanted is not None and find_column(header, wanted) is None:
                raise OncoflowError(f"The label sheet has no column {wanted!r}. Add it, or correct the study.")
        headings = [squeezed(cell) for cell in header]
        for index in (self._path, self._label, self._patient):
            if index is not None and index < len(header) and headings.count(headings[index]) > 1:
                raise OncoflowError(f"The label sheet has two columns named {header[index]!r}. Remove one.")

    def entry(self, number: int, row: list[str]) -> Entry:
        """The entry in one row."""

        def cell(index: int | None) -> str:
            return row[index] if index is not None and index < len(row) else ""

        label = self._flagged(number, {name: cell(at).casefold() for name, at in self._flags.items()})
        masks = tuple(name.strip() for index in self._masks for name in cell(index).split("&") if name.strip())
        entry = Entry(
            row=number,
            path=cell(self._path),
            label=label or cell(self._label),
            patient=cell(self._patient),
            site=cell(self._site),
            masks=masks,
            extra={name: cell(index) for name, index in self._extra.items()},
        )
        if "\ufffd" in entry.path + entry.label + entry.patient + "".join(masks):
            raise OncoflowError(f"Row {number} of the label sheet is not UTF-8 text. Save it as CSV UTF-8 or .xlsx.")
        return entry

    def _flagged(self, number: int, cells: dict[str, str]) -> str:
        raised = [name for name, value in cells.items() if value in _YES]
        if len(raised) > 1 or not set(cells.values()) <= _YES | _NO:
            raise OncoflowError(f"Row {number} of the label sheet needs a 1 under one class and 0 under the rest.")
        return raised[0] if raised else (self._sheet.no_flag or "") if any(cells.values()) else ""
