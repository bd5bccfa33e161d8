"""Networks from images, or from cached feature maps, to named outputs."""

from collections.abc import Sequence

import torch
from torch import nn

from oncoflow.models.backbone import Backbone
from oncoflow.models.heads import HeadEnsemble, Outputs
from oncoflow.models.tuned_blocks import TunedBlocks, average_weights


class Network(nn.Module):
    """A backbone and its heads."""

    def __init__(self, backbone: Backbone, heads: HeadEnsemble) -> None:
        super().__init__()
        self.backbone, self.heads = backbone, heads

    def forward(self, images: torch.Tensor) -> Outputs:
        return self.heads(self.backbone(images))


class TrainableLayers(nn.Module):
    """The layers that learn on top of a frozen backbone's cached feature maps."""

    def __init__(self, tuned_blocks: TunedBlocks, heads: HeadEnsemble) -> None:
        super().__init__()
        self.tuned_blocks, self.heads = tuned_blocks, heads

    def forward(self, features: torch.Tensor) -> Outputs:
        return self.heads(self.tuned_blocks(features.float()))

    @classmethod
    def merged(cls, fits: Sequence["TrainableLayers"]) -> "TrainableLayers":
        """The heads of several trained models, one from each fold, on the average of their fine-tuned blocks."""
        heads = HeadEnsemble(head for fit in fits for head in fit.heads.members)
        return cls(average_weights([fit.tuned_blocks for fit in fits]), heads).eval()
