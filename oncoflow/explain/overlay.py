"""Draws an attribution map over its image."""

import cv2
import numpy as np
from PIL import Image

_MAX_OPACITY = 0.6


def _palette(stops: list[tuple[int, int, int, float]]) -> np.ndarray:
    positions = np.linspace(0, 255, len(stops))
    return np.stack([np.interp(np.arange(256), positions, channel) for channel in zip(*stops, strict=True)], 1).astype(
        np.uint8
    )


_ALPHA = 255 * _MAX_OPACITY
_HEAT = _palette([(255, 230, 0, 0), (255, 190, 0, _ALPHA * 0.7), (255, 110, 0, _ALPHA * 0.9), (230, 0, 30, _ALPHA)])
_BLUE_RED = _palette(
    [
        (0, 110, 255, _ALPHA),
        (0, 110, 255, _ALPHA / 2),
        (128, 55, 140, 0),
        (255, 0, 30, _ALPHA / 2),
        (255, 0, 30, _ALPHA),
    ]
)


def overlay(pixels: np.ndarray, values: np.ndarray, *, signed: bool) -> np.ndarray:
    """An RGB image that is tinted only where the map, of the same size, is not zero."""
    scaled = values / (np.abs(values).max() or 1)
    levels = np.rint(255 * ((scaled + 1) / 2 if signed else scaled.clip(min=0))).astype(np.uint8)
    tint = Image.fromarray((_BLUE_RED if signed else _HEAT).take(levels, axis=0))
    return np.asarray(Image.alpha_composite(Image.fromarray(pixels).convert("RGBA"), tint).convert("RGB"))


def png(pixels: np.ndarray) -> bytes:
    """Pixels as a PNG file, compressed for speed."""
    return cv2.imencode(".png", pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
