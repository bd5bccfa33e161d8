"""Finds the ultrasound scan in a scanner's screen, or the two scans of a dual view.

Tissue varies both across and down an image. Margins and banners are flat, a grey bar varies in one direction, and text
is too thin to survive a morphological opening. Every rule is local and none depends on the screen's size, so a scan is
cropped alike with or without a frame around it.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from oncoflow.images.grey import to_grey
from oncoflow.images.header import Region

Box = tuple[slice, slice]
"""Rows and columns."""

_MAX_SIDE = 1600  # A larger image is searched at a lower resolution.
_MIN_SIDE = 48
_TEXT_STROKE, _NEIGHBOURHOOD = 5, 9
_BLACK, _FLAT = 5, 2
# A row or column with less tissue than this share of the fullest is a gap, or at the scan's edge is trimmed.
_GAP_SHARE, _EDGE_SHARE = 0.04, 0.2
_LARGE_SHARE = 0.3  # A block with less of the largest block's tissue is a thumbnail or a pictogram.
_SEAM_RATIO, _SEAM_BANDS, _WEAK_BANDS = 3, 6, 2


def find_scans(pixels: np.ndarray, regions: Sequence[Region] = ()) -> list[Box]:
    """The box of each scan, from left to right. The search stays inside the DICOM `regions`, if there are any."""
    height, width = pixels.shape[:2]
    areas = [
        (slice(round(top * height), round(bottom * height)), slice(round(left * width), round(right * width)))
        for top, bottom, left, right in regions
    ]
    scans = [
        (_shifted(rows, area[0].start), _shifted(columns, area[1].start))
        for area in areas
        for rows, columns in _search(pixels[area])
    ]
    scans = scans or _search(pixels) or [(slice(0, height), slice(0, width))]
    return sorted(scans, key=lambda box: box[1].start)


def _search(pixels: np.ndarray) -> list[Box]:
    if min(pixels.shape[:2]) < _MIN_SIDE:
        return []
    grey = to_grey(pixels)
    if (step := 1 + (max(grey.shape) - 1) // _MAX_SIDE) > 1:
        grey = grey[step // 2 :: step, step // 2 :: step]
    tissue = _tissue(grey)
    boxes = [_trimmed(tissue, box) for box in _largest_blocks(tissue)]
    if len(boxes) == 1:
        boxes = [_trimmed(tissue, half) for half in _halves(grey, boxes[0])]
    return [
        (_scaled(rows, step, pixels.shape[0]), _scaled(columns, step, pixels.shape[1]))
        for rows, columns in boxes
        if min(_length(rows), _length(columns)) >= _MIN_SIDE
    ]


def _tissue(grey: np.ndarray) -> np.ndarray:
    opened = cv2.morphologyEx(grey, cv2.MORPH_OPEN, np.ones((_TEXT_STROKE, _TEXT_STROKE), np.uint8))
    across, down = (
        cv2.morphologyEx(opened, cv2.MORPH_GRADIENT, np.ones(shape, np.uint8)) >= _FLAT
        for shape in ((1, _NEIGHBOURHOOD), (_NEIGHBOURHOOD, 1))
    )
    return across & down & (opened > _BLACK)


def _largest_blocks(tissue: np.ndarray) -> list[Box]:
    """The block with the most tissue, by cutting at gaps (an XY-cut), and any like it by its side."""
    rows = slice(0, len(tissue))
    for _ in range(2):
        if not (runs := _runs(tissue[rows].sum(0))):
            return []
        rows = _span_of_large_runs(tissue[:, runs[0]].sum(1))
    profile = tissue[rows].sum(0)
    largest, *others = _runs(profile)
    for other in others[:1]:
        if profile[other].sum() > _LARGE_SHARE * profile[largest].sum():
            if abs(_length(other) / _length(largest) - 1) < 0.15:
                return [(_span_of_large_runs(tissue[:, columns].sum(1)), columns) for columns in (largest, other)]
            # A shadow from the skin down has divided one scan.
            largest = slice(min(largest.start, other.start), max(largest.stop, other.stop))
    return [(rows, largest)]


def _span_of_large_runs(profile: np.ndarray) -> slice:
    """From the first to the last of a profile's large runs. A large cyst can divide a scan from side to side."""
    runs = _runs(profile)
    large = [run for run in runs if profile[run].sum() > _LARGE_SHARE * profile[runs[0]].sum()]
    return slice(min(run.start for run in large), max(run.stop for run in large))


def _runs(profile: np.ndarray) -> list[slice]:
    """The runs between a profile's gaps, the one with the most tissue first."""
    edges = np.flatnonzero(np.diff(profile > _GAP_SHARE * profile.max(), prepend=False, append=False))
    runs = [slice(int(start), int(stop)) for start, stop in edges.reshape(-1, 2)]
    return sorted(runs, key=lambda run: -int(profile[run].sum()))


def _trimmed(tissue: np.ndarray, box: Box) -> Box:
    def inside(span: slice, profile: np.ndarray) -> slice:
        kept = np.flatnonzero(profile >= _EDGE_SHARE * profile.max())
        return slice(span.start + int(kept[0]), span.start + int(kept[-1]) + 1)

    rows = inside(box[0], tissue[box].sum(1))
    return rows, inside(box[1], tissue[rows, box[1]].sum(0))


def _halves(grey: np.ndarray, box: Box) -> list[Box]:
    """A box, or its halves if the tissue breaks off along a vertical seam near its middle."""
    rows, columns = box
    if _length(rows) < _MIN_SIDE or _length(columns) < 4 * _MIN_SIDE:
        return [box]
    start, stop = (columns.start + round(share * _length(columns)) for share in (0.4, 0.6))
    # The opening removes a thin line, which may be a divider or only the side of a Doppler box.
    strip = cv2.morphologyEx(grey[rows, start:stop], cv2.MORPH_OPEN, np.ones((1, _TEXT_STROKE), np.uint8))
    strip = cv2.medianBlur(strip, 5).astype(np.int16)
    steps = np.array([part.mean(0) for part in np.array_split(np.abs(np.diff(strip, axis=1)), _SEAM_BANDS)])
    ratios = np.sort(steps / (np.median(steps, axis=1, keepdims=True) + 0.3), axis=0)
    # The seam need not show in the weakest bands of rows, which may be black on both sides.
    if ratios[_WEAK_BANDS, seam := int(ratios[_WEAK_BANDS].argmax())] < _SEAM_RATIO:
        return [box]
    return [(rows, slice(columns.start, start + seam + 1)), (rows, slice(start + seam + 1, columns.stop))]


def _length(span: slice) -> int:
    return span.stop - span.start


def _shifted(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)


def _scaled(span: slice, factor: int, limit: int) -> slice:
    return slice(span.start * factor, min(span.stop * factor, limit))
