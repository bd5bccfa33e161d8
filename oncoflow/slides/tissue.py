"""Segments tissue from the glass background."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

# Bounds of the chroma threshold, in eight-bit levels. Clean glass gets the lower one, and noisy glass the upper.
_MIN_CHROMA, _MAX_CHROMA = 6, 15
# Spaces up to this wide, between cells or fibres, are part of the tissue. Necrosis is full of them.
_GAP_MICRONS = 60
_SPECK_MICRONS = 20
_MIN_GLASS_LEVEL, _MAX_GLASS_TEXTURE, _MAX_GLASS_TINT = 170, 3, 60


@dataclass(frozen=True)
class Background:
    """The colour of a slide's background, and the chroma that sets stain apart from it.

    Dust, shadows and a scanner's padding only darken the glass, or are grey, so none of them counts as stain.
    """

    colour: tuple[float, float, float] = (255, 255, 255)
    threshold: float = _MIN_CHROMA

    @classmethod
    def estimate(cls, patches: Sequence[np.ndarray]) -> "Background":
        """Estimate the background from a slide's brightest patches without texture. With none, it is white."""
        flat = [patch for patch in patches if _may_be_glass(patch)]
        flat = [patch for patch in flat if patch.min() < 255] or flat  # What was not scanned is pure white.
        if not flat:
            return cls()
        brightest = np.quantile([patch.mean() for patch in flat], 0.9)
        pixels = np.concatenate([patch.reshape(-1, 1, 3) for patch in flat if patch.mean() > brightest - 4])
        red, green, blue = np.median(pixels, axis=(0, 1)).tolist()
        noise = np.quantile(cls((red, green, blue)).chroma(pixels), 0.999)
        return cls((red, green, blue), float(np.clip(1.5 * noise, _MIN_CHROMA, _MAX_CHROMA)))

    def chroma(self, pixels: np.ndarray) -> np.ndarray:
        """How far each RGB pixel is from every shade of the glass, and of grey."""
        planes = cv2.split(pixels)
        if max(self.colour) - min(self.colour) < 1:
            return _channel_range(planes)
        gains = [min(self.colour) / level for level in self.colour]
        balanced = [cv2.convertScaleAbs(plane, alpha=gain) for plane, gain in zip(planes, gains, strict=True)]
        return cv2.min(_channel_range(balanced), _channel_range(planes))

    def tissue(self, pixels: np.ndarray, mpp: float) -> np.ndarray:
        """The tissue mask of a stained image."""
        # The colour noise of single pixels would join up into tissue, so faint stain must span several.
        smooth = self.chroma(cv2.blur(pixels, (3, 3))) >= self.threshold
        mask: np.ndarray = (smooth & (self.chroma(pixels) >= self.threshold)).astype(np.uint8)
        for operation, microns in ((cv2.MORPH_CLOSE, _GAP_MICRONS), (cv2.MORPH_OPEN, _SPECK_MICRONS)):
            side = int(microns / mpp) | 1
            mask = cv2.morphologyEx(mask, operation, np.ones((side, side), np.uint8))
        return mask > 0


def _channel_range(planes: Sequence[np.ndarray]) -> np.ndarray:
    red, green, blue = planes
    return cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)


def _may_be_glass(patch: np.ndarray) -> bool:
    """A lamp tints glass yellow or blue. Haematoxylin and eosin absorb green most, so a flat pink patch is tissue."""
    red, green, blue = colour = patch.mean(axis=(0, 1))
    is_flat = cv2.blur(patch[..., 1], (3, 3)).std() < _MAX_GLASS_TEXTURE
    is_stained = green < min(red, blue) - 2 or np.ptp(colour) > _MAX_GLASS_TINT
    return bool(is_flat and colour.min() > _MIN_GLASS_LEVEL and not is_stained)
