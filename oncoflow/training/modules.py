"""The training modules. Each one joins a model to its loss, as a LightningModule does."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from oncoflow.data.dataset.batch import Batch, FeatureBatch, ImageBatch
from oncoflow.models.heads import Outputs
from oncoflow.models.network import Network, TrainableLayers
from oncoflow.training.augment import Augmentation
from oncoflow.training.optimisers import ParameterGroups
from oncoflow.training.sampler import Share

if TYPE_CHECKING:
    from oncoflow.study.inputs import Augment


class WeightedCrossEntropy(nn.Module):
    """Cross-entropy with label smoothing, in which each sample has the weight of its class."""

    class_weights: torch.Tensor

    def __init__(self, class_weights: np.ndarray, label_smoothing: float = 0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        self.register_buffer("class_weights", torch.tensor(class_weights, dtype=torch.float32), persistent=False)

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=self.label_smoothing)
        return (losses * self.class_weights[labels]).mean()


def dice_loss(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """One less the smoothed soft Dice score, for each sample of a batch."""
    probabilities = logits.sigmoid()
    return 1 - (2 * (probabilities * masks).sum((1, 2, 3)) + 1) / ((probabilities + masks).sum((1, 2, 3)) + 1)


class TrainingModule[B: Batch](nn.Module):
    """What the Trainer fits: `forward` takes a batch, and `loss` scores its outputs."""

    def forward(self, batch: B) -> Outputs:
        raise NotImplementedError

    def loss(self, outputs: Outputs, batch: B) -> torch.Tensor:
        """The training loss of a batch."""
        raise NotImplementedError

    def start_step(self, share: Share, generator: torch.Generator) -> None:
        """Called before each training step. `generator` gives every worker the same numbers."""

    def parameter_groups(self) -> ParameterGroups:
        """The optimiser's parameter groups."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]


class FineTuneModule(TrainingModule[ImageBatch]):
    """A whole network on images, with augmentation and an optional L2 penalty on the head's linear layers."""

    def __init__(
        self, network: Network, criterion: nn.Module, augment: "Augment | None" = None, head_l2: float = 0
    ) -> None:
        super().__init__()
        self.network, self.criterion, self.augment, self.head_l2 = network, criterion, augment, head_l2
        self._augmentation: Augmentation | None = None

    def start_step(self, share: Share, generator: torch.Generator) -> None:
        if self.augment:  # It is drawn for the global batch, so it does not depend on the number of workers.
            self._augmentation = Augmentation.sample(self.augment, share.size, generator)[share.samples]

    def forward(self, batch: ImageBatch) -> Outputs:
        images = batch.image
        if self.training and self._augmentation:
            augmented = self._augmentation.apply(images)
            # The sampler gives view 0 to the samples that must stay unaugmented.
            images = torch.where(batch.view[:, None, None, None] > 0, augmented, images)
        return self.network(images)

    def loss(self, outputs: Outputs, batch: ImageBatch) -> torch.Tensor:
        loss = self.criterion(outputs.logits, batch.label)
        if self.head_l2:
            layers = [layer for layer in self.network.heads.modules() if isinstance(layer, nn.Linear)]
            loss = loss + self.head_l2 * sum(layer.weight.square().sum() for layer in layers)
        return loss


class FrozenHeadModule(TrainingModule[FeatureBatch]):
    """An attention head on cached feature maps. Lesion masks, where images have them, are an auxiliary target."""

    def __init__(
        self,
        layers: TrainableLayers,
        criterion: nn.Module,
        mask_weight: float,
        block_learning_rate: float,
        dice_weight: float = 0,
    ) -> None:
        super().__init__()
        self.layers, self.criterion = layers, criterion
        self.mask_weight, self.dice_weight, self.block_learning_rate = mask_weight, dice_weight, block_learning_rate

    def forward(self, batch: FeatureBatch) -> Outputs:
        return self.layers(batch.features)

    def loss(self, outputs: Outputs, batch: FeatureBatch) -> torch.Tensor:
        logits = outputs.lesion_logits
        assert logits is not None
        grid = logits.shape[2], logits.shape[3]
        masks = functional.adaptive_avg_pool2d(batch.mask[:, None], grid).expand_as(logits)
        entropy = functional.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean((1, 2, 3))
        mask_losses = self.mask_weight * entropy + self.dice_weight * dice_loss(logits, masks)
        return self.criterion(outputs.logits, batch.label) + (mask_losses * batch.has_mask).mean()

    def parameter_groups(self) -> ParameterGroups:
        groups: ParameterGroups = [{"params": list(self.layers.heads.parameters())}]
        if blocks := list(self.layers.tuned_blocks.parameters()):  # Pretrained blocks take smaller steps than the head.
            groups.append({"params": blocks, "lr": self.block_learning_rate})
        return groups
