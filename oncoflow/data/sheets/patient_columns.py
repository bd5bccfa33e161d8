"""Finds a label sheet's column of patient ids, and fills the blanks that merged cells leave in it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from oncoflow.store.pseudonyms import canonical_id
from oncoflow.study.base import normalise_text

_PERSON = "patient|pacient|paziente|pacjent|subject|subj|participant|proband|person|case|pat|pt|mrn|nhs"
_IDENTIFIER = (
    "id|identifier|identification|ref|reference|number|numero|número|num|nummer|no|nr|n|code|key|uid|name|pseudonym"
)
_FILLER = "anon|anonymous|anonymised|anonymized|hashed|unique|study|hospital|local|s|de|du|del"
_HEADING = re.compile(
    rf"({_IDENTIFIER}|{_FILLER})*(({_PERSON})(e|en|s)?|medicalrecord|chart|(anon|hospital)(?={_IDENTIFIER})|pseudonym)"
    rf"({_IDENTIFIER}|{_FILLER})*\d?"
)
_MAX_HEADING_LENGTH = 40
_MIN_PATIENTS, _MAX_IMAGES_PER_PATIENT = 10, 30


def patient_columns(header: Sequence[str]) -> list[int]:
    """The columns whose heading only identifies a person, such as `Patient Ref` but not `Patient Age`."""
    headings = (normalise_text(cell).replace(" ", "") for cell in header)
    return [
        index for index, text in enumerate(headings) if len(text) < _MAX_HEADING_LENGTH and _HEADING.fullmatch(text)
    ]


def find_patient_ids(
    header: Sequence[str],
    cells_of: Callable[[int], Sequence[str]],
    labels: Sequence[str],
    column: int | None,
    unused: Sequence[int],
    *,
    is_named: bool,
) -> tuple[list[str], str]:
    """Each row's patient id, and the heading of its column if that was inferred from the values.

    `column` is the one that the user configured, if `is_named`, or else the one with a patient's or a case's heading.
    """
    if column is None:
        for index in unused:
            if _looks_like_ids(ids := fill_merged_ids(cells_of(index)), labels):
                return ids, header[index] or str(index + 1)
        return [""] * len(labels), ""
    ids = fill_merged_ids(cells_of(column))
    if not is_named and _is_case_heading(header[column]):
        # A patient may have several cases, so a column of patients goes first, unless it is empty or constant.
        for index in patient_columns(header):
            patients = fill_merged_ids(cells_of(index))
            if not _is_case_heading(header[index]) and len(set(map(canonical_id, patients)) - {""}) > 1:
                return _patients_of_cases(patients, ids), ""
    return ids, ""


def _is_case_heading(heading: str) -> bool:
    return "case" in normalise_text(heading).replace(" ", "")


def _patients_of_cases(patients: Sequence[str], cases: Sequence[str]) -> list[str]:
    """Each row's patient id. A row without one takes that of another row of its case, or else its case's id."""
    rows = list(zip(patients, cases, strict=True))
    by_case = {canonical_id(case): patient for patient, case in rows if canonical_id(patient) and canonical_id(case)}
    taken = set(map(canonical_id, patients))
    for _, case in rows:
        if canonical_id(case):  # The prefix keeps case 7 apart from patient 7.
            by_case.setdefault(canonical_id(case), case if canonical_id(case) not in taken else f"case:{case}")
    return [patient if canonical_id(patient) else by_case.get(canonical_id(case), "") for patient, case in rows]


def fill_merged_ids(cells: Sequence[str]) -> list[str]:
    """A column of ids, with its blanks filled if each id appears only in its patient's first row.

    That is how Excel saves merged cells as CSV.
    """
    starts = [index for index, cell in enumerate(cells) if cell]
    lengths = [end - start for start, end in zip(starts, [*starts[1:], len(cells)], strict=False)]
    is_merged = starts[:1] == [0] and len({cells[index] for index in starts}) == len(starts) > 1
    if not (
        is_merged
        and max(lengths) <= _MAX_IMAGES_PER_PATIENT
        and sum(length > 1 for length in lengths) >= len(starts) / 4
    ):
        return list(cells)
    return [cells[start] for start, length in zip(starts, lengths, strict=True) for _ in range(length)]


def _looks_like_ids(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether a column with an unknown heading holds many codes that each recur a few times, as patient ids do."""
    counts = Counter(cell for cell in cells if canonical_id(cell))
    if not (max(_MIN_PATIENTS, len(cells) / _MAX_IMAGES_PER_PATIENT) <= len(counts) <= 0.9 * counts.total()):
        return False
    if max(counts.values()) > max(3, len(cells) / 8) or not all(re.search(r"\d", cell) for cell in counts):
        return False
    if not all(re.fullmatch(r"-?\d{1,4}([.,]\d+)? ?[a-z]{0,5}", cell, re.IGNORECASE) for cell in counts):
        return True
    # Short numbers may be ages or sizes. Those recur by chance, so a repeated value tends to have several labels.
    labels_by_value = defaultdict(set)
    for cell, label in zip(cells, labels, strict=True):
        if counts[cell] > 1:
            labels_by_value[cell].add(label)
    return sum(len(value_labels) == 1 for value_labels in labels_by_value.values()) >= 0.9 * len(labels_by_value)
