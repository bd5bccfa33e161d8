"""An augmentation that draws calipers (a sonographer's measurement marks) at random and removes them again.

Real calipers lie on lesions, so the traces that their removal leaves would otherwise tell a model that there is one.
"""

from functools import partial

import numpy as np

from oncoflow.data.dataset.datasets import ImageDataset
from oncoflow.images.drawing import with_calipers
from oncoflow.images.marks import without_marks


def with_inpainted_calipers(images: ImageDataset, share: float, seed: int) -> ImageDataset:
    """The dataset, with traces of calipers on about this share of its images. Each image's are fixed by the seed."""
    return images.transformed(partial(_redrawn, share, seed)) if share else images


def _redrawn(share: float, seed: int, _: int, image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, int(image.sum(dtype=np.int64))])  # Cached features must not depend on ids.
    if rng.random() >= share:
        return image, mask
    cleaned = without_marks(with_calipers(image, rng))
    return cleaned[..., None].repeat(3, 2), mask
