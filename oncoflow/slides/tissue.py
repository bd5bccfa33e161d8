"""Tissue against glass."""

import cv2
import numpy as np

# Glass is grey, whatever its brightness, and so are dust, shadows and a scanner's black padding.
MIN_CHROMA = 15
# Spaces up to this wide, between cells or fibres, are part of the tissue. Necrosis is full of them.
_GAP_MICRONS = 60
_SPECK_MICRONS = 20


def chroma(pixels: np.ndarray) -> np.ndarray:
    """How far each RGB pixel is from grey."""
    red, green, blue = cv2.split(pixels)
    return cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)


def tissue_mask(pixels: np.ndarray, mpp: float) -> np.ndarray:
    """Where a stained picture holds tissue."""
    mask: np.ndarray = (chroma(pixels) >= MIN_CHROMA).astype(np.uint8)
    for operation, microns in ((cv2.MORPH_CLOSE, _GAP_MICRONS), (cv2.MORPH_OPEN, _SPECK_MICRONS)):
        side = int(microns / mpp) | 1
        mask = cv2.morphologyEx(mask, operation, np.ones((side, side), np.uint8))
    return mask > 0
