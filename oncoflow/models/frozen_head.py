"""Small heads on a frozen backbone's cached feature maps and, if asked, on a close-up of what those heads find."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from oncoflow.bundle.manifest import CLOSE_UP, Architecture, Member
from oncoflow.bundle.novelty import embed
from oncoflow.errors import OncoflowError
from oncoflow.images.boxes import Box
from oncoflow.models.close_ups import close_up_maps
from oncoflow.models.descent import in_batches
from oncoflow.models.device import resident
from oncoflow.models.family import Family, Fit, Task
from oncoflow.models.features import feature_maps, view_changes
from oncoflow.models.head_fit import Top, fit_head, gathered
from oncoflow.models.heads import AttentionHead
from oncoflow.models.network import Network, export_network, parity_sample
from oncoflow.models.trunk import Trunk, following_blocks
from oncoflow.models.tuned_blocks import TunedBlocks
from oncoflow.models.weights import weights_file
from oncoflow.study.recipe import FrozenHead, Pretrained

_MERGED_PARITY = 0.3


class FrozenHeadFamily(Family[FrozenHead]):
    """A fit's model is its `Top` and any close-up's. The export has each backbone once, under the heads of all fits."""

    out_of_fold = True

    @cached_property
    def _maps(self) -> torch.Tensor:
        return resident(feature_maps(self.recipe, self.data))

    def fit(self, task: Task) -> Fit:
        recipe, data = self.recipe, self.data
        drawn = torch.from_numpy(data.masks)[:, None] / 255
        moved = [changes.moved(drawn) if changes else drawn for changes in view_changes(recipe, len(drawn))]
        size, weights = recipe.size or data.images.shape[1], weights_file(recipe, data.store)
        tuned = following_blocks(recipe.backbone, recipe.blocks, size, weights, recipe.tuned_blocks)
        whole = fit_head(recipe, data, task, self._maps, torch.cat(moved, 1), tuned)
        return replace(whole, model=[whole.model])

    def finish(self, tasks: list[Task], fits: list[Fit]) -> list[Fit]:
        """Each row's close-up is aimed by a head that has not learnt from it, as a new image's will be."""
        recipe, data = self.recipe, self.data
        if recipe.close_up is None:
            return fits
        boxes: dict[int, Box] = {}
        for task, fit in zip(tasks, fits, strict=True):
            boxes = self._boxes(fit.model[0], task.validation) | boxes
        maps, masks = close_up_maps(recipe, Trunk.of(recipe.close_up, data), data, boxes, tasks[0].common_seed)
        closer = [
            fit_head(recipe, data, replace(task, title=f"{task.title}, close-up"), maps, masks, TunedBlocks())
            for task in tasks
        ]
        return [
            replace(whole, model=[*whole.model, close.model], logits=(whole.logits + close.logits) / 2)
            for whole, close in zip(fits, closer, strict=True)
        ]

    def embeddings(self, fits: list[Fit], positions: np.ndarray) -> np.ndarray:
        top = Top.merged([fit.model[0] for fit in fits])

        def embedded(batch: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(embed(top.tuned(gathered(self._maps, batch)).float().cpu().numpy()))

        return in_batches(embedded, positions, self.recipe.batch_size)

    def export(self, name: str, fits: list[Fit], folder: Path) -> Member:
        recipe, images = self.recipe, self.data.images
        tops = [Top.merged(same) for same in zip(*(fit.model for fit in fits), strict=True)]
        sample = parity_sample(images)
        _check_merged(tops[0], [fit.model[0] for fit in fits], gathered(self._maps, sample))
        boxes = self._boxes(tops[0], sample)
        architecture, licence = self._export(recipe, tops[0], images[sample], folder)
        member = Member(name=name, family=recipe.family, architecture=architecture, weights_licence=licence)
        if recipe.close_up:
            shown = np.stack([box.cut(images[at], recipe.close_up.size) for at, box in boxes.items()])
            member.close_up, member.close_up_licence = self._export(recipe.close_up, tops[1], shown, folder / CLOSE_UP)
        return member

    def _export(self, backbone: Pretrained, top: Top, samples: np.ndarray, folder: Path) -> tuple[Architecture, str]:
        trunk = Trunk.of(backbone, self.data)
        trunk.tuned = top.tuned.cpu()
        folder.mkdir(exist_ok=True)
        architecture = Architecture(
            backbone=backbone.backbone,
            blocks=trunk.blocks,
            size=trunk.size,
            head="attention",
            channels=trunk.shape()[0],
            width=self.recipe.width,
            copies=len(top.bag.members),
            tuned_blocks=len(top.tuned.blocks),
            bfloat16=export_network(Network(trunk, top.bag), samples, folder, self.recipe.bfloat16),
        )
        return architecture, trunk.licence

    def _boxes(self, top: Top, positions: np.ndarray) -> dict[int, Box]:
        """Where these heads would aim a close-up. No mask has a say."""

        def lesion_maps(batch: np.ndarray) -> torch.Tensor:
            maps = top.bag.maps(top.tuned(gathered(self._maps, batch))).chunk(len(top.bag.members), 1)
            return torch.stack([*map(AttentionHead.lesion_logits, maps)]).mean(0)

        found = in_batches(lesion_maps, positions, self.recipe.batch_size)
        return dict(zip(positions.tolist(), map(Box.around, found), strict=True))


@torch.no_grad()
def _check_merged(merged: Top, tops: list[Top], maps: torch.Tensor) -> None:
    """Calibration comes from the separate fits, so their merger must answer as they do together."""
    expected = torch.stack([top(maps) for top in tops]).mean(0)
    if (merged(maps) - expected).std() > _MERGED_PARITY * expected.std().clamp(min=1):
        raise OncoflowError("The folds' tuned blocks are too far apart to be averaged. Lower tuned_learning_rate.")
