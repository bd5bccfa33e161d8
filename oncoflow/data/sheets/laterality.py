"""Laterality: the side of the body that a label or an image belongs to."""

import re
import unicodedata
from pathlib import Path

from oncoflow.study.base import normalise_text

BOTH = "B"

_PATTERNS = {"L": r"l|lt|left|l(cc|mlo)", "R": r"r|rt|right|r(cc|mlo)", BOTH: r"b|both|bilateral"}


def parse_laterality(text: str) -> str:
    """`L`, `R` or `BOTH` if the text names a side of the body, or else an empty string."""
    text = normalise_text(unicodedata.normalize("NFKC", text))
    words = text.split()
    lateralities = {code for code in "LR" if any(re.fullmatch(_PATTERNS[code], word) for word in words)}
    return BOTH if len(lateralities) > 1 or re.fullmatch(_PATTERNS[BOTH], text) else "".join(lateralities)


def image_laterality(name: str, path: Path) -> str:
    """`L` or `R`, from an image's DICOM header or else its file name, or an empty string."""
    from oncoflow.images.dicom_tags import read_header

    return read_header(path).laterality or parse_laterality(name.rpartition("/")[2].rpartition(".")[0]).replace(
        BOTH, ""
    )
