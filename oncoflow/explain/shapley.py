"""SHAP over regions of the heads' feature maps.

The image is divided into `GRID` × `GRID` regions, and a cell is one position in a feature map.

A region is absent when its cells hold the features of the blurred image. The backbones therefore run only twice, and
shap's hundreds of evaluations run only the heads. Hand-crafted features have no maps, so for them the region's pixels
are blurred. An ROI crop keeps the position that it has in the original image. A stage is one model of the
ensemble, applied to the whole image or to such a crop.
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


def shapley(model: ExplainableModel, assessment: Assessment, target: int) -> np.ndarray:
    """Each pixel's contribution to the class's probability.

    The map sums to the image's probability minus that of the blurred image.
    """
    background = blurred(assessment.image)
    present, absent = as_batch(assessment.forward), as_batch(model.forward(background, assessment.forward))

    def probability(coalitions: np.ndarray) -> np.ndarray:
        grid = torch.tensor(coalitions, dtype=torch.float32).view(-1, 1, GRID, GRID)
        features = []
        for head, stage, original, baseline in zip(
            model.heads, assessment.forward.stages, present, absent, strict=True
        ):
            if isinstance(head, FeatureModel) and not head.spatial:
                mask = functional.interpolate(grid, assessment.image.shape[:2]).permute(0, 2, 3, 1).numpy() > 0
                features.append(
                    torch.tensor(np.stack([*map(head.extract, np.where(mask, assessment.image, background))]))
                )
            else:
                row_overlaps, column_overlaps = (
                    _overlaps(start, stage.roi.side, original.shape[2]) for start in (stage.roi.top, stage.roi.left)
                )
                fraction = (row_overlaps @ grid @ column_overlaps.T).permute(0, 2, 3, 1)
                features.append(
                    baseline.permute(0, 2, 3, 1).lerp(original.permute(0, 2, 3, 1), fraction).permute(0, 3, 1, 2)
                )
        return model.probabilities(features)[:, target]

    explainer = shap.PartitionExplainer(probability, shap.maskers.Image(0, (GRID, GRID, 1)))
    values = explainer(np.ones((1, GRID, GRID, 1)), max_evals=EVALUATIONS, batch_size=8, silent=True).values
    cells = values.reshape(GRID, GRID)
    return resize_map(cells, assessment.image.shape[:2]) * (cells.size / assessment.image[..., 0].size)


def _overlaps(start: float, length: float, cells: int) -> torch.Tensor:
    """Cells × regions: along one axis of an ROI, the fraction of each cell that lies in each region."""
    edges, regions = torch.linspace(start, start + length, cells + 1)[:, None], torch.linspace(0, 1, GRID + 1)
    regions[0], regions[-1] = -1, 2  # A cell beyond the image goes with the nearest region.
    overlap = (edges[1:].minimum(regions[1:]) - edges[:-1].maximum(regions[:-1])).clamp(min=0)
    return overlap / overlap.sum(1, keepdim=True)
