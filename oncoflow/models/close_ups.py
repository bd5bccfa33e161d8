"""The feature maps of close-ups. Fitted heads aim them, so they belong to one job and are not cached."""

import tempfile
from collections.abc import Mapping

import numpy as np
import torch

from oncoflow.data.prepared import Prepared
from oncoflow.images.boxes import Box
from oncoflow.models.augment import Changes
from oncoflow.models.device import resident
from oncoflow.models.features import extract_into
from oncoflow.models.trunk import Trunk
from oncoflow.study.recipe import FrozenHead

_MASK_SIDE = 32
_MAX_VIEWS = 2  # A third gains nothing.


def close_up_maps(
    recipe: FrozenHead, trunk: Trunk, data: Prepared, boxes: Mapping[int, Box], seed: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The maps and masks that `fit_head` takes, for the positions in `boxes`."""
    (channels, height, width), views = trunk.shape(), min(recipe.views, _MAX_VIEWS)
    with tempfile.TemporaryFile(dir=data.store.local / "work") as file:
        maps = np.memmap(file, np.float16, "w+", shape=(len(data.images), views, height, width, channels))
    masks = torch.zeros(len(maps), views, _MASK_SIDE, _MASK_SIDE)
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    # Shaking the box takes the place of zooming, which would bring black into view.
    augment = recipe.augment.model_copy(update={"zoom": (1, 1), "zoom_height": None})
    for view in range(views):
        aims = {at: box.shaken(rng) for at, box in boxes.items()} if view else boxes
        positions, changes = np.array(list(aims)), Changes.draw(augment, len(maps), generator) if view else None

        def cut(at: int, aims: Mapping[int, Box] = aims) -> np.ndarray:
            return aims[at].cut(data.images[at], trunk.size)

        extract_into(
            maps[:, view], trunk, positions, cut, changes, f"Close-ups, view {view + 1} of {views}", recipe.bfloat16
        )
        drawn = torch.tensor(np.stack([aims[at].cut(data.masks[at], _MASK_SIDE) for at in positions]))[:, None] / 255
        masks[positions, view] = (changes[positions].moved(drawn) if changes else drawn)[:, 0]
    return resident(maps), masks
