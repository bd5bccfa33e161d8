"""The out-of-distribution score: an image's Mahalanobis distance from the training images, where 1 is typical."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

FILE = "novelty.safetensors"

_SHRINKAGE = 0.5
_MAX_DIRECTIONS = 512
_MAX_ROWS = 4000


def embed(features: np.ndarray) -> np.ndarray:
    """The mean of feature maps (… × channels × height × width), without the border, where scanners draw frames."""
    row_margin, column_margin = features.shape[-2] // 8, features.shape[-1] // 8
    centre = features[
        ..., row_margin : features.shape[-2] - row_margin, column_margin : features.shape[-1] - column_margin
    ]
    return centre.mean(axis=(-2, -1), dtype=np.float32)


@dataclass(frozen=True)
class OodDetector:
    """A Gaussian over embeddings, with its correlations shrunk halfway. It holds no training image's embedding."""

    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    typical: np.ndarray

    @classmethod
    def fit(cls, embeddings: np.ndarray, typical: float = 1.0) -> Self:
        """Fit to embeddings. Distances are divided by `typical`, the median distance of held-out images."""
        embeddings = embeddings[:: 1 + len(embeddings) // _MAX_ROWS]
        mean, std = embeddings.mean(axis=0), embeddings.std(axis=0)
        scale = std + 0.01 * std.mean() + 1e-6
        _, singular_values, axes = np.linalg.svd((embeddings - mean) / scale, full_matrices=False)
        variance = (1 - _SHRINKAGE) * singular_values[:_MAX_DIRECTIONS] ** 2 / len(embeddings)
        directions = axes[:_MAX_DIRECTIONS] * np.sqrt(variance / (variance + _SHRINKAGE))[:, None]
        return cls(mean, scale, np.ascontiguousarray(directions), np.array([typical], np.float32))

    def distance(self, embeddings: np.ndarray) -> np.ndarray:
        """The distance of one embedding, or of each of several."""
        standardised = (embeddings - self.mean) / self.scale
        # einsum, because a BLAS call would leave its threads spinning, which slows OpenVINO.
        explained = np.einsum("...c,kc->...k", standardised, self.directions)
        return np.sqrt(np.maximum((standardised**2).sum(-1) - (explained**2).sum(-1), 0)) / self.typical[0]

    def save(self, folder: Path) -> None:
        """Write these statistics into an exported model's folder."""
        save_file(vars(self), folder / FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the statistics in an exported model's folder."""
        return cls(**load_file(folder / FILE))


def fit_ood_detector(embeddings: np.ndarray, folds: list[np.ndarray]) -> tuple[OodDetector, np.ndarray]:
    """A detector fitted on all rows, and each row's out-of-fold score."""
    distances = np.zeros(len(embeddings))
    for fold in folds:
        distances[fold] = OodDetector.fit(np.delete(embeddings, fold, axis=0)).distance(embeddings[fold])
    typical = float(np.median(distances)) or 1.0
    return OodDetector.fit(embeddings, typical), distances / typical
