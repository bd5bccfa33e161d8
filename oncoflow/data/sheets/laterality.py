"""The side of the body that a label or an image belongs to."""

import re
from pathlib import Path

from oncoflow.study.base import normalise_text

BOTH = "B"

_WORDS = {"L": r"l|lt|left|l(cc|mlo)", "R": r"r|rt|right|r(cc|mlo)", BOTH: r"b|both|bilateral"}


def side_in(text: str) -> str:
    """`L`, `R` or `BOTH` if a cell names a side, or else an empty string."""
    words = normalise_text(text).split()
    sides = {side for side in "LR" if any(re.fullmatch(_WORDS[side], word) for word in words)}
    return BOTH if len(sides) > 1 or re.fullmatch(_WORDS[BOTH], normalise_text(text)) else "".join(sides)


def side_of_image(name: str, path: Path) -> str:
    """`L` or `R`, from an image's DICOM header or else its file name, or an empty string."""
    from oncoflow.images.dicom import read_header

    return read_header(path).laterality or side_in(name.rpartition("/")[2].rpartition(".")[0]).replace(BOTH, "")
