"""Takes a scanner's gain, contrast, depth compensation and speckle smoothing out of a picture.

The picture is split into bands of detail, and each band is brought to a fixed strength.
Nothing is fitted, and no other picture is consulted.
"""

import numpy as np
from PIL import Image

# The mean absolute level of each band, finest first. Each is three times as coarse as the one before.
_STRENGTHS = (4.5, 6.5, 8, 9)
_MAX_GAIN = 4
# What is coarser still is mostly the fall of brightness with depth. Half of it is kept, around a fixed grey.
_BACKGROUND_GAIN, _GREY = 0.5, 100
_BLACK = 4


def harmonised(image: Image.Image) -> Image.Image:
    """A grey or RGB picture with its brightness harmonised. Colours stay."""
    grey = level = image.convert("F")
    bands = []
    for _ in _STRENGTHS:
        coarser = level.resize(((level.width + 2) // 3, (level.height + 2) // 3), Image.Resampling.BILINEAR)
        values = np.asarray(level)
        bands.append((values - _enlarged(coarser, level.size), values > _BLACK))
        level = coarser
    result = _GREY + _BACKGROUND_GAIN * (np.asarray(level) - np.asarray(level).mean())
    for (band, scanned), strength in zip(bands[::-1], _STRENGTHS[::-1], strict=True):
        found = float((np.abs(band) * scanned).sum()) / (int(np.count_nonzero(scanned)) or 1)
        gain = strength / max(found, strength / _MAX_GAIN)
        result = _enlarged(Image.fromarray(result), band.shape[::-1]) + gain * band
    if image.mode == "RGB":
        result = np.asarray(image) + (result - np.asarray(grey))[..., None]
    return Image.fromarray(np.rint(result).clip(0, 255).astype(np.uint8))


def _enlarged(level: Image.Image, size: tuple[int, ...]) -> np.ndarray:
    return np.asarray(level.resize((size[0], size[1]), Image.Resampling.BICUBIC))
