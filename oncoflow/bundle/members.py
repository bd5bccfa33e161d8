"""A bundle's members, loaded. Each takes one look at a prepared image, or two if it has a close-up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from oncoflow.bundle.classifiers import Classifier, pooled
from oncoflow.bundle.graph import Graph
from oncoflow.bundle.manifest import CLOSE_UP, Architecture, Member
from oncoflow.images.boxes import Box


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


@dataclass(frozen=True)
class Part:
    """A network or a feature model, and its share of its member. A close-up follows the part that aims it."""

    run: Graph | FeatureModel
    folder: Path
    architecture: Architecture | None = None
    weight: float = 1
    is_close_up: bool = False


@dataclass(frozen=True)
class Look:
    """What a part made of a box. A network of format 2 also gives its heads' `last_maps`, side by side."""

    box: Box
    logits: np.ndarray
    features: np.ndarray
    last_maps: np.ndarray | None = None


@dataclass(frozen=True)
class Pass:
    """The mean logits of a prepared image, and each part's look at it."""

    logits: np.ndarray
    looks: list[Look]


def load_member(folder: Path, member: Member, throughput: bool = False) -> list[Part]:
    """The parts of the member in a folder."""
    if (vector := member.vector) is None:
        networks = {folder: member.architecture, folder / CLOSE_UP: member.close_up}
        weight = 0.5 if member.close_up else 1
        return [
            Part(Graph(place, throughput=throughput, bfloat16=found.bfloat16), place, found, weight, place != folder)
            for place, found in networks.items()
            if found
        ]
    if vector.backbone:
        trunk = Graph(folder, throughput=throughput)
        model = FeatureModel(lambda image: trunk(image)[0], Classifier.load(folder), vector.grid, spatial=True)
    else:
        from oncoflow.images.features import as_maps

        model = FeatureModel(partial(as_maps, groups=vector.features), Classifier.load(folder), 1, spatial=False)
    return [Part(model, folder)]


def run_parts(parts: Sequence[Part], image: np.ndarray, aimed_as: Pass | None = None) -> Pass:
    """Run every part on a prepared image. With `aimed_as`, close-ups show the same boxes as in that pass."""
    looks: list[Look] = []
    for at, part in enumerate(parts):
        box, shown = Box(), image
        if part.is_close_up and part.architecture:
            box = aimed_as.looks[at].box if aimed_as else _aim(looks[-1], part.architecture.copies)
            shown = box.cut(image, part.architecture.size)
        looks.append(Look(box, *part.run(shown)))
    return Pass(np.average([look.logits for look in looks], 0, [part.weight for part in parts]), looks)


def _aim(look: Look, heads: int) -> Box:
    """The last channel of each attention head's maps is its lesion map."""
    return Box.around(np.mean([maps[-1] for maps in np.split(np.asarray(look.last_maps), heads)], axis=0))
