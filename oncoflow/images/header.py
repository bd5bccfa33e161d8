"""The DICOM tags that oncoflow uses, and detection of DICOM files."""

from dataclasses import dataclass
from typing import NamedTuple

MANUFACTURER = "oncoflow"
"""The Manufacturer tag of the DICOM objects that oncoflow writes, by which it recognises them."""

MAX_MM_PER_PIXEL = 10

# A file with no preamble starts with an element of group 0002 or 0008, whose number is small.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


class Region(NamedTuple):
    """A rectangle, in fractions of an image's height and width."""

    top: float
    bottom: float
    left: float
    right: float

    def holds(self, x: float, y: float) -> bool:
        """Whether a point, in fractions of the image, lies in this region."""
        return self.left <= x <= self.right and self.top <= y <= self.bottom

    def contains(self, other: "Region") -> bool:
        """Whether all of another region lies in this one."""
        return self.holds(other.left, other.top) and self.holds(other.right, other.bottom)


WHOLE_IMAGE = Region(0, 1, 0, 1)


class Scale(NamedTuple):
    """The size of a stored pixel within a region."""

    region: Region
    height_mm: float
    width_mm: float


@dataclass(frozen=True)
class Header:
    """The patient's id, the DICOM study's UID, the modality's code and the laterality, `L` or `R`. Any may be empty.

    `regions` are the parts of an ultrasound screen that show tissue. `is_own_result` says that oncoflow wrote
    the file.
    """

    patient: str = ""
    exam: str = ""
    modality: str = ""
    laterality: str = ""
    regions: tuple[Region, ...] = ()
    scales: tuple[Scale, ...] = ()
    is_own_result: bool = False


def is_dicom(head: bytes) -> bool:
    """Whether a file's first 132 bytes are those of DICOM, with or without its preamble."""
    return head[128:132] == b"DICM" or (
        len(head) > 128 and head[:2] in _FIRST_GROUPS and head[2] < 0x19 and not head[3]
    )
