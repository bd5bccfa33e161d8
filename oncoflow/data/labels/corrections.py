"""Applies a reviewer's corrections to a table. No label changes in any other way."""

from collections import defaultdict
from collections.abc import Sequence

from oncoflow.artifacts.table import Correction, Row, Table, UnusedInput
from oncoflow.data.sheets.corrections import EXCLUDE
from oncoflow.errors import OncoflowError

_SHEET = "corrections"
_NO_IMAGE = "The correction's row names an image that is missing from the data."
_RELABELLED = "The correction is not applied, because the image's label has changed since it was reviewed."


def apply_corrections(table: Table, corrections: Sequence[Correction]) -> None:
    """Relabel or exclude rows. A correction follows its image's pixels if the file has been renamed."""
    by_image, by_path = defaultdict(list), defaultdict(list)
    for row in table.rows:
        by_image[row.image_id].append(row)
        by_path[row.path.casefold()].append(row)
    chosen: dict[str, tuple[Row, Correction]] = {}
    for correction in corrections:
        rows = by_image[correction.image] if correction.image else by_path[correction.path.casefold()]
        rows = [row for row in rows if row.path == correction.path] or rows
        reviewed = [row for row in rows if correction.old_label in ("", row.label) or row.label == correction.label]
        if not reviewed:  # Its path is left out, since the image may have been erased.
            reason = _RELABELLED if rows else _NO_IMAGE
            table.unused.append(UnusedInput(path="", reason=reason, sheet=_SHEET, row=correction.row))
        for row in reviewed:
            if (first := chosen.setdefault(row.path, (row, correction))[1]).label != correction.label:
                raise OncoflowError(
                    f"Rows {first.row} and {correction.row} of the sheet of corrections disagree about one image. "
                    "Remove one."
                )
    changed = [(row, correction) for row, correction in chosen.values() if row.usable and row.label != correction.label]
    for row, correction in changed:
        row.corrected_from, row.corrected_by = row.label, correction.author
        if correction.label == EXCLUDE:
            row.exclude(f"It was excluded on review by {correction.author}.")
        else:
            row.add_note(f"Its label was corrected from {row.label} on review by {correction.author}.")
            row.label = correction.label
    if changed:
        authors = ", ".join(sorted({correction.author for _, correction in changed}))
        table.findings.append(f"{len(changed):,} image(s) were relabelled or excluded on review by {authors}.")
