"""Fits one attention head to feature maps, with lesion masks as a second target."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from oncoflow.data.prepared import Prepared
from oncoflow.models.descent import criterion, descend
from oncoflow.models.device import best_device, for_speed, mixed_precision
from oncoflow.models.family import Fit, Task
from oncoflow.models.heads import AttentionHead, Bag
from oncoflow.models.tuned_blocks import TunedBlocks, averaged
from oncoflow.study.recipe import FrozenHead

_ROWS_FOR_STATISTICS = 64


class Top(nn.Module):
    """All that learns above cached maps."""

    def __init__(self, tuned: TunedBlocks, bag: Bag) -> None:
        super().__init__()
        self.tuned, self.bag = tuned, bag

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.bag(self.tuned(maps))

    @classmethod
    def merged(cls, tops: Sequence["Top"]) -> "Top":
        """The heads of several fits on one copy of their blocks."""
        return cls(
            averaged([top.tuned for top in tops]), Bag([head for top in tops for head in top.bag.members])
        ).eval()


def fit_head(
    recipe: FrozenHead, data: Prepared, task: Task, maps: torch.Tensor, masks: torch.Tensor, tuned: TunedBlocks
) -> Fit:
    """`maps` are images × views × height × width × channels, and `masks` images × views × any height × width."""
    device, (_, views, height, width, _) = best_device(), maps.shape
    for_speed(tuned, recipe.bfloat16)

    def features(positions: np.ndarray, views: np.ndarray | None = None) -> torch.Tensor:
        with mixed_precision(device, on_cpu=recipe.bfloat16):
            return tuned(gathered(maps, positions, views))

    with torch.no_grad():
        sample = features(task.train[:: 1 + len(task.train) // _ROWS_FOR_STATISTICS])
    # Blocks can be averaged only if their heads started alike. Otherwise, unlike starts make a better ensemble.
    torch.manual_seed(task.common_seed if tuned.blocks else task.seed)
    head = AttentionHead(sample.shape[1], data.classes, recipe.width, recipe.dropout).to(device)
    std, head.mean = torch.std_mean(sample, (0, 2, 3))
    head.std = std + 0.01 * std.mean() + 1e-6
    masks = functional.adaptive_avg_pool2d(masks, (height, width)).to(device)
    has_mask, class_loss = torch.from_numpy(data.has_mask).to(device), criterion(recipe, task, data)
    first_view = int(task.oversample.method == "augment")

    def loss_of(batch: np.ndarray, altered: np.ndarray) -> torch.Tensor:
        view = torch.randint(first_view, views, (len(batch),)).numpy() * altered
        last = head.maps(features(batch, view))
        misses = functional.binary_cross_entropy_with_logits(
            head.lesion_logits(last).float(), masks[batch, view], reduction="none"
        )
        return (
            class_loss(head.classify(last), batch) + recipe.mask_weight * (misses.mean((1, 2)) * has_mask[batch]).mean()
        )

    top = Top(tuned, Bag([head]))
    return descend(top, recipe, task, data.labels, loss_of, lambda batch: top.bag(features(batch)))


def gathered(maps: torch.Tensor, positions: np.ndarray, views: np.ndarray | None = None) -> torch.Tensor:
    """Float maps as batch × channels × height × width, gathered and converted in one pass over memory."""
    batch = torch.empty(len(positions), *maps.shape[2:], device=best_device())
    for at, position in enumerate(positions):
        batch[at] = maps[position, 0 if views is None else views[at]]
    return batch.permute(0, 3, 1, 2)
