"""Recognises pictures that are not a scanner's own export: negatives, photographs, stained slides and radiographs."""

import cv2
import numpy as np

from oncoflow.images.grey import to_grey
from oncoflow.images.marks import at_screen_size, colour_distance

_SIDE = 256
# The limits are on the median residual of colour in grey levels, and on the log power of a spectral peak.
_COLOUR_NOISE, _SOME_COLOUR_NOISE = 3.5, 1.8
_MOIRE = 3.4
_MIN_LAYERING, _MIN_SPECKLE = 1.1, 0.022  # The scans of three hospitals have at least 1.45 and 0.030.


def scan_defect(original: np.ndarray, cleaned: np.ndarray) -> str:
    """Why a scan cannot be assessed, or an empty string. `cleaned` is the `original` without calipers and text."""
    grey = to_grey(cleaned)
    if original.ndim == 3:
        noise = _colour_noise(at_screen_size(original))
        if noise > _COLOUR_NOISE or (noise > _SOME_COLOUR_NOISE and _spectral_peak(grey) > _MOIRE):
            return "This looks like a photograph or a colour image. Export the greyscale scan from the scanner."
    if _is_negative(grey):
        return "This looks like a negative, with dark echoes on a light ground. Export the scan without inversion."
    if not _has_speckle(grey):
        return "This does not look like an upright ultrasound scan. If it is one, export it with the skin at the top."
    return ""


def _has_speckle(grey: np.ndarray) -> bool:
    """Speckle covers nearly all that is not black, and changes faster with depth than across."""
    size = [max(2, round(_SIDE * length / max(grey.shape))) for length in grey.shape[::-1]]
    small = cv2.resize(grey, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    down, across = (np.abs(np.diff(small, axis=axis)).clip(max=30).mean() for axis in (0, 1))
    smooth = cv2.GaussianBlur(small, (0, 0), 2)
    contrast = cv2.blur(np.abs(small - smooth), (9, 9))[is_lit := smooth > 30] / smooth[is_lit]
    return bool(down >= _MIN_LAYERING * across and (not contrast.size or np.quantile(contrast, 0.25) >= _MIN_SPECKLE))


def _is_negative(grey: np.ndarray) -> bool:
    """Echoes are bright lines on a darker ground, so the fine detail of a true scan is skewed towards white."""
    small = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    if small.mean() < 110:
        return False
    detail = small - cv2.GaussianBlur(small, (0, 0), 3)
    return bool((detail * detail * detail).mean() < -0.15 * detail.std() ** 3)


def _colour_noise(pixels: np.ndarray) -> float:
    """A scanner's tint is a function of brightness. This measures the colour that no such function explains."""
    step = 1 + max(pixels.shape[:2]) // 96
    sample = np.ascontiguousarray(pixels[::step, ::step])
    if (is_tissue := colour_distance(sample) < 30).mean() < 0.5:
        return np.inf
    colours = sample[is_tissue].astype(np.float64)
    brightness = colours.mean(1)
    basis, chroma = np.vander(brightness / 255, 4), colours - brightness[:, None]
    # The normal equations avoid a large BLAS call, whose threads would spin beside the inference runtime's.
    fit = np.linalg.lstsq(np.einsum("ni,nj->ij", basis, basis), np.einsum("ni,nj->ij", basis, chroma))[0]
    return float(np.median(np.abs(chroma - np.einsum("ni,ij->nj", basis, fit)).sum(1)))


def _spectral_peak(grey: np.ndarray) -> float:
    """How far the strongest periodic pattern stands above its neighbours in the spectrum, as moiré does."""
    side = min(_SIDE, *grey.shape)
    top, left = ((length - side) // 2 for length in grey.shape)
    patch = grey[top : top + side, left : left + side].astype(np.float32)
    spectrum = np.fft.fftshift(np.fft.fft2((patch - patch.mean()) * np.outer(*[np.hanning(side)] * 2)))
    power = np.log(cv2.blur(np.abs(spectrum) ** 2, (3, 3)).clip(min=0) + 1)
    peaks, centre = power - cv2.blur(power, (17, 17)), side // 2
    peaks[:, max(0, centre - 10) : centre + 11] = 0  # Layers of tissue are periodic in depth.
    return float(peaks.max())
