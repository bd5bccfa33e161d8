"""Fine-tuning a network, whole or in its last layers."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from oncoflow.bundle.manifest import Architecture, Member
from oncoflow.bundle.novelty import embed
from oncoflow.models.augment import Changes
from oncoflow.models.descent import criterion, descend, in_batches
from oncoflow.models.device import best_device, resident
from oncoflow.models.family import Family, Fit, Task
from oncoflow.models.heads import Bag, PooledHead
from oncoflow.models.network import Network, export_network, parity_sample
from oncoflow.models.trunk import Trunk
from oncoflow.study.recipe import FineTune


class FineTuneFamily(Family[FineTune]):
    """One fit on the training rows; calibration and thresholds come from the validation rows."""

    out_of_fold = False

    def fit(self, task: Task) -> Fit:
        recipe, data, device = self.recipe, self.data, best_device()
        trunk = Trunk.of(recipe, data)
        torch.manual_seed(task.seed)
        trunk.freeze(1 - recipe.trainable)
        head = PooledHead(trunk.shape()[0], data.classes, recipe.dense, recipe.batch_norm, recipe.dropout)
        network, misses = Network(trunk, Bag([head])).to(device), criterion(recipe, task, data)

        def loss_of(batch: np.ndarray, altered: np.ndarray) -> torch.Tensor:
            images = self._images(batch).float()
            if altered.any():
                images[altered] = Changes.draw(recipe.augment, altered.sum()).to_images(images[altered])
            return misses(network(images)[0], batch) + recipe.head_l2 * head.squared_weights()

        return descend(network, recipe, task, data.labels, loss_of, lambda batch: network(self._images(batch))[0])

    def embeddings(self, fits: list[Fit], positions: np.ndarray) -> np.ndarray:
        def embedded(batch: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(embed(fits[0].model.trunk(self._images(batch)).float().cpu().numpy()))

        return in_batches(embedded, positions, self.recipe.batch_size)

    def export(self, name: str, fits: list[Fit], folder: Path) -> Member:
        network = fits[0].model
        trunk, samples = network.trunk, self.data.images[parity_sample(self.data.images)]
        architecture = Architecture(
            backbone=self.recipe.backbone,
            blocks=trunk.blocks,
            size=trunk.size,
            head="pooled",
            channels=trunk.shape()[0],
            width=self.recipe.dense,
            batch_norm=self.recipe.batch_norm,
            bfloat16=export_network(network, samples, folder, self.recipe.bfloat16),
        )
        return Member(name=name, family=self.recipe.family, architecture=architecture, weights_licence=trunk.licence)

    @cached_property
    def _pixels(self) -> torch.Tensor:
        return resident(self.data.images)

    def _images(self, batch: np.ndarray) -> torch.Tensor:
        return self._pixels[batch].to(best_device())
