"""Converts pixel samples of any type to eight bits."""

import numpy as np

_DEPTHS = (8, 10, 12, 14, 16)
_SUBSAMPLE_SIZE = 1_000_000
_OUTLIER_FRACTION = 0.001


def to_eight_bits(samples: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Keep the top eight of the bits in use. A file may state how many those are, in `bits`.

    Scanners put 10, 12 or 14 bits in a 16-bit container and most formats do not say how many, so the depth is
    inferred from the samples. It is also inferred if the stated depth would leave the image nearly black. Floats from
    0 to 1 are fractions of white. Samples that fit no depth, such as negative ones, are stretched over their range.
    """
    if samples.dtype == np.uint8 and bits in (None, 8):
        return samples
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    low, high = _robust_range(samples)
    is_fractional = samples.dtype.kind == "f" and high < 32 and bool((samples % 1).any())
    if low < 0:
        return rescale_to_uint8(samples, *_range_near(samples, low, high))
    if samples.dtype.kind in "fb" and high <= 1 and not (is_fractional and 0 < high < 1 / 8):
        return rescale_to_uint8(samples, 0, 1)
    if bits is None or not 2**bits / 8 <= high < 2**bits:
        bits = next((depth for depth in _DEPTHS if high < 2**depth), None)
    if bits is None or is_fractional:
        return rescale_to_uint8(samples, 0, _range_near(samples, 0, high)[1])
    if bits < 8:
        return rescale_to_uint8(samples, 0, 2**bits - 1)
    integers = np.rint(samples) if samples.dtype.kind == "f" else samples
    return (integers.clip(0, 2**bits - 1).astype(np.uint32) >> (bits - 8)).astype(np.uint8)


def rescale_to_uint8(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255."""
    scaled = (samples.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def _robust_range(samples: np.ndarray) -> tuple[float, float]:
    """The range of nearly all samples. Hot pixels, burnt-in text and padding, at either extreme, do not count."""
    sampled = samples.reshape(-1)[:: samples.size // _SUBSAMPLE_SIZE | 1].astype(np.float64)
    inner = sampled[(sampled > sampled.min()) & (sampled < sampled.max())]
    if not inner.size:
        return float(samples.min()), float(samples.max())
    low, high = np.quantile(inner, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION], method="nearest")
    return float(low), float(high)


def _range_near(samples: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """The minimum and maximum of the samples inside the given range, once widened by half at each end."""
    margin = (high - low) / 2
    near = samples[(samples >= low - margin) & (samples <= high + margin)] if margin else samples
    return float(near.min()), float(near.max())
