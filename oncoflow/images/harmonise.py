"""Removes a scanner's gain, contrast, depth compensation and speckle smoothing from an image.

The image is decomposed into a Laplacian pyramid, and each frequency band is scaled to a fixed amplitude.
Nothing is fitted, and no other image is used.
"""

import numpy as np
from PIL import Image

# The target mean absolute value of each band, finest first. Each is three times as coarse as the one before.
_TARGET_AMPLITUDES = (4.5, 6.5, 8, 9)
_MAX_GAIN = 4
# The low-frequency residual is mostly attenuation with depth. Half of it is kept, around a fixed grey.
_BACKGROUND_GAIN, _GREY = 0.5, 100
_BLACK = 4


def harmonised(image: Image.Image) -> Image.Image:
    """A grey or RGB image with its brightness harmonised. Colours are preserved."""
    grey = level = image.convert("F")
    bands = []
    for _ in _TARGET_AMPLITUDES:
        coarser = level.resize(((level.width + 2) // 3, (level.height + 2) // 3), Image.Resampling.BILINEAR)
        values = np.asarray(level)
        bands.append((values - _upsampled(coarser, level.size), values > _BLACK))
        level = coarser
    result = _GREY + _BACKGROUND_GAIN * (np.asarray(level) - np.asarray(level).mean())
    for (band, foreground), target in zip(bands[::-1], _TARGET_AMPLITUDES[::-1], strict=True):
        amplitude = float((np.abs(band) * foreground).sum()) / (int(np.count_nonzero(foreground)) or 1)
        gain = target / max(amplitude, target / _MAX_GAIN)
        result = _upsampled(Image.fromarray(result), band.shape[::-1]) + gain * band
    if image.mode == "RGB":
        result = np.asarray(image) + (result - np.asarray(grey))[..., None]
    return Image.fromarray(np.rint(result).clip(0, 255).astype(np.uint8))


def _upsampled(level: Image.Image, size: tuple[int, ...]) -> np.ndarray:
    return np.asarray(level.resize((size[0], size[1]), Image.Resampling.BICUBIC))
