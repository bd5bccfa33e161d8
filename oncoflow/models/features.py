"""A frozen backbone's feature maps, computed once and kept in the store. No label goes into them."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from oncoflow.data.prepared import Prepared
from oncoflow.digests import code_digest, digest
from oncoflow.files import new_array
from oncoflow.models.augment import Changes
from oncoflow.models.device import best_device, for_speed, mixed_precision
from oncoflow.models.trunk import Trunk, trunk_digest
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.study.recipe import DeepFeatures, FrozenHead, Shallow

_FLOAT16_MAX = 65504


def view_changes(recipe: FrozenHead | Shallow, count: int) -> list[Changes | None]:
    """How each view alters each of `count` images. The first view is the image itself."""
    generator = torch.Generator().manual_seed(0)
    return [None, *(Changes.draw(recipe.augment, count, generator) for _ in range(recipe.views - 1))]


def feature_maps(recipe: FrozenHead | DeepFeatures, data: Prepared) -> np.ndarray:
    """Images × views × height × width × channels, mapped from disk.

    A classifier's are exact, since a rounded feature can fall on the other side of a tree's threshold.
    """
    exact = isinstance(recipe, DeepFeatures)
    bfloat16 = isinstance(recipe, FrozenHead) and recipe.bfloat16

    def extract(folder: Path) -> None:
        trunk, positions = Trunk.of(recipe, data), np.arange(len(data.images))
        channels, height, width = trunk.shape()
        shape = (len(positions), recipe.views, height, width, channels)
        maps = new_array(folder / "maps.npy", np.float32 if exact else np.float16, shape)
        for view, changes in enumerate(view_changes(recipe, len(maps))):
            title = f"Features of {recipe.backbone}, view {view + 1} of {recipe.views}"
            extract_into(maps[:, view], trunk, positions, data.images.__getitem__, changes, title, bfloat16)
        maps.flush()

    altered = (recipe.views, recipe.augment) if recipe.views > 1 else None
    code = code_digest("models/augment.py", "models/features.py", "models/device.py")
    key = f"work/features/{digest(data.pixels_digest, trunk_digest(recipe, data), altered, exact, bfloat16, code)[:32]}"
    # Copy-on-write, since torch wraps only arrays that could be written to.
    return np.load(data.store.build(key, extract) / "maps.npy", mmap_mode="c")


def extract_into(
    maps: np.ndarray,
    trunk: Trunk,
    positions: np.ndarray,
    image_at: Callable[[int], np.ndarray],
    changes: Changes | None,
    title: str,
    bfloat16: bool,
) -> None:
    """Fill `maps` at these positions. Unless they are float32, the trunk may compute in half precision."""
    device = best_device()
    size = 64 if device.type == "cuda" else 4
    batches = [positions[start : start + size] for start in range(0, len(positions), size)]
    loaded = thread_map(lambda batch: np.stack([image_at(at) for at in batch]), batches)
    for_speed(trunk.to(memory_format=torch.channels_last), bfloat16)
    # One context for all batches, so that the weights are converted once.
    with torch.no_grad(), nullcontext() if maps.dtype == np.float32 else mixed_precision(device, on_cpu=bfloat16):
        for batch, pixels in zip(track(batches, title, len(positions), size=len), loaded, strict=True):
            images = torch.from_numpy(pixels).to(device)
            found = trunk(changes[batch].to_images(images) if changes else images).permute(0, 2, 3, 1)
            found = found.float() if maps.dtype == np.float32 else found.half().clamp(-_FLOAT16_MAX, _FLOAT16_MAX)
            maps[batch] = found.cpu().numpy()
