"""Finds and removes what is drawn on an ultrasound scan: calipers, text, pictograms and Doppler colour.

Ink, the pixels of these marks, differs from tissue in one of three ways. It has a colour of its own, it is perfectly
flat, or it is sharper than an ultrasound beam can resolve, above all from side to side. Nothing is fitted, so no style
of mark is favoured.
"""

from typing import NamedTuple

import cv2
import numpy as np

from oncoflow.images.grey import to_grey

_COLOUR_DISTANCE, _FAINT_COLOUR_DISTANCE = 18, 11
_MIN_INK = 110
# A stroke's contrast must exceed both a number of grey levels and a multiple of the tissue's own 98th percentile.
_MIN_CONTRAST_ACROSS, _MULTIPLE_ACROSS = 30, 2.3
_MIN_CONTRAST_DOWN, _MULTIPLE_DOWN = 90, 3.3
_MIN_CONTRAST = 20
_MAX_SIDE = 1280  # Strokes are a few pixels wide at a screen's resolution, so a larger image is reduced to it.


class Ink(NamedTuple):
    """Masks of the sharp strokes, of the coloured pixels, and of solid areas such as a pictogram or Doppler flow."""

    strokes: np.ndarray
    coloured: np.ndarray
    solid: np.ndarray


def without_marks(pixels: np.ndarray) -> np.ndarray:
    """A scan in grey, with its marks filled in from the tissue around them."""
    pixels = np.ascontiguousarray(at_screen_size(pixels))
    grey = to_grey(pixels)
    return _inpainted(grey, _mask_of(find_ink(pixels, grey), grey))


def at_screen_size(pixels: np.ndarray) -> np.ndarray:
    """An image, reduced if it is larger than any scanner's screen."""
    height, width = pixels.shape[:2]
    if (factor := _MAX_SIDE / max(height, width)) >= 1:
        return pixels
    step = max(1, int(1 / factor) // 2)
    size = max(1, round(factor * width)), max(1, round(factor * height))
    return cv2.resize(pixels[::step, ::step], size, interpolation=cv2.INTER_AREA)


def find_ink(pixels: np.ndarray, grey: np.ndarray) -> Ink:
    """The marks of a scan, by kind, given its pixels and the same in grey."""
    solid = (_morph(grey, cv2.MORPH_GRADIENT, 7, 7) == 0) & (grey > 40) & (grey < 250)
    coloured = np.zeros(grey.shape, bool)
    if pixels.ndim == 3:
        distance = colour_distance(pixels)
        coloured = distance > _COLOUR_DISTANCE
        solid |= _morph(distance > _FAINT_COLOUR_DISTANCE, cv2.MORPH_OPEN, 7, 7).view(bool)
    if solid.any():  # A pictogram is a solid area with lines on it and a border around it.
        solid = _morph(_morph(solid, cv2.MORPH_CLOSE, 21, 21), cv2.MORPH_DILATE, 7, 7).view(bool)
    return Ink(_strokes(grey), coloured, solid)


def _mask_of(ink: Ink, grey: np.ndarray) -> np.ndarray:
    """A mask of bytes that is 1 on every mark and on the pixels next to it, which anti-aliasing alters."""
    marks = np.any(ink, axis=0)
    # Some scanners outline their marks in black.
    is_outline = (grey < 40) & (_morph(grey, cv2.MORPH_CLOSE, 5, 5) > _MIN_INK // 2)
    marks |= is_outline & _morph(marks, cv2.MORPH_DILATE, 5, 5).view(bool)
    return _morph(marks, cv2.MORPH_DILATE, 3, 3)


def _strokes(grey: np.ndarray) -> np.ndarray:
    """The thin bright strokes, grown from their sharpest pixels along neighbours that are as bright."""
    thin, across = _morph(grey, cv2.MORPH_TOPHAT, 7, 7), _morph(grey, cv2.MORPH_TOPHAT, 1, 5)
    step_across, step_down = (grey - _morph(grey, cv2.MORPH_ERODE, *shape) for shape in ((1, 3), (3, 1)))
    seeds = np.minimum(across, cv2.add(step_across, step_across)) > _threshold(
        across, _MIN_CONTRAST_ACROSS, _MULTIPLE_ACROSS
    )
    # Fascia is thin and bright too, so a horizontal stroke must be far sharper than the tissue, or perfectly even.
    step_down, is_even = np.minimum(step_down, thin), _morph(grey, cv2.MORPH_GRADIENT, 1, 7) == 0
    seeds |= (step_down > _threshold(step_down, _MIN_CONTRAST_DOWN, _MULTIPLE_DOWN)) | (
        is_even & (step_down > _MIN_CONTRAST) & (thin > 40)
    )
    seeds &= grey > _MIN_INK
    ink = _morph(grey * seeds, cv2.MORPH_DILATE, 11, 11)
    return seeds | ((ink > 0) & (grey >= ink - 12) & (thin > _MIN_CONTRAST))


def colour_distance(pixels: np.ndarray) -> np.ndarray:
    """How far each pixel's colour is from the greys of an RGB scan, which a scanner may tint."""
    red, green, blue = cv2.split(pixels)
    chroma = [cv2.subtract(channel, green, dtype=cv2.CV_32F) for channel in (red, blue)]
    is_lit = green[::8, ::8] >= np.quantile(green[::8, ::8], 0.7)
    first, second = (1.5 * float(np.median(plane[::8, ::8][is_lit])) for plane in chroma)
    if first or second:  # The tint's strength varies with brightness, so any strength up to this one is a grey.
        strength = (cv2.addWeighted(chroma[0], first, chroma[1], second, 0) / (first**2 + second**2)).clip(0, 1)
        chroma = [cv2.scaleAdd(strength, -tint, plane) for tint, plane in zip((first, second), chroma, strict=True)]
    return cv2.magnitude(*chroma)


def _inpainted(grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fill a mask by normalised convolution, from coarse to fine. The cost does not depend on the mask's area."""
    if not mask.any() or mask.all():
        return grey
    weights = (1 - mask).astype(np.float32)
    levels = [(grey * weights, weights)]
    while levels[-1][1].min() < 0.02 and min(levels[-1][1].shape) > 1:
        levels.append((cv2.pyrDown(levels[-1][0]), cv2.pyrDown(levels[-1][1])))
    filled = np.full((1, 1), grey.mean(), np.float32)
    for values, weights in reversed(levels):
        # Tissue lies in layers, so a pixel is filled mostly from those beside it.
        values, weights = (cv2.GaussianBlur(plane, (11, 5), 2.5, sigmaY=0.7) for plane in (values, weights))
        filled = (values + 0.02 * cv2.resize(filled, values.shape[::-1])) / (weights + 0.02)
    return np.where(mask, cv2.convertScaleAbs(filled), grey)


def _threshold(contrast: np.ndarray, floor: float, multiple: float) -> float:
    counts = np.bincount(contrast[::3, ::3].ravel()).cumsum()
    return max(floor, multiple * int(np.searchsorted(counts, 0.98 * counts[-1])))


def _morph(image: np.ndarray, operation: int, height: int, width: int) -> np.ndarray:
    return cv2.morphologyEx(image.view(np.uint8), operation, np.ones((height, width), np.uint8))
