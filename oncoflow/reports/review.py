"""The page on which a radiologist reviews doubtful labels, and the CSV sheet for their corrections.

A suspect is a training image whose label may be wrong, and its copies are near-duplicates with another label.
"""

import base64
import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from oncoflow.artifacts.csv_files import as_path_text, as_text, write_table
from oncoflow.artifacts.names import CORRECTIONS, REPORT
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.sheets.corrections import COLUMNS, EXCLUDE
from oncoflow.data.stored_images import stored_pixels
from oncoflow.evaluation.label_errors import Suspect
from oncoflow.images.preprocess import CropWindow
from oncoflow.images.thumbnails import thumbnail
from oncoflow.reports.pages import render
from oncoflow.store import Store
from oncoflow.study.schema import Study

_SHOWN_SHARE, _MIN_SHOWN, _MAX_SHOWN = 0.1, 20, 300
_PICTURE_SIDE, _COPY_SIDE = 900, 320
_MAX_COPIES = 3


def write_review(
    folder: Path, study: Study, table: Table, suspects: Sequence[Suspect], training_images: int, store: Store
) -> None:
    """Write the page, which shows the first tenth, and the sheet, which lists all and holds the earlier corrections."""

    def cells(row: Row) -> list[str]:
        corrected = (row.label if row.usable else EXCLUDE) if row.corrected_by else ""
        return [as_path_text(row.path), row.image_id, row.corrected_from or row.label, corrected, row.corrected_by, ""]

    def picture(row: Row, is_copy: bool = False) -> str:
        pixels = stored_pixels(store, row.stored)
        scan = CropWindow.of(pixels, *row.scan).crop(pixels)
        return thumbnail(scan, _COPY_SIDE if is_copy else _PICTURE_SIDE, quality=92)

    unranked = training_images - len(suspects)
    # An image that a reviewer has corrected is not put to them again.
    suspects = [suspect for suspect in suspects if not suspect.row.corrected_by]
    earlier = [["", *cells(row)] for row in table.rows if row.corrected_by]
    lines = [[str(number), *cells(suspect.row)] for number, suspect in enumerate(suspects, 1)]
    write_table(folder / CORRECTIONS, list(COLUMNS), lines + earlier)
    count = min(max(math.ceil(_SHOWN_SHARE * len(suspects)), _MIN_SHOWN), _MAX_SHOWN)
    script = render("review.js")
    page = render(
        "review.html",
        study=study,
        table=table,
        show_private=True,
        shown=suspects[:count],
        unranked=unranked,
        training_images=training_images,
        picture=picture,
        max_copies=_MAX_COPIES,
        exclude=EXCLUDE,
        sheet={
            "columns": COLUMNS,
            "lines": [list(map(as_text, line)) for line in lines[:count]],
            "earlier": [list(map(as_text, line)) for line in earlier],
        },
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    (folder / REPORT).write_text(page, encoding="utf-8")
