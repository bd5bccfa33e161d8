"""Reads the sheet of label corrections that comes back from `oncoflow review`."""

from collections.abc import Sequence
from pathlib import Path

from oncoflow.artifacts.table import Correction
from oncoflow.data.sheets.label_rows import first_column
from oncoflow.data.sheets.reader import read_sheet
from oncoflow.errors import OncoflowError
from oncoflow.study.base import label_key

COLUMNS = ("number", "path", "image", "label", "corrected_label", "author", "comment")
EXCLUDE = "exclude"
"""The corrected label of an image that should not be used."""

_HEADINGS = (
    ("path", "file", "filename"),
    ("correctedlabel", "correction", "corrected", "newlabel"),
    ("author", "reviewer", "correctedby"),
    ("image",),
    ("label", "oldlabel"),
    ("number",),
)


def read_corrections(path: Path, classes: Sequence[str]) -> list[Correction]:
    """The rows that have a corrected label. If only one author is named, the rows without one are theirs."""

    def columns(header: list[str]) -> list[int | None]:
        return [first_column(header, names) for names in _HEADINGS]

    sheet = read_sheet(path, lambda row: None not in columns(row)[:3])
    if sheet is None:
        raise OncoflowError("The sheet of corrections needs the columns `path`, `corrected_label` and `author`.")
    indices, names = columns(sheet.header), {label_key(name): name for name in (EXCLUDE, *classes)}
    rows = {
        number: [row[index].removeprefix("'") if index is not None and index < len(row) else "" for index in indices]
        for number, row in sheet.rows
    }
    # In the sheet that `review` writes, the rows without a number are an earlier reviewer's.
    authors = {
        label_key(cells[2]): cells[2] for cells in rows.values() if cells[2] and (cells[5] or indices[5] is None)
    }
    corrections = []
    for number, (file, corrected, author, image, label, _) in rows.items():
        where = f"Row {number} of the sheet of corrections"
        if not corrected:
            continue
        if label_key(corrected) not in names:
            raise OncoflowError(f"{where} is none of {', '.join(classes)} or {EXCLUDE}. Correct it.")
        if label and label_key(label) not in names:
            raise OncoflowError(f"{where} has a `label` that is none of {', '.join(classes)}. Restore it.")
        author = " ".join((author or (next(iter(authors.values())) if len(authors) == 1 else "")).split())
        if not (author := "".join(filter(str.isprintable, author))):
            raise OncoflowError(f"{where} has no author. Fill in who made the correction.")
        if not (file or image):
            raise OncoflowError(f"{where} names no image. Fill in its path.")
        corrections.append(
            Correction(
                row=number,
                path=file.replace("\\", "/").removeprefix("./"),
                image=image.lower(),
                old_label=names.get(label_key(label), ""),
                label=names[label_key(corrected)],
                author=author,
            )
        )
    return corrections
