"""LIME through captum: a weighted linear fit to the model's probabilities as superpixels are blurred out."""

from collections.abc import Iterator

import numpy as np
import torch
from captum._utils.models.linear_model import SkLearnRidge
from captum.attr import Lime
from skimage.segmentation import slic

from oncoflow.bundle.model import Assessment
from oncoflow.explain.explainable import ExplainableModel, as_batch, blurred

SUPERPIXELS = 25
SAMPLES = 80
_KERNEL_WIDTH = 0.25


def lime(model: ExplainableModel, assessment: Assessment, target: int) -> np.ndarray:
    """Each superpixel's weight in a local linear model of the class's probability."""
    segments = slic(assessment.image, SUPERPIXELS, compactness=20, sigma=2, start_label=0)
    count = int(segments.max()) + 1
    background = blurred(assessment.image)
    rng = np.random.default_rng(0)

    def probability(mask: torch.Tensor) -> torch.Tensor:
        image = np.where(mask[0].numpy()[segments, None] > 0, assessment.image, background)
        return torch.from_numpy(model.probabilities(as_batch(model.forward(image)))[:, target]).float()

    def samples(*_: object, **__: object) -> Iterator[torch.Tensor]:
        while True:  # Pairing each mask with its complement removes most of the noise of so few samples.
            mask = torch.from_numpy(rng.integers(0, 2, (1, count)))
            yield from (mask, 1 - mask)

    def similarity(original: torch.Tensor, mask: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        return torch.exp(-((1 - torch.cosine_similarity(original, mask)) ** 2) / (2 * _KERNEL_WIDTH**2))

    explainer = Lime(probability, SkLearnRidge(alpha=1.0), similarity_func=similarity, perturb_func=samples)
    weights = explainer.attribute(torch.ones(1, count), n_samples=SAMPLES)
    return weights[0].numpy()[segments]
