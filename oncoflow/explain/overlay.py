"""Draws an attribution map over its image, in a colour and a strength that follow the evidence."""

from functools import cache

import cv2
import numpy as np
from PIL import Image

_MAX_OPACITY = 0.65
# Warm colours are kept for evidence of cancer. Each ramp runs from weak to strong evidence.
_FOR_CANCER, _FOR_OTHER = ((255, 210, 0), (230, 0, 30)), ((90, 220, 255), (0, 110, 255))
_AGAINST = (150, 70, 220)


def overlay(pixels: np.ndarray, values: np.ndarray, *, signed: bool, probability: float, is_cancer: bool) -> np.ndarray:
    """An RGB image that is tinted where the map, of the same size, is not zero.

    A map has no absolute scale, so its peak is drawn as strongly as its class is probable.
    """
    scaled = probability * values / (np.abs(values).max() or 1)
    levels = np.rint(127 * (1 + (scaled if signed else scaled.clip(min=0)))).astype(np.uint8)
    tint = Image.fromarray(_palette(is_cancer).take(levels, axis=0))
    return np.asarray(Image.alpha_composite(Image.fromarray(pixels).convert("RGBA"), tint).convert("RGB"))


@cache
def _palette(is_cancer: bool) -> np.ndarray:
    """The RGBA of 255 levels of evidence, from -1 to 1."""
    evidence = np.linspace(-1, 1, 255)[:, None]
    weak, strong = np.array(_FOR_CANCER if is_cancer else _FOR_OTHER)
    colours = np.where(evidence < 0, _AGAINST, weak + (strong - weak) * evidence)
    return np.hstack([colours, 255 * _MAX_OPACITY * np.abs(evidence)]).round().astype(np.uint8)


def png(pixels: np.ndarray) -> bytes:
    """Pixels as a PNG file, compressed for speed."""
    return cv2.imencode(".png", pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
