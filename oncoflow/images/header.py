"""The DICOM tags that oncoflow uses, and detection of DICOM files."""

from dataclasses import dataclass
from typing import NamedTuple

# A file with no preamble starts with an element of group 0002 or 0008, whose number is small.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


class Region(NamedTuple):
    """A rectangle, in fractions of an image's height and width."""

    top: float
    bottom: float
    left: float
    right: float


@dataclass(frozen=True)
class Header:
    """The patient's id, the study's UID, the modality's code and the laterality, `L` or `R`. Any may be empty.

    `regions` are the parts of an ultrasound screen that show tissue.
    """

    patient: str = ""
    exam: str = ""
    modality: str = ""
    laterality: str = ""
    regions: tuple[Region, ...] = ()


def is_dicom(head: bytes) -> bool:
    """Whether a file's first 132 bytes are those of DICOM, with or without its preamble."""
    return head[128:132] == b"DICM" or (
        len(head) > 128 and head[:2] in _FIRST_GROUPS and head[2] < 0x19 and not head[3]
    )
