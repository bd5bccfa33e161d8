"""Leaves out DICOM images of another modality than that of the study, which here is the run's configuration."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from oncoflow.artifacts.table import Row
from oncoflow.errors import OncoflowError
from oncoflow.images.header import Header
from oncoflow.study.schema import Study

UNSPECIFIC_CODES = frozenset({"", "OT", "SC"})
# Patterns for a study's `modality` text, and the DICOM codes that each allows.
_CODES_BY_PATTERN = {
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
    codes = {row.path: code for row in usable if (code := headers[row.path].modality) not in UNSPECIFIC_CODES}
    if codes:
        allowed = {code.upper() for code in study.data.modalities} or _expected_codes(
            Counter(codes.values()), usable, study
        )
        for row in usable:
            if row.path in codes and codes[row.path] not in allowed:
                code = codes[row.path] if re.fullmatch("[A-Z]{2,8}", codes[row.path]) else "another"
                row.exclude(f"Its DICOM modality is {code}, not the study's (data.modalities).")


def described_codes(modality: str) -> set[str]:
    """The DICOM codes that a study's `modality` text describes."""
    return set().union(
        *(codes for pattern, codes in _CODES_BY_PATTERN.items() if re.search(pattern, modality, re.IGNORECASE))
    )


def _expected_codes(counts: Counter[str], rows: Sequence[Row], study: Study) -> set[str]:
    """The DICOM codes that fit the study's `modality`, if any image may have one, or else the majority's codes."""
    described = described_codes(study.modality)
    if described and (described & counts.keys() or counts.total() < len(rows)):
        return described
    code_groups = [next((codes for codes in _CODES_BY_PATTERN.values() if code in codes), {code}) for code in counts]
    commonest = max(code_groups, key=lambda codes: sum(counts[code] for code in codes))
    share = sum(counts[code] for code in commonest) / counts.total()
    if share < 0.6:
        raise OncoflowError(
            "The DICOM images are of several modalities, and the study does not say which is its own. Name it, as in "
            "--set 'data.modalities=[US]'."
        )
    # A few slices of a volume among 2-D images of no stated modality are there by mistake, so they are excluded.
    return set() if commonest <= {"CT", "MR", "PT", "NM"} and counts.total() < len(rows) / 4 else commonest
