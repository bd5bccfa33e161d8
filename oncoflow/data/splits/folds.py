"""Reads user-defined folds for cross-validation."""

from pathlib import Path

from oncoflow.artifacts.table import Table
from oncoflow.data.sheets.label_rows import find_column
from oncoflow.data.sheets.reader import read_sheet
from oncoflow.data.sources.tree import PathFinder
from oncoflow.errors import OncoflowError
from oncoflow.store.pseudonyms import canonical_id
from oncoflow.study.base import normalise_text

MAX_FOLDS = 100


def read_folds(path: Path, table: Table) -> dict[str, str]:
    """The fold of each image that a sheet with `path` and `fold` columns lists."""

    def columns(header: list[str]) -> tuple[int | None, int | None]:
        return find_column(header, None, "path"), find_column(header, "fold")

    sheet = read_sheet(path, lambda row: None not in columns(row))
    if sheet is None:
        raise OncoflowError("The sheet in --folds needs a `path` column and a `fold` column.")
    finder = PathFinder(row.path for row in table.rows)
    folds: dict[str, str] = {}
    for number, row in sheet.rows:
        listed_path, fold = (
            row[index] if index < len(row) else "" for index in columns(sheet.header) if index is not None
        )
        if not listed_path:
            continue
        is_given = canonical_id(fold)  # Neither `n/a` nor a spreadsheet's error is a fold.
        matches, fold = finder.files(listed_path), normalise_text(fold).replace(" ", "-") if is_given else ""
        if len(matches) != 1:
            raise OncoflowError(f"Row {number} of --folds fits {len(matches)} images, not one. Correct its path.")
        if not fold or folds.setdefault(matches[0], fold) != fold:
            raise OncoflowError(f"Row {number} of --folds has no fold, or contradicts an earlier row. Give it one.")
    if not 2 <= len(set(folds.values())) <= MAX_FOLDS:
        raise OncoflowError(f"--folds names {len(set(folds.values()))} fold(s). Give from 2 to {MAX_FOLDS}.")
    return folds
