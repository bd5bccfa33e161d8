"""Trains the lesion segmentation decoder, on the feature maps of the whole image or of a crop around the lesion."""

import math

import torch
from torch import nn
from torch.nn import functional

from oncoflow.data.dataset.batch import FeatureBatch
from oncoflow.data.dataset.datasets import FeatureDataset, Ids
from oncoflow.models.decoder import OutlineDecoder
from oncoflow.models.heads import Outputs
from oncoflow.training.modules import TrainingModule, dice_loss
from oncoflow.training.optimisers import TrainingConfig
from oncoflow.training.sampler import TrainingSampler
from oncoflow.training.trainer import Trainer

MIN_LESIONS = 8

_BATCH_SIZE, _LEARNING_RATE = 16, 5e-3
_MIN_AREA = 0.002  # An ROI with a smaller share of lesion has missed it, and has no outline to teach.
_LOG_GAMMA = math.log(1.4)


class OutlineModule(TrainingModule[FeatureBatch]):
    """The decoder under cross-entropy and Dice losses. Half of the batches are mirrored, feature maps and all."""

    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, batch: FeatureBatch) -> Outputs:
        features, grey, is_mirrored = batch.features, batch.grey.float(), self.training and torch.rand(()) < 0.5
        if self.training:
            gamma = torch.empty(len(grey), 1, 1, device=grey.device).uniform_(-_LOG_GAMMA, _LOG_GAMMA).exp()
            grey = 255 * (grey / 255) ** gamma
        logits = self.decoder(features.flip(3), grey.flip(2)).flip(2) if is_mirrored else self.decoder(features, grey)
        return Outputs(logits.new_empty(len(logits), 0), features, features, logits[:, None].float())

    def loss(self, outputs: Outputs, batch: FeatureBatch) -> torch.Tensor:
        logits, masks = outputs.lesion_logits, batch.mask[:, None]
        assert logits is not None
        return functional.binary_cross_entropy_with_logits(logits, masks) + dice_loss(logits, masks).mean()


def fit_decoder(features: FeatureDataset, ids: Ids, epochs: int, trainer: Trainer, seed: int) -> OutlineDecoder | None:
    """A decoder trained on those of the images that show a masked lesion, or None if there are too few."""
    lesions = features.subset(ids).with_lesions(_MIN_AREA)
    if len(lesions) < MIN_LESIONS:
        return None
    with trainer.seeded(seed):
        decoder = OutlineDecoder(lesions.evenly_spaced(1).as_batch().features.shape[1])
    decoder.to(memory_format=torch.channels_last)
    # `views` counts the cached copies of each image: the original and its augmentations.
    sampler = TrainingSampler(lesions.ids, _BATCH_SIZE, seed, range(lesions.views))
    config = TrainingConfig(epochs, _BATCH_SIZE, _LEARNING_RATE)
    trainer.fit(OutlineModule(decoder), config, lesions, sampler, None, title="Training the outlines")
    return decoder.eval()
