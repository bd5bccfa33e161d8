"""The tables and figures that a run leaves for its user."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.data.table import Row, Table
from oncoflow.evaluation.metrics import Outcomes

LEARNT = "training-images.csv"
LEFT_OUT = "left-out.csv"
PREDICTIONS = "predictions.csv"
PROBES = "probes.json"
REPORT = "report.html"
SHARED_REPORT = "shared.html"

_FORMULA = re.compile(r"[=+\-@\t\r](?![\d.]+$)")


def write_images(folder: Path, table: Table) -> None:
    """One table with a line for each image file, and one with a line for each file or sheet row that is not used."""
    lines = ([*_identity(row), row.note] for row in table.rows)
    _write(folder / "images.csv", ["path", "label", "group", "split", "note"], lines)
    lines = ([found.path, found.sheet, str(found.row or ""), found.reason] for found in table.left_out)
    _write(folder / LEFT_OUT, ["path", "sheet", "row", "reason"], lines)


def reasons_left_out(folder: Path) -> Counter[str]:
    """How many files and sheet rows a result left out, for each reason."""
    with (folder / LEFT_OUT).open(newline="", encoding="utf-8") as file:
        return Counter(line["reason"] for line in csv.DictReader(file))


def write_learnt(folder: Path, rows: Sequence[Row]) -> None:
    """One line for each image that a model learnt from, with its file's digest and its names in the store."""
    lines = ([*_identity(row), row.file, " ".join(row.masks), row.stored] for row in rows)
    _write(folder / LEARNT, ["path", "label", "group", "split", "sha256", "masks", "stored"], lines)


def write_predictions(
    folder: Path, classes: Sequence[str], answers: Iterable[tuple[Row, str, Sequence[float]]]
) -> None:
    """One line for each held-out row, from its status and probabilities."""
    header = ["path", "label", "group", "split", "status", "predicted", *(f"p_{name}" for name in classes)]
    lines = (
        [*_identity(row), status, classes[list(chances).index(max(chances))], *(f"{p:.9f}" for p in chances)]
        for row, status, chances in answers
    )
    _write(folder / PREDICTIONS, header, lines)


def write_metrics(folder: Path, metrics: dict[str, Any]) -> None:
    """The figures as strict JSON."""
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2, allow_nan=False), encoding="utf-8")


def read_metrics(folder: Path) -> dict[str, Any]:
    """The figures of an evaluation."""
    return json.loads((folder / "metrics.json").read_bytes())


def read_outcomes(folder: Path) -> tuple[Outcomes, np.ndarray]:
    """An evaluation's outcomes, and the path, label, group and split of each."""
    with (folder / PREDICTIONS).open(newline="", encoding="utf-8") as file:
        cells = np.array(list(csv.reader(file))[1:])
    metrics = read_metrics(folder)
    written = [as_text(name) for name in metrics["classes"]]
    labels, chances = np.array([written.index(label) for label in cells[:, 1]]), cells[:, 6:].astype(float)
    return Outcomes(metrics["classes"], metrics["cancer"], labels, chances, cells[:, 4], cells[:, 2]), cells[:, :4]


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _identity(row: Row) -> list[str]:
    # A leading ./ keeps a spreadsheet from running a path as a formula, and leaves it a valid path.
    return [f"./{row.path}" if _FORMULA.match(row.path) else row.path, row.label, row.group, row.split]


def _write(path: Path, header: list[str], lines: Iterable[list[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(as_text, line) for line in lines)
