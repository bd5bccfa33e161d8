"""Every finding about a file or a sheet's row, each with its remedy."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import Literal

from oncoflow.artifacts.table import Row, Table
from oncoflow.data.checks.summary import DataAudit

Action = Literal["fix", "check", "none"]
"""`fix` means that data is lost or wrong until it is done, and `check` that it may be."""

CONFLICT = "Copies of one image have different labels."
SHARED_IMAGE = "Copies of one image are filed under different patient ids."
DUPLICATE = "It has copies or near-copies with the same label."
NO_PATIENT = "It has no patient id."

# The first pattern that a finding matches gives its action and its remedy.
_REMEDIES: tuple[tuple[str, Action, str], ...] = (
    (re.escape(CONFLICT), "fix", "Find the true diagnosis, and correct the label or remove the wrong copy."),
    (re.escape(SHARED_IMAGE), "fix", "Find whose image it is. Remove the wrong copy, or give one person one id."),
    (re.escape(DUPLICATE), "none", "Nothing. Copies are never divided between training and testing."),
    (re.escape(NO_PATIENT), "check", "Add a patient column to the sheet, or one patient may be trained and tested on."),
    (r"on review by", "none", "Nothing. To undo it, change the sheet of corrections."),
    (r"since it was reviewed", "check", "Review the image again, and update or delete the correction's row."),
    (r"data was erased", "check", "Delete the patient from the source too."),
    (r"The study leaves", "none", "Nothing, unless you meant to use it. Then change that key of the study."),
    (r"second path|kept for the test|given folds divide", "none", "Nothing."),
    (r"tie the .* splits", "check", "Check its patient id. If that is right, leave the image out."),
    (r"mask.*another size|another size.*mask", "fix", "Export the mask again, at the size of its image."),
    (r"damaged or cut short|cannot be opened|is blank", "fix", "Export or copy the file again, or remove it."),
    (r"two different labels", "fix", "Keep one row for it in the sheet."),
    (r"has no label", "fix", "Give it a row with a label in the sheet, or move it into a class's folder."),
    (r"row names no file", "fix", "Fill in the row's path, or delete the row."),
    (r"row names .* missing|leads nowhere", "fix", "Add the file, or correct its name in the sheet."),
    (r"frame", "fix", "Give the number of the frame to use in the sheet's `frame` column."),
    (r"side of the body|for a side", "check", "Check the laterality in the sheet and in the image's header."),
    (r"no image belongs|like a mask", "check", "If it is a mask, name it after its image, as <image>_mask."),
    (r"DICOM modality", "check", "If it should be used, add its modality to data.modalities."),
    (r"site is not given", "fix", "Fill in its site in the sheet."),
    (r"sheet of folds", "check", "If it should be used, add it to the sheet of folds."),
    (r"no label was taken", "check", "If it is a label sheet, head its columns `path` and `label`."),
    (r"not a PNG.*Export|not an image of a known|MPEG|above|more than", "fix", "Export it in a form that can be read."),
    (r"not a PNG|not a scan|holds no image", "none", "Nothing, unless it is a scan. Then export it as PNG or DICOM."),
)


@dataclass(frozen=True)
class Problem:
    """A finding about a file, or about a `row` of a `sheet`. Copies of one image have the same `set` number."""

    finding: str
    action: Action
    remedy: str
    path: str
    label: str = ""
    sheet: str = ""
    row: int | None = None
    set: int | None = None


def list_problems(table: Table, audit: DataAudit) -> list[Problem]:
    """All problems, those to fix first."""
    problems = [_problem(row.note, row.path, row.label) for row in table.rows if row.note]
    problems += [_problem(unused.reason, unused.path, "", unused.sheet, unused.row) for unused in table.unused]
    for number, indices in enumerate(audit.duplicates, 1):
        rows = [table.rows[index] for index in indices]
        for finding in findings_of_copies(rows):
            problems += [_problem(finding, row.path, row.label, set_number=number) for row in rows]
    problems += [_problem(NO_PATIENT, row.path, row.label) for row in table.rows if row.usable and not row.patients]
    return sorted(problems, key=lambda problem: (("fix", "check", "none").index(problem.action), problem.finding))


def findings_of_copies(rows: Sequence[Row]) -> Iterator[str]:
    """What there is to say about a set of near-duplicates."""
    patients = {frozenset(row.patients) for row in rows if row.patients}
    has_conflict = len({row.label for row in rows}) > 1
    is_shared = any(first.isdisjoint(second) for first, second in combinations(patients, 2))
    yield from [CONFLICT] * has_conflict + [SHARED_IMAGE] * is_shared or [DUPLICATE]


def _problem(
    finding: str, path: str, label: str, sheet: str = "", row: int | None = None, set_number: int | None = None
) -> Problem:
    return Problem(finding, *_action_and_remedy(finding), path, label, sheet, row, set_number)


@lru_cache
def _action_and_remedy(finding: str) -> tuple[Action, str]:
    matches = ((action, remedy) for pattern, action, remedy in _REMEDIES if re.search(pattern, finding))
    return next(matches, ("check", "If it should be used, correct what the finding names."))
