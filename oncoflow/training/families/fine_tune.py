"""The `fine-tune` family: a network that is trained whole, or in its last layers.

A family is a kind of model, and `recipe` holds its settings. It is exported as a `Member` of the served ensemble.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oncoflow.bundle.manifest import Architecture, Member
from oncoflow.bundle.ood import embed
from oncoflow.data.dataset.batch import ImageBatch
from oncoflow.export.graphs import PARITY_IMAGES, export_network
from oncoflow.models.heads import HeadEnsemble, PooledHead
from oncoflow.models.network import Network
from oncoflow.study.recipe import FineTune
from oncoflow.training.backbones import load_backbone
from oncoflow.training.families.base import Fit
from oncoflow.training.families.gradient import GradientFamily
from oncoflow.training.modules import FineTuneModule
from oncoflow.training.tasks import Task


class FineTuneFamily(GradientFamily[FineTune, Network]):
    """Makes one fit. Calibration and thresholds come from its validation images."""

    fits_every_fold = False

    def fit(self, task: Task) -> Fit[Network]:
        recipe = self.recipe
        backbone = load_backbone(recipe, self.images.image_size, self.store)
        backbone.freeze(1 - recipe.trainable)
        channels = backbone.feature_shape()[0]
        with self.trainer.seeded(task.seed):
            head = PooledHead(channels, self.images.classes, recipe.dense, recipe.batch_norm, recipe.dropout)
        network = Network(backbone, HeadEnsemble([head]))
        module = FineTuneModule(network, self.criterion(task), recipe.augment, recipe.head_l2)
        # View 0 would be the unaltered image. View 1 is a copy that is augmented anew each time.
        result = self.train(module, self.images, task, views=range(1, 2))
        return Fit(network, result.logits, result.curve, result.paused)

    def embeddings(self, fits: list[Fit[Network]], ids: Sequence[int]) -> np.ndarray:
        backbone = fits[0].model.backbone

        def step(batch: ImageBatch) -> np.ndarray:
            return embed(backbone(batch.image).cpu().numpy())

        return np.concatenate(self.trainer.predict(backbone, self.images.subset(ids), step, float32=True))

    def export(self, name: str, fits: list[Fit[Network]], folder: Path) -> Member:
        recipe, network = self.recipe, fits[0].model
        images = self.images.evenly_spaced(PARITY_IMAGES).as_batch().image
        architecture = Architecture(
            backbone=recipe.backbone,
            blocks=network.backbone.blocks,
            size=network.backbone.size,
            head="pooled",
            channels=network.backbone.feature_shape()[0],
            width=recipe.dense,
            batch_norm=recipe.batch_norm,
            bfloat16=export_network(network, images, folder, recipe.bfloat16),
        )
        return Member(
            name=name, family=recipe.family, architecture=architecture, weights_licence=network.backbone.licence
        )
