"""What is explained: a bundle's exported trunks, with its heads as torch modules on top."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from oncoflow.bundle.answers import probabilities
from oncoflow.bundle.manifest import Calibration
from oncoflow.bundle.model import Model, Pass
from oncoflow.models.heads import Bag, load_bag


@dataclass(frozen=True)
class Subject:
    """Gradients and masked evaluations need only the heads, so the costly trunks run once, without torch."""

    forward: Callable[[np.ndarray], Pass]
    bags: list[Bag]
    calibration: Calibration

    @classmethod
    def of(cls, model: Model) -> "Subject":
        """The subject for a loaded bundle."""
        manifest = model.manifest
        bags = [load_bag(model.folder / m.name, m.architecture, len(manifest.classes)) for m in manifest.members]
        return cls(model.forward, bags, manifest.calibration)

    def chances(self, features: Sequence[torch.Tensor]) -> np.ndarray:
        """Calibrated probabilities from a batch of each member's feature maps."""
        with torch.no_grad():
            logits = torch.stack([bag(maps) for bag, maps in zip(self.bags, features, strict=True)]).mean(0)
        return probabilities(logits.numpy(), self.calibration)

    def randomised(self, seed: int) -> "Subject":
        """The same trunks under heads whose weights are drawn anew."""
        bags = copy.deepcopy(self.bags)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            for module in (module for bag in bags for module in bag.modules()):
                if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
                    module.reset_parameters()
        return Subject(self.forward, bags, self.calibration)


def as_batch(forward: Pass) -> list[torch.Tensor]:
    """Each member's feature maps as a batch of one, laid out channels last, in which the heads run fastest."""
    return [torch.from_numpy(maps[None]).contiguous(memory_format=torch.channels_last) for maps in forward.features]


def blurred(image: np.ndarray) -> np.ndarray:
    """What stands for a removed region. Black would not do: on ultrasound, black is a finding."""
    side = len(image) // 2 | 1
    return cv2.blur(image, (side, side))
