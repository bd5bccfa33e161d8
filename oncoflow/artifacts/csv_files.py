"""The CSV files that a run writes for its user."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from oncoflow.artifacts.names import IMAGES, LEFT_OUT, PREDICTIONS, TRAINING_IMAGES
from oncoflow.artifacts.table import Row, Table

_FORMULA = re.compile(r"[=+\-@\t\r](?![\d.]+$)")


def write_images(folder: Path, table: Table) -> None:
    """Write two tables: one of every image file, and one of every file or sheet row that is not used."""
    _write_rows(folder / IMAGES, ["note"], [(row, [row.note]) for row in table.rows])
    lines = ([unused.path, unused.sheet, str(unused.row or ""), unused.reason] for unused in table.left_out)
    write_table(folder / LEFT_OUT, ["path", "sheet", "row", "reason"], lines)


def reasons_left_out(folder: Path) -> Counter[str]:
    """How many files and sheet rows a result left out, for each reason."""
    with (folder / LEFT_OUT).open(newline="", encoding="utf-8") as file:
        return Counter(line["reason"] for line in csv.DictReader(file))


def write_training_images(folder: Path, rows: Sequence[Row]) -> None:
    """One line for each image that a model was trained on, with its file's digest and its names in the store."""
    lines = [(row, [row.file, " ".join(row.masks), row.stored]) for row in rows]
    _write_rows(folder / TRAINING_IMAGES, ["sha256", "masks", "stored"], lines)


def write_predictions(
    folder: Path, classes: Sequence[str], predictions: Iterable[tuple[Row, str, Sequence[float]]]
) -> None:
    """One line for each held-out row, from its status (`ok`, `uncertain` or `refused`) and probabilities."""
    lines = [
        (row, [status, classes[list(probabilities).index(max(probabilities))], *(f"{p:.9f}" for p in probabilities)])
        for row, status, probabilities in predictions
    ]
    _write_rows(folder / PREDICTIONS, ["status", "predicted", *(f"p_{name}" for name in classes)], lines)


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def as_path_text(path: str) -> str:
    """A path that a spreadsheet will not run as a formula. The leading `./` leaves it a valid path."""
    return f"./{path}" if _FORMULA.match(path) else path


def path_cell(path: str) -> str:
    """A path as these tables spell it."""
    return as_text(as_path_text(path))


def _write_rows(path: Path, header: list[str], lines: Sequence[tuple[Row, list[str]]]) -> None:
    """Write each row's path, label, group and split, then its own cells, and last its site if any row has one.

    A group is the images that share a patient or are near-duplicates.
    """
    has_sites = any(row.site_name for row, _ in lines)
    write_table(
        path,
        ["path", "label", "group", "split", *header, *["site"] * has_sites],
        (
            [as_path_text(row.path), row.label, row.group, row.split, *cells, *[row.site_name] * has_sites]
            for row, cells in lines
        ),
    )


def write_table(path: Path, header: list[str], lines: Iterable[list[str]]) -> None:
    """Write a CSV file in which every cell stays text."""
    path.write_text(table_text(header, lines), encoding="utf-8", newline="")


def table_text(header: list[str], lines: Iterable[list[str]]) -> str:
    """The content of the file that `write_table` writes."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(header)
    writer.writerows(map(as_text, line) for line in lines)
    return text.getvalue()
