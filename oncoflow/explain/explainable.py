"""An exported model (a bundle) as explanation methods need it: its backbones, with its heads as torch modules."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from oncoflow.bundle.manifest import Calibration
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.prediction import calibrated_probabilities
from oncoflow.bundle.roi import Roi
from oncoflow.bundle.stages import FeatureModel, ForwardPass
from oncoflow.export.head_weights import load_heads
from oncoflow.models.heads import HeadEnsemble, Outputs


@dataclass(frozen=True)
class ExplainableModel:
    """Gradients and masked evaluations need only the heads, so the costly backbones run once, in OpenVINO.

    `heads` and `weights` have an entry for each stage of the bundle. A stage is one model of its ensemble, applied to
    the whole image or to a region of interest, and its weight is its share in the mean of the logits.
    """

    forward: Callable[..., ForwardPass]
    heads: list[HeadEnsemble | FeatureModel]
    weights: list[float]
    calibration: Calibration
    is_randomised: bool = False

    @classmethod
    def of(cls, model: BundleModel) -> "ExplainableModel":
        """Load the heads of a bundle."""
        heads: list[HeadEnsemble | FeatureModel] = []
        for stage in model.stages:
            if isinstance(stage.model, FeatureModel):
                heads.append(stage.model)
            elif stage.architecture:
                heads.append(load_heads(stage.folder, stage.architecture, len(model.manifest.classes)))
        return cls(model.forward, heads, [stage.weight for stage in model.stages], model.manifest.calibration)

    def network_outputs(self, forward: ForwardPass) -> Iterator[tuple[HeadEnsemble, Outputs, Roi, float]]:
        """For each stage that is a network: its heads, their outputs as a batch of one, its region and its weight."""
        for heads, stage, weight in zip(self.heads, forward.stages, self.weights, strict=True):
            if not isinstance(heads, HeadEnsemble):
                continue
            if stage.head_maps is None or self.is_randomised:
                outputs = heads(_batch_of_one(stage.features))
            else:
                logits, features, head_maps = (
                    torch.from_numpy(array[None]) for array in (stage.logits, stage.features, stage.head_maps)
                )
                lesion_logits = None if stage.lesion_logits is None else torch.from_numpy(stage.lesion_logits[None])
                outputs = Outputs(logits, features, head_maps, lesion_logits)
            yield heads, outputs, stage.roi, weight

    def probabilities(self, features: Sequence[torch.Tensor]) -> np.ndarray:
        """Calibrated probabilities from a batch of feature maps for each stage."""
        with torch.no_grad():
            logits = [
                heads(maps).logits.numpy() if isinstance(heads, HeadEnsemble) else heads.logits(maps.numpy())
                for heads, maps in zip(self.heads, features, strict=True)
            ]
        return calibrated_probabilities(np.average(logits, 0, self.weights), self.calibration)

    def randomised(self, seed: int) -> "ExplainableModel":
        """The same backbones under heads with random weights, for the sanity check of an explanation method."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return replace(self, heads=[_randomised(heads, seed) for heads in self.heads], is_randomised=True)


def _randomised(heads: HeadEnsemble | FeatureModel, seed: int) -> HeadEnsemble | FeatureModel:
    if isinstance(heads, FeatureModel):
        return replace(heads, classifier=heads.classifier.randomised(seed))
    heads = copy.deepcopy(heads)
    for module in heads.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.reset_parameters()
    return heads


def as_batch(forward: ForwardPass) -> list[torch.Tensor]:
    """Each stage's feature maps as a batch of one."""
    return [_batch_of_one(stage.features) for stage in forward.stages]


def _batch_of_one(maps: np.ndarray) -> torch.Tensor:
    # The heads run fastest on the channels-last layout.
    return torch.from_numpy(maps[None]).contiguous(memory_format=torch.channels_last)


def blurred(image: np.ndarray) -> np.ndarray:
    """The baseline that replaces a removed region. Black would not do, since on ultrasound black is a finding."""
    side = len(image) // 2 | 1
    return cv2.blur(image, (side, side))
