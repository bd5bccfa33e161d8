"""A frozen backbone's feature maps, computed once and kept in the store. No label goes into them."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from oncoflow.data.prepared import Prepared
from oncoflow.digests import code_digest, digest
from oncoflow.models.augment import Changes
from oncoflow.models.device import best_device, mixed_precision
from oncoflow.models.trunk import Trunk, trunk_digest
from oncoflow.progress import track
from oncoflow.study.recipe import DeepFeatures, FrozenHead, Shallow

_FLOAT16_MAX = 65504


def view_changes(recipe: FrozenHead | Shallow, count: int) -> list[Changes | None]:
    """How each view alters each of `count` images. The first view is the image itself."""
    generator = torch.Generator().manual_seed(0)
    return [None, *(Changes.draw(recipe.augment, count, generator) for _ in range(recipe.views - 1))]


def feature_maps(recipe: FrozenHead | DeepFeatures, data: Prepared, *, exact: bool = False) -> np.ndarray:
    """Images × views × height × width × channels, mapped from disk. Unless `exact`, they are in half precision."""

    def extract(folder: Path) -> None:
        device = best_device()
        trunk = Trunk.of(recipe, data).to(device)
        channels, height, width = trunk.shape()
        shape = (len(data.images), recipe.views, height, width, channels)
        maps = np.lib.format.open_memmap(folder / "maps.npy", "w+", np.float32 if exact else np.float16, shape)
        views = view_changes(recipe, len(maps))
        size = 64 if device.type == "cuda" else 4
        batches = [np.arange(start, min(start + size, len(maps))) for start in range(0, len(maps), size)]
        for batch in track(batches, f"Features of {recipe.backbone}", len(maps), size=len):
            images = torch.from_numpy(data.images[batch]).to(device)
            for view, changes in enumerate(views):
                with torch.inference_mode(), nullcontext() if exact else mixed_precision(device):
                    found = trunk(changes[batch].to_images(images) if changes else images)
                maps[batch, view] = found.permute(0, 2, 3, 1).float().clamp(-_FLOAT16_MAX, _FLOAT16_MAX).cpu()
        maps.flush()

    altered = (recipe.views, recipe.augment) if recipe.views > 1 else None
    code = code_digest("models/augment.py", "models/features.py", "models/device.py")
    key = f"work/features/{digest(data.pixels_digest, trunk_digest(recipe, data), altered, exact, code)[:32]}"
    # Copy-on-write, since torch wraps only arrays that could be written to.
    return np.load(data.store.build(key, extract) / "maps.npy", mmap_mode="c")
