"""Hand-crafted features of a preprocessed image's intensity."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops, hog
from skimage.measure import shannon_entropy
from skimage.transform import hough_line

from oncoflow.images.filters import canny, grey

_GLCM_LEVELS = 8
_ENTROPY_SIDE, _ENTROPY_DEGREES = 70, 35
_HOG_SIDE, _HOG_WINDOWS, _HOG_BINS = 25, 3, 6


def _glcm(image: np.ndarray) -> dict[str, float]:
    """Texture features from the symmetric co-occurrence matrix of horizontal neighbours, at eight grey levels."""
    matrix = graycomatrix(grey(image) // (256 // _GLCM_LEVELS), [1], [0], _GLCM_LEVELS, symmetric=True, normed=True)
    return {
        f"GLCM {name}": graycoprops(matrix, name).item()
        for name in ("contrast", "correlation", "energy", "homogeneity")
    }


def _moments(image: np.ndarray) -> dict[str, float]:
    values = grey(image) / 255
    centred, deviation = values - values.mean(), values.std()
    skewness = (centred * centred * centred).mean() / deviation**3 if deviation > 1e-9 else 0.0
    return {"skewness": skewness, "variance": deviation**2, "standard deviation": deviation}


def _downscaled(image: np.ndarray, side: int) -> np.ndarray:
    return np.asarray(Image.fromarray(grey(image)).resize((side, side), Image.Resampling.BOX))


def _entropy(image: np.ndarray) -> dict[str, float]:
    # Corners are mirrored and nothing is interpolated, so that rotation adds no new grey levels.
    rotated = ndimage.rotate(
        _downscaled(image, _ENTROPY_SIDE), _ENTROPY_DEGREES, reshape=False, order=0, mode="reflect"
    )
    bits = shannon_entropy(rotated)
    return {"entropy": bits, "entropy × deviation": bits * rotated.std() / 255}


def gini(values: np.ndarray) -> float:
    """Gini's index of inequality: 0 if all values are equal, and near 1 if one holds everything."""
    ordered, count = np.sort(values, axis=None).astype(np.float64), values.size
    if not ordered.any():
        return 0.0
    return float(2 * (np.arange(1, count + 1) * ordered).sum() / (count * ordered.sum()) - (count + 1) / count)


def _hough(image: np.ndarray) -> dict[str, float]:
    return {"Hough Gini index": gini(hough_line(canny(image))[0])}


def _hog(image: np.ndarray) -> dict[str, float]:
    cell = (_HOG_SIDE // _HOG_WINDOWS,) * 2
    histograms = hog(_downscaled(image, _HOG_SIDE), _HOG_BINS, cell, (1, 1), block_norm="L2", feature_vector=False)[
        :, :, 0, 0
    ]
    return {
        f"HOG row {row + 1}, column {column + 1}, {orientation * 180 // _HOG_BINS}°": value
        for (row, column, orientation), value in np.ndenumerate(histograms)
    }


_GROUPS: dict[str, Callable[[np.ndarray], dict[str, float]]] = {
    "glcm": _glcm,
    "moments": _moments,
    "entropy": _entropy,
    "hough": _hough,
    "hog": _hog,
}


def named_features(image: np.ndarray, groups: Sequence[str]) -> dict[str, float]:
    """The features of the named groups, by name."""
    return {name: value for group in groups for name, value in _GROUPS[group](image).items()}


def as_maps(image: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """The features shaped like a backbone's feature maps: features × 1 × 1."""
    return np.array(list(named_features(image, groups).values()), np.float32)[:, None, None]
