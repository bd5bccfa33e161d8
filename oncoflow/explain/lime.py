"""LIME through captum: a weighted linear fit to the model's answers as superpixels are blurred out."""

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


def lime(subject: ExplainableModel, case: Assessment, target: int) -> np.ndarray:
    """Each superpixel's weight in a local linear model of the class's probability."""
    segments = slic(case.image, SUPERPIXELS, compactness=20, sigma=2, start_label=0)
    count = int(segments.max()) + 1
    background = blurred(case.image)
    rng = np.random.default_rng(0)

    def probability(kept: torch.Tensor) -> torch.Tensor:
        image = np.where(kept[0].numpy()[segments, None] > 0, case.image, background)
        return torch.from_numpy(subject.probabilities(as_batch(subject.forward(image)))[:, target]).float()

    def samples(*_: object, **__: object) -> Iterator[torch.Tensor]:
        while True:  # Each with its complement, which takes most of the noise out of so few samples.
            kept = torch.from_numpy(rng.integers(0, 2, (1, count)))
            yield from (kept, 1 - kept)

    def closeness(whole: torch.Tensor, kept: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        return torch.exp(-((1 - torch.cosine_similarity(whole, kept)) ** 2) / (2 * _KERNEL_WIDTH**2))

    explainer = Lime(probability, SkLearnRidge(alpha=1.0), similarity_func=closeness, perturb_func=samples)
    weights = explainer.attribute(torch.ones(1, count), n_samples=SAMPLES)
    return weights[0].numpy()[segments]
