"""Measures the scan and the marks in each ultrasound image at ingestion, and keeps pictures of some for the audit.

The scan is the part of the scanner's screen that shows tissue. Marks are burnt-in calipers, text and Doppler colour,
and a spot is one small mark.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from oncoflow.artifacts.table import Marks, Row
from oncoflow.data.labels.modalities import described_codes
from oncoflow.images.grey import to_grey
from oncoflow.images.header import WHOLE_IMAGE, Region
from oncoflow.images.marks import at_screen_size, find_ink
from oncoflow.images.preprocess import CropWindow, find_windows
from oncoflow.images.thumbnails import thumbnail
from oncoflow.study.inputs import Preprocess
from oncoflow.study.schema import Study

PREVIEWS_FILE = "previews.json"
"""Pictures of images that have marks or colour, by pixel digest."""

_PREVIEWS_PER_CLASS = 8
_SPOT_AREAS = 8, 600  # In pixels: from a caliper to a word.
_SPOT_MARGIN = 0.04  # Logos and the skin line lie at the edges.


class ScreenSettings(NamedTuple):
    """The parts of a study that these measurements depend on."""

    is_ultrasound: bool
    finds_scan: bool

    @classmethod
    def of(cls, study: Study) -> "ScreenSettings":
        """The settings of a study."""
        finds_scan = study.preprocess.crop == "scan"
        return cls(finds_scan or study.preprocess.remove_marks or "US" in described_codes(study.modality), finds_scan)


def measure_screen(pixels: np.ndarray, regions: Sequence[Region], settings: ScreenSettings) -> tuple[Region, Marks]:
    """Where an image's scan lies, and its marks. `regions` are DICOM's ultrasound regions."""
    scan, marks = WHOLE_IMAGE, Marks()
    if settings.finds_scan:
        scan = CropWindow.around(find_windows(pixels, Preprocess(crop="scan"), regions)).region
    if settings.is_ultrasound:
        stroke_spots, coloured_spots, coloured_share = _find_spots(_cropped(pixels, scan))
        marks = Marks(len(stroke_spots), len(coloured_spots), round(coloured_share, 4))
    return scan, marks


def write_previews(folder: Path, rows: Sequence[Row], read: Callable[[Row], np.ndarray]) -> None:
    """Save pictures of each class's images with the most marks and the most colour. Marks are circled."""
    by_class = defaultdict(list)
    for row in rows:
        if row.usable and any(row.marks):
            by_class[row.label].append(row)
    previews = {}
    for candidates in by_class.values():
        for order in (lambda row: row.marks.spots, lambda row: row.marks.coloured_share):
            for row in filter(order, sorted(candidates, key=order)[-_PREVIEWS_PER_CLASS:]):
                previews[row.pixel_digest] = _preview(_cropped(read(row), row.scan))
    (folder / PREVIEWS_FILE).write_text(json.dumps(previews))


def _preview(scan: np.ndarray) -> str:
    picture = scan.copy() if scan.ndim == 3 else cv2.cvtColor(scan, cv2.COLOR_GRAY2RGB)
    for x, y in np.concatenate(_find_spots(scan)[:2]).round().astype(int).tolist():
        cv2.circle(picture, (x, y), 18, (255, 60, 160), 2, cv2.LINE_AA)
    return thumbnail(picture, 440)


def _cropped(pixels: np.ndarray, scan: Region) -> np.ndarray:
    return at_screen_size(np.ascontiguousarray(CropWindow.of(pixels, *scan).crop(pixels)))


def _find_spots(scan: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The centres of the small sharp marks and of the small coloured ones, and the share of the scan in colour."""
    ink = find_ink(scan, to_grey(scan))
    # A scanner draws its pictogram on every image, so the lines on it and beside it are not counted.
    elsewhere = cv2.dilate(ink.solid.view(np.uint8), np.ones((9, 9), np.uint8)) == 0
    return _centres(ink.strokes & elsewhere), _centres(ink.coloured & elsewhere), float(ink.coloured.mean())


def _centres(mask: np.ndarray) -> np.ndarray:
    if not mask.any():
        return np.zeros((0, 2))
    joined = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    # On a nearly empty mask, this algorithm takes a third of the time of the default one.
    _, _, statistics, centres = cv2.connectedComponentsWithStatsWithAlgorithm(joined, 8, cv2.CV_32S, cv2.CCL_GRANA)
    areas, heights = statistics[1:, cv2.CC_STAT_AREA], statistics[1:, cv2.CC_STAT_HEIGHT]
    is_inside = (np.abs(centres[1:] / mask.shape[::-1] - 0.5) < 0.5 - _SPOT_MARGIN).all(1)
    return centres[1:][(areas >= _SPOT_AREAS[0]) & (areas <= _SPOT_AREAS[1]) & (heights >= 5) & is_inside]
