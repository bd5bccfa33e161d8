"""Reads CSV and Excel files as rows of text, detecting the encoding, the separator and the header row."""

import csv
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import charset_normalizer

from oncoflow.errors import OncoflowError

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 30_000_000
MAX_ROW_CHARACTERS = 1_000_000

_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 30
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=.([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})")
_MAX_EXACT_NUMBER = 1e15  # Excel keeps 15 digits.


@dataclass(frozen=True)
class SheetRows:
    """A header and the rows below it, each with its number as a spreadsheet shows it."""

    header: list[str]
    rows: list[tuple[int, list[str]]]


def read_sheet(path: Path, is_header: Callable[[list[str]], bool], *, keep_first: bool = False) -> SheetRows | None:
    """The table that starts at the first row that `is_header` accepts, or None if there is no such row.

    That row also determines the separator and the worksheet. With `keep_first`, it is data and the header is empty.
    """
    if path.stat().st_size > MAX_BYTES:
        raise _too_large()
    if path.suffix.lower() in (".xls", ".ods"):
        raise OncoflowError(f"A label sheet is in the {path.suffix} format. Save it as .xlsx or CSV.")
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    tables = []
    for candidate in _worksheets(path) if is_workbook else _delimited_tables(path):
        rows = ((number, row) for number, row in enumerate(candidate, 1) if any(row))
        first = next((row for row in itertools.islice(rows, _ROWS_ABOVE_HEADER) if is_header(row[1])), None)
        if first:
            body = [first] * keep_first + [row for row in rows if row[1] != first[1]]
            tables.append(SheetRows([] if keep_first else first[1], body))
            if not is_workbook:
                break
    if len(tables) > 1:
        raise OncoflowError("Several worksheets of the label sheet hold labels. Put them all on one worksheet.")
    return tables[0] if tables else None


def _too_large() -> OncoflowError:
    return OncoflowError(
        f"A sheet is above {MAX_BYTES >> 20} MiB, {MAX_ROWS:,} rows, {MAX_CELLS:,} cells or "
        f"{MAX_ROW_CHARACTERS:,} characters in a row. Remove unused columns, or split the data."
    )


def _cleaned_rows(rows: Iterable[Sequence[object]]) -> Iterator[list[str]]:
    count = 0
    for number, row in enumerate(rows, 1):
        cells, count = [_cell_text(cell) for cell in row[:MAX_COLUMNS]], count + len(row)
        # Excel may save all 1,048,576 rows of a worksheet, most of them empty.
        if count > MAX_CELLS or number > MAX_ROWS * (1 if any(cells) else 2):
            raise _too_large()
        yield cells


def _cell_text(cell: object) -> str:
    if isinstance(cell, int | float) and _MAX_EXACT_NUMBER <= cell < 1e300:
        return f"{cell:.5E}"
    text = "" if cell is None else str(cell).replace("\xa0", " ").strip().strip("\u200b")
    # Spreadsheets and pandas save the id 7 as 7.0.
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def _delimited_tables(path: Path) -> Iterable[Iterable[list[str]]]:
    """The rows of a text file, parsed once with each possible separator."""
    # Bytes in none of these encodings become U+FFFD, and the caller raises if a cell that it needs has one.
    encoding = getattr(charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best(), "encoding", "utf_8")
    open_text = partial(path.open, encoding=encoding, errors="replace", newline="")
    with open_text() as text:
        quote_count = sum(part.count('"') for part in iter(partial(text.read, 2**20), ""))

    def rows(separator: str) -> Iterator[list[str]]:
        characters_left = MAX_ROW_CHARACTERS

        def lines(text: IO[str]) -> Iterator[str]:
            nonlocal characters_left
            while line := text.readline(characters_left + 1):
                if (characters_left := characters_left - len(line)) < 0:
                    raise _too_large()
                yield line.removeprefix("\ufeff")

        with open_text() as text:
            reader = csv.reader(lines(text), delimiter=separator, skipinitialspace=True)
            try:
                for row in reader:
                    # An unclosed quote would put every later row into one cell.
                    if quote_count % 2 and row and row[-1].count("\n") > 1:
                        raise csv.Error
                    characters_left = MAX_ROW_CHARACTERS
                    yield row
            except csv.Error:
                raise OncoflowError(
                    f"A label sheet has a quote left open before line {reader.line_num}. Close it."
                ) from None

    return (_cleaned_rows(rows(separator)) for separator in _SEPARATORS)


def _worksheets(path: Path) -> Iterable[Iterable[list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as zipped, warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            if sum(info.file_size for info in zipped.infolist()) > MAX_BYTES:
                raise _too_large()
            worksheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs record a wrong extent.
                worksheets.append(list(_cleaned_rows(sheet.iter_rows(values_only=True))))
                _fill_merged(worksheets[-1], zipped.read(sheet._worksheet_path))
            return worksheets
    except OncoflowError:
        raise
    except Exception:  # openpyxl lets the errors of its zip and XML readers through.
        raise OncoflowError("A label workbook is damaged or has a password. Save it again as .xlsx or CSV.") from None


def _fill_merged(rows: list[list[str]], worksheet: bytes) -> None:
    """Repeat a merged cell's value down its rows. openpyxl's streaming reader does not list merged ranges."""
    from openpyxl.utils import column_index_from_string

    cells_left = MAX_CELLS
    for match in _MERGED_RANGE.finditer(worksheet):
        column = column_index_from_string(match[1].decode()) - 1
        top, *below = rows[int(match[2]) - 1 : int(match[3])] or [[]]
        for row in filter(any, below) if column < len(top) else []:
            row += [""] * (column + 1 - len(row))
            row[column] = top[column]
        if (cells_left := cells_left - len(below) * (column + 1)) < 0:
            raise _too_large()
