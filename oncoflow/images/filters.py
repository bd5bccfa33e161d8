"""Filters and edge maps. They run in the predictor too, whose container image has no room for OpenCV."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import exposure, feature, filters

_MIN_CONTOUR_FRACTION = 0.1


def grey(image: np.ndarray) -> np.ndarray:
    """The image as one greyscale channel."""
    return image if image.ndim == 2 else np.asarray(Image.fromarray(image).convert("L"))


def canny(image: np.ndarray) -> np.ndarray:
    """Thin edges, as one channel of 0 and 255."""
    return 255 * feature.canny(grey(image).astype(np.float32), 1, 50, 150, mode="nearest").astype(np.uint8)


def _gradient(operator: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """A gradient magnitude filter, scaled so that a straight step edge gives the height of the step."""
    return lambda image: operator(grey(image).astype(np.float32)) * np.sqrt(2)


def _equalised(image: np.ndarray) -> np.ndarray:
    """Histogram equalisation of the brightness, which preserves colours."""
    change = 255 * exposure.equalize_hist(grey(image)) - grey(image)
    return image + (change if image.ndim == 2 else change[..., None])


_FILTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "median": lambda image: ndimage.median_filter(image, 3, axes=(0, 1)),
    "gaussian": lambda image: ndimage.gaussian_filter(image, 1, output=np.float32, radius=2, axes=(0, 1)),
    "sharpen": lambda image: image - ndimage.laplace(image.astype(np.float32), axes=(0, 1)),
    "equalise": _equalised,
    "canny": canny,
    "sobel": _gradient(filters.sobel),
    "prewitt": _gradient(filters.prewitt),
}


def filtered(image: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Apply the named filters in order to an eight-bit grey or RGB image. An edge map is grey."""
    for name in names:
        image = np.rint(_FILTERS[name](image)).clip(0, 255).astype(np.uint8)
    return image


def largest_contour(image: np.ndarray, edges: str) -> tuple[float, float, float, float]:
    """The top, bottom, left and right of the contour with the largest bounding box, as fractions of the image.

    Edges are seldom closed, so the enclosed area is not used. With no sizeable contour, the result is the whole image.
    """
    strength, neighbours = filtered(image, [edges]), np.ones((3, 3))
    edge_mask = strength > filters.threshold_otsu(strength)
    contours, _ = ndimage.label(edge_mask | ndimage.binary_closing(edge_mask, neighbours), neighbours)
    boxes = [(rows.start, rows.stop, columns.start, columns.stop) for rows, columns in ndimage.find_objects(contours)]
    largest = max(boxes, key=lambda box: (box[1] - box[0]) * (box[3] - box[2]), default=(0, 0, 0, 0))
    top, bottom, left, right = np.divide(largest, len(image))
    return (top, bottom, left, right) if min(bottom - top, right - left) >= _MIN_CONTOUR_FRACTION else (0, 1, 0, 1)
