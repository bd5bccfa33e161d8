"""A bundle's members, loaded. Each turns a prepared image into logits and the feature maps behind them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from oncoflow.bundle.classifiers import Classifier, pooled
from oncoflow.bundle.graph import Graph
from oncoflow.bundle.manifest import Member


@dataclass(frozen=True)
class FeatureModel:
    """A classifier on features. Unless they are `spatial`, they describe the image whole and have no place in it."""

    extract: Callable[[np.ndarray], np.ndarray]
    classifier: Classifier
    grid: int
    spatial: bool

    def logits(self, maps: np.ndarray) -> np.ndarray:
        """The logits of a batch of feature maps."""
        return self.classifier.logits(pooled(maps, self.grid))

    def __call__(self, image: np.ndarray) -> Sequence[np.ndarray]:
        maps = self.extract(image)
        return self.logits(maps[None])[0], maps


def load_member(folder: Path, member: Member, throughput: bool = False) -> Graph | FeatureModel:
    """The member in a folder."""
    if (vector := member.vector) is None:
        return Graph(folder, throughput=throughput)
    if vector.backbone:
        trunk = Graph(folder, throughput=throughput)
        return FeatureModel(lambda image: trunk(image)[0], Classifier.load(folder), vector.grid, spatial=True)
    from oncoflow.images.features import as_maps

    return FeatureModel(partial(as_maps, groups=vector.features), Classifier.load(folder), 1, spatial=False)
