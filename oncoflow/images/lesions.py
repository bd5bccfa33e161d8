"""A lesion's outline, and its diameters as a radiologist measures them."""

from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import BaseModel

from oncoflow.images.header import Scale

Point = tuple[float, float]
"""The x and y of a pixel's centre. The top left pixel is at 0, 0."""


class Lesion(BaseModel):
    """An outline in the pixels of the image as it is stored, and its two diameters, each with its end points.

    The perpendicular diameter is the longest chord at a right angle to the longest one. Millimetres are None unless
    the image's scale is known.
    """

    outline: list[tuple[int, int]]
    longest_px: float
    perpendicular_px: float
    longest_mm: float | None = None
    perpendicular_mm: float | None = None
    longest_ends: tuple[Point, Point]
    perpendicular_ends: tuple[Point, Point]

    @property
    def size(self) -> str:
        """Both diameters as text."""
        if self.longest_mm is None:
            return f"{self.longest_px:.0f} x {self.perpendicular_px:.0f} pixels"
        return f"{self.longest_mm:.1f} x {self.perpendicular_mm:.1f} mm"


def measure_lesions(mask: np.ndarray, scales: Sequence[Scale] = (), aspect: float = 1) -> list[Lesion]:
    """Each connected part of a mask, the longest first. `aspect` is the height of a pixel over its width."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    lesions = [_measure(contour[:, 0], mask.shape, scales, aspect) for contour in contours]
    return sorted(lesions, key=lambda lesion: -lesion.longest_px)


def lesions_mask(lesions: Sequence[Lesion], shape: Sequence[int]) -> np.ndarray:
    """A mask that is true inside each outline."""
    mask = np.zeros(shape[:2], np.uint8)
    for lesion in lesions:
        cv2.fillPoly(mask, [np.array(lesion.outline, np.int32)], (1,))
    return mask.view(bool)


def _measure(contour: np.ndarray, shape: Sequence[int], scales: Sequence[Scale], aspect: float) -> Lesion:
    pixel_mm = _pixel_size(contour.mean(0), shape, scales)
    pixel = np.array([1, aspect]) if pixel_mm is None else pixel_mm / pixel_mm[0]
    hull = cv2.convexHull(contour)[:, 0]
    distances = np.linalg.norm((hull[:, None] - hull) * pixel, axis=2)
    longest = hull[list(np.unravel_index(distances.argmax(), distances.shape))]
    perpendicular = _longest_chord(contour * pixel, (longest[1] - longest[0]) * pixel) / pixel
    fields: dict[str, object] = {}
    for name, ends in (("longest", longest), ("perpendicular", perpendicular)):
        span = (ends[1] - ends[0]).astype(float)
        span *= 1 + 1 / (np.linalg.norm(span) or 1)  # The lesion reaches half a pixel past each end's centre.
        fields |= {f"{name}_ends": ends.round(1).tolist(), f"{name}_px": round(max(1, np.linalg.norm(span)), 1)}
        if pixel_mm is not None:
            fields[f"{name}_mm"] = round(float(np.linalg.norm(span * pixel_mm)), 2)
    is_corner = (np.roll(contour, 1, 0) + np.roll(contour, -1, 0) != 2 * contour).any(1)
    return Lesion.model_validate(fields | {"outline": contour[is_corner if is_corner.any() else [0]].tolist()})


def _longest_chord(points: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The ends of a contour's longest chord at a right angle to the direction `across`."""
    axis = across / np.linalg.norm(across) if across.any() else np.array([1.0, 0.0])
    normal = np.array([-axis[1], axis[0]])
    strips, offsets = np.rint(points @ axis), points @ normal
    strip = max(np.unique(strips), key=lambda value: np.ptp(offsets[strips == value]))
    inside = offsets[strips == strip]
    return strip * axis + np.outer([inside.min(), inside.max()], normal)


def _pixel_size(centre: np.ndarray, shape: Sequence[int], scales: Sequence[Scale]) -> np.ndarray | None:
    """A pixel's width and height in millimetres at a point, if the regions that hold the point agree on them."""
    x, y = (centre + 0.5) / (shape[1], shape[0])
    sizes = [(scale.width_mm, scale.height_mm) for scale in scales if scale.region.holds(x, y)]
    return np.array(sizes[0]) if sizes and np.allclose(sizes, sizes[0], rtol=0.02) else None
