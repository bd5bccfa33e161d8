"""SHAP over regions of the heads' feature maps.

A region is absent when its cells hold the features of the blurred picture. The trunks therefore
run twice, and shap's hundreds of evaluations cost only the heads. Hand-made features have no
maps, so for them the region's pixels are blurred. A close-up stays aimed where it was.
"""

import numpy as np
import shap
import torch
from torch.nn import functional

from oncoflow.bundle.model import Assessment
from oncoflow.bundle.stages import FeatureModel
from oncoflow.explain.explainable import ExplainableModel, as_batch, blurred
from oncoflow.images.resize import resize_map

GRID = 16
EVALUATIONS = 200


def shapley(subject: ExplainableModel, case: Assessment, target: int) -> np.ndarray:
    """Each pixel's share of the class's probability. The map sums to its rise over the blurred picture's."""
    background = blurred(case.image)
    present, absent = as_batch(case.forward), as_batch(subject.forward(background, case.forward))

    def probability(switches: np.ndarray) -> np.ndarray:
        grid = torch.tensor(switches, dtype=torch.float32).view(-1, 1, GRID, GRID)
        features = []
        for head, look, on, off in zip(subject.heads, case.forward.stages, present, absent, strict=True):
            if isinstance(head, FeatureModel) and not head.spatial:
                kept = functional.interpolate(grid, case.image.shape[:2]).permute(0, 2, 3, 1).numpy() > 0
                features.append(torch.tensor(np.stack([*map(head.extract, np.where(kept, case.image, background))])))
            else:
                down, across = (_overlaps(start, look.roi.side, on.shape[2]) for start in (look.roi.top, look.roi.left))
                share = (down @ grid @ across.T).permute(0, 2, 3, 1)
                features.append(off.permute(0, 2, 3, 1).lerp(on.permute(0, 2, 3, 1), share).permute(0, 3, 1, 2))
        return subject.probabilities(features)[:, target]

    explainer = shap.PartitionExplainer(probability, shap.maskers.Image(0, (GRID, GRID, 1)))
    values = explainer(np.ones((1, GRID, GRID, 1)), max_evals=EVALUATIONS, batch_size=8, silent=True).values
    cells = values.reshape(GRID, GRID)
    return resize_map(cells, case.image.shape[:2]) * (cells.size / case.image[..., 0].size)


def _overlaps(start: float, length: float, cells: int) -> torch.Tensor:
    """Cells × regions: along one side of a box, the share of each cell that lies in each region."""
    edges, regions = torch.linspace(start, start + length, cells + 1)[:, None], torch.linspace(0, 1, GRID + 1)
    regions[0], regions[-1] = -1, 2  # A cell beyond the image goes with the nearest region.
    shared = (edges[1:].minimum(regions[1:]) - edges[:-1].maximum(regions[:-1])).clamp(min=0)
    return shared / shared.sum(1, keepdim=True)
