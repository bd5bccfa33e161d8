"""What is explained: a bundle's exported trunks, with its heads as torch modules on top."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from oncoflow.bundle.answers import probabilities
from oncoflow.bundle.manifest import Calibration
from oncoflow.bundle.members import FeatureModel, Pass
from oncoflow.bundle.model import Model
from oncoflow.images.boxes import Box
from oncoflow.models.heads import Bag, load_bag


@dataclass(frozen=True)
class Subject:
    """Gradients and masked evaluations need only the heads, so the costly trunks run once, without torch."""

    forward: Callable[..., Pass]
    heads: list[Bag | FeatureModel]
    weights: list[float]
    calibration: Calibration
    is_randomised: bool = False

    @classmethod
    def of(cls, model: Model) -> "Subject":
        """The subject for a loaded bundle."""
        heads: list[Bag | FeatureModel] = []
        for part in model.parts:
            if isinstance(part.run, FeatureModel):
                heads.append(part.run)
            elif part.architecture:
                heads.append(load_bag(part.folder, part.architecture, len(model.manifest.classes)))
        return cls(model.forward, heads, [part.weight for part in model.parts], model.manifest.calibration)

    def last_maps(self, forward: Pass) -> Iterator[tuple[Bag, torch.Tensor, Box, float]]:
        """Each network's heads, their last maps, the box that those cover, and the network's weight."""
        for head, look, weight in zip(self.heads, forward.looks, self.weights, strict=True):
            if isinstance(head, Bag):
                if look.last_maps is None or self.is_randomised:
                    yield head, head.maps(_as_batch(look.features)), look.box, weight
                else:
                    yield head, torch.from_numpy(look.last_maps[None]), look.box, weight

    def chances(self, features: Sequence[torch.Tensor]) -> np.ndarray:
        """Calibrated probabilities from a batch of each part's feature maps."""
        with torch.no_grad():
            logits = [
                head(maps).numpy() if isinstance(head, Bag) else head.logits(maps.numpy())
                for head, maps in zip(self.heads, features, strict=True)
            ]
        return probabilities(np.average(logits, 0, self.weights), self.calibration)

    def randomised(self, seed: int) -> "Subject":
        """The same trunks under heads whose weights are drawn anew."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return replace(self, heads=[_randomised(head, seed) for head in self.heads], is_randomised=True)


def _randomised(head: Bag | FeatureModel, seed: int) -> Bag | FeatureModel:
    if isinstance(head, FeatureModel):
        return replace(head, classifier=head.classifier.randomised(seed))
    head = copy.deepcopy(head)
    for module in head.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.reset_parameters()
    return head


def as_batch(forward: Pass) -> list[torch.Tensor]:
    """Each part's feature maps as a batch of one."""
    return [_as_batch(look.features) for look in forward.looks]


def _as_batch(maps: np.ndarray) -> torch.Tensor:
    """Laid out channels last, in which the heads run fastest."""
    return torch.from_numpy(maps[None]).contiguous(memory_format=torch.channels_last)


def blurred(image: np.ndarray) -> np.ndarray:
    """What stands for a removed region. Black would not do: on ultrasound, black is a finding."""
    side = len(image) // 2 | 1
    return cv2.blur(image, (side, side))
