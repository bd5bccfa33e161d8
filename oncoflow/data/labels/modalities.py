"""Leaves out DICOM images of another modality than the study's."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from oncoflow.artifacts.table import Row
from oncoflow.errors import OncoflowError
from oncoflow.images.header import Header
from oncoflow.study.schema import Study

_UNSPECIFIC = frozenset({"", "OT", "SC"})
# The words of a study's `modality`, and the DICOM codes that they allow.
_KINDS = {
    r"ultraso|sonogra": {"US"},
    r"mammogra": {"MG"},
    r"x.?ray|radiogra": {"CR", "DX", "RG"},
    r"histolog|patholog|microscop": {"SM", "GM", "XC"},
    r"\bct\b": {"CT"},
    r"\bmri?\b": {"MR"},
}


def exclude_other_modalities(rows: Sequence[Row], headers: Mapping[str, Header], study: Study) -> None:
    """Exclude each row whose header names another modality. One that names none is kept."""
    usable = [row for row in rows if row.usable]
    codes = {row.path: code for row in usable if (code := headers[row.path].modality) not in _UNSPECIFIC}
    if codes:
        allowed = {code.upper() for code in study.data.modalities} or _expected(Counter(codes.values()), usable, study)
        for row in usable:
            if row.path in codes and codes[row.path] not in allowed:
                code = codes[row.path] if re.fullmatch("[A-Z]{2,8}", codes[row.path]) else "another"
                row.exclude(f"Its DICOM modality is {code}, not the study's (data.modalities).")


def _expected(counts: Counter[str], rows: Sequence[Row], study: Study) -> set[str]:
    """The modalities that the study describes, if any image may be of them, or else that of most images."""
    named = set().union(*(codes for words, codes in _KINDS.items() if re.search(words, study.modality, re.IGNORECASE)))
    if named and (named & counts.keys() or counts.total() < len(rows)):
        return named
    kinds = [next((codes for codes in _KINDS.values() if code in codes), {code}) for code in counts]
    commonest = max(kinds, key=lambda codes: sum(counts[code] for code in codes))
    share = sum(counts[code] for code in commonest) / counts.total()
    if share < 0.6:
        raise OncoflowError(
            "The DICOM images are of several modalities, and the study does not say which is its own. Name it, as in "
            "--set 'data.modalities=[US]'."
        )
    # A few slices of a volume among flat images of no stated modality are strays.
    return set() if commonest <= {"CT", "MR", "PT", "NM"} and counts.total() < len(rows) / 4 else commonest
