"""What is explained: a bundle's exported trunks, with its heads as torch modules on top."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from oncoflow.bundle.answers import probabilities
from oncoflow.bundle.manifest import Calibration
from oncoflow.bundle.members import FeatureModel
from oncoflow.bundle.model import Model, Pass
from oncoflow.models.heads import Bag, load_bag


@dataclass(frozen=True)
class Subject:
    """Gradients and masked evaluations need only the heads, so the costly trunks run once, without torch."""

    forward: Callable[[np.ndarray], Pass]
    heads: list[Bag | FeatureModel]
    calibration: Calibration

    @classmethod
    def of(cls, model: Model) -> "Subject":
        """The subject for a loaded bundle."""
        manifest = model.manifest
        heads: list[Bag | FeatureModel] = []
        for member, loaded in zip(manifest.members, model.members, strict=True):
            if isinstance(loaded, FeatureModel):
                heads.append(loaded)
            elif member.architecture:
                heads.append(load_bag(model.folder / member.name, member.architecture, len(manifest.classes)))
        return cls(model.forward, heads, manifest.calibration)

    def chances(self, features: Sequence[torch.Tensor]) -> np.ndarray:
        """Calibrated probabilities from a batch of each member's feature maps."""
        with torch.no_grad():
            logits = [
                head(maps).numpy() if isinstance(head, Bag) else head.logits(maps.numpy())
                for head, maps in zip(self.heads, features, strict=True)
            ]
        return probabilities(np.mean(logits, axis=0), self.calibration)

    def randomised(self, seed: int) -> "Subject":
        """The same trunks under heads whose weights are drawn anew."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return replace(self, heads=[_randomised(head, seed) for head in self.heads])


def _randomised(head: Bag | FeatureModel, seed: int) -> Bag | FeatureModel:
    if isinstance(head, FeatureModel):
        return replace(head, classifier=head.classifier.randomised(seed))
    head = copy.deepcopy(head)
    for module in head.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.reset_parameters()
    return head


def as_batch(forward: Pass) -> list[torch.Tensor]:
    """Each member's feature maps as a batch of one, laid out channels last, in which the heads run fastest."""
    return [torch.from_numpy(maps[None]).contiguous(memory_format=torch.channels_last) for maps in forward.features]


def blurred(image: np.ndarray) -> np.ndarray:
    """What stands for a removed region. Black would not do: on ultrasound, black is a finding."""
    side = len(image) // 2 | 1
    return cv2.blur(image, (side, side))
