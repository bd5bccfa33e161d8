"""Reads a sheet of final diagnoses by prediction id."""

from pathlib import Path
from typing import NamedTuple

from oncoflow.data.sheets.label_rows import HEADINGS, first_column
from oncoflow.data.sheets.reader import read_sheet
from oncoflow.errors import OncoflowError
from oncoflow.study.base import label_key

_ID_HEADINGS = ("predictionid", "resultid", "id")
_TRUTH_HEADINGS = ("truth", "groundtruth", "truelabel", "finaldiagnosis", "diagnosis", "pathology")


class DiagnosisRow(NamedTuple):
    """A row's number, its prediction id, and its diagnosis as written."""

    number: int
    id: str
    diagnosis: str


def read_diagnoses(sheet: Path) -> list[DiagnosisRow]:
    """The first row of each id. A row with no diagnosis yet is skipped.

    A column `label` serves if there is no other, except in the CSV of `oncoflow predict`, where it is the model's own.
    """

    def columns(header: list[str]) -> tuple[int | None, int | None]:
        is_own_output = first_column(header, ["status"]) is not None and any(cell.startswith("p_") for cell in header)
        labels = [] if is_own_output else HEADINGS["label"].split()
        return first_column(header, _ID_HEADINGS), first_column(header, [*_TRUTH_HEADINGS, *labels])

    table = read_sheet(sheet, lambda row: None not in columns(row))
    if table is None:
        raise OncoflowError("The truth sheet needs a column `id`, of prediction ids, and a column `truth`, of classes.")
    indices, rows = [index for index in columns(table.header) if index is not None], dict[str, DiagnosisRow]()
    for number, row in table.rows:
        prediction_id, label = (row[index] if index < len(row) else "" for index in indices)
        if label and not prediction_id:
            raise OncoflowError(f"Row {number} of the truth sheet has a diagnosis but no id. Fill it in.")
        if label:
            first = rows.setdefault(prediction_id.lower(), DiagnosisRow(number, prediction_id.lower(), label))
            if label_key(first.diagnosis) != label_key(label):
                raise OncoflowError(
                    f"Row {number} of the truth sheet contradicts an earlier row with its id. Remove one."
                )
    return list(rows.values())
