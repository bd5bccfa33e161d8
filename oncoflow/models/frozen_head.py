"""Small heads on a frozen backbone's cached feature maps, with lesion masks as a second target."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from oncoflow.bundle.manifest import Architecture, Member
from oncoflow.bundle.novelty import embed
from oncoflow.models.descent import criterion, descend
from oncoflow.models.device import best_device
from oncoflow.models.family import Family, Fit, Task
from oncoflow.models.features import feature_maps, view_changes
from oncoflow.models.heads import AttentionHead, Bag
from oncoflow.models.network import Network, export_network
from oncoflow.models.trunk import Trunk
from oncoflow.study.recipe import FrozenHead

_ROWS_FOR_STATISTICS = 64


class FrozenHeadFamily(Family[FrozenHead]):
    """The exported model is one backbone under the heads of all inner folds."""

    out_of_fold = True

    @cached_property
    def _maps(self) -> torch.Tensor:
        maps = torch.from_numpy(feature_maps(self.recipe, self.data))
        device = best_device()
        fits_on_gpu = device.type == "cuda" and maps.nbytes < torch.cuda.mem_get_info()[0] / 2
        return maps.to(device) if fits_on_gpu else maps

    def fit(self, task: Task) -> Fit:
        recipe, data, device = self.recipe, self.data, best_device()
        _, views, height, width, channels = self._maps.shape
        torch.manual_seed(task.seed)
        head = AttentionHead(channels, data.classes, recipe.width, recipe.dropout).to(device)
        sample = self._batch(task.train[:: 1 + len(task.train) // _ROWS_FOR_STATISTICS])
        std, head.mean = torch.std_mean(sample, (0, 2, 3))
        head.std = std + 0.01 * std.mean() + 1e-6
        drawn = torch.from_numpy(data.masks)[:, None] / 255
        moved = [changes.moved(drawn) if changes else drawn for changes in view_changes(recipe, len(drawn))]
        masks = functional.adaptive_avg_pool2d(torch.cat(moved, 1), (height, width)).to(device)
        has_mask, class_loss = torch.from_numpy(data.has_mask).to(device), criterion(recipe, task, data)
        first_view = int(task.oversample.method == "augment")

        def loss_of(batch: np.ndarray, altered: np.ndarray) -> torch.Tensor:
            view = torch.randint(first_view, views, (len(batch),)).numpy() * altered
            maps = head.maps(self._batch(batch, view))
            loss = class_loss(head.classify(maps), batch)
            misses = functional.binary_cross_entropy_with_logits(
                head.lesion_logits(maps).float(), masks[batch, view], reduction="none"
            )
            return loss + recipe.mask_weight * (misses.mean((1, 2)) * has_mask[batch]).mean()

        bag = Bag([head])
        return descend(bag, recipe, task, data.labels, loss_of, lambda batch: bag(self._batch(batch)))

    def embeddings(self, fits: list[Fit], positions: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [embed(self._batch(positions[at : at + 1]).cpu().numpy()) for at in range(len(positions))]
        )

    def export(self, name: str, fits: list[Fit], folder: Path) -> Member:
        trunk = Trunk.of(self.recipe, self.data)
        bag = Bag([head for fit in fits for head in fit.model.members])
        export_network(Network(trunk, bag), self.data.images[:2], folder)
        architecture = Architecture(
            backbone=self.recipe.backbone,
            blocks=trunk.blocks,
            size=trunk.size,
            head="attention",
            channels=self._maps.shape[-1],
            width=self.recipe.width,
            copies=len(fits),
        )
        return Member(name=name, family=self.recipe.family, architecture=architecture, weights_licence=trunk.licence)

    def _batch(self, positions: np.ndarray, views: np.ndarray | None = None) -> torch.Tensor:
        """Float maps as batch × channels × height × width, gathered and converted in one pass over memory."""
        batch = torch.empty(len(positions), *self._maps.shape[2:], device=best_device())
        for at, position in enumerate(positions):
            batch[at] = self._maps[position, 0 if views is None else views[at]]
        return batch.permute(0, 3, 1, 2)
