"""Any sample type to eight bits."""

import numpy as np


def to_eight_bits(samples: np.ndarray) -> np.ndarray:
    """Keep the top eight of the bits in use.

    Scanners put 10, 12 or 14 bits in a 16-bit container and most formats do not say how many, so
    the brightest sample decides. Floats within 0 to 1 are fractions of white. Negative samples
    have no natural black, and are stretched over their own range.
    """
    if samples.dtype == np.uint8:
        return samples
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    low, high = float(samples.min()), float(samples.max())
    if low < 0:
        return to_unit_range(samples, low, high)
    if samples.dtype.kind in "fb":
        if high <= 1:
            return to_unit_range(samples, 0, 1)
        samples = np.rint(samples)
    bits = next((bits for bits in (8, 10, 12, 14, 16, 32) if high < 2**bits), None)
    if bits is None:
        return to_unit_range(samples, low, high)
    return (samples.astype(np.uint32) >> (bits - 8)).astype(np.uint8)


def to_unit_range(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255."""
    scaled = (samples.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)
