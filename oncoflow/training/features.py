"""Extracts a frozen backbone's feature maps, without labels. A view is an unaltered or augmented copy of an image."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from oncoflow.data.dataset.batch import ImageBatch
from oncoflow.data.dataset.datasets import ImageDataset
from oncoflow.data.dataset.shards import ShardArrays
from oncoflow.training.augment import Augmentation
from oncoflow.training.trainer import Trainer


def extract_view(
    trainer: Trainer,
    backbone: nn.Module,
    images: ImageDataset,
    augmentation: Augmentation | None,
    destination: ShardArrays,
    view: int,
    title: str,
) -> None:
    """Fill one view of a feature shard with the images' feature maps, and with their masks and grey copies."""
    dtype_max, start = float(np.finfo(destination.inputs.dtype).max), 0

    def step(batch: ImageBatch) -> None:
        nonlocal start
        rows = slice(start, start := start + len(batch.id))
        pixels, masks = batch.image, batch.mask[:, None]
        if augmentation:
            pixels, masks = augmentation[rows].apply(pixels), augmentation[rows].warp(masks)
        features = backbone(pixels)
        stored = features.to(getattr(torch, destination.inputs.dtype.name)).clamp(-dtype_max, dtype_max)
        destination.inputs[rows, view] = stored.permute(0, 2, 3, 1).cpu().numpy()
        destination.masks[rows, view] = _resized(masks, destination.masks).cpu().numpy()
        if destination.greys is not None:
            grey = _resized(pixels.float().mean(3)[:, None], destination.greys)
            destination.greys[rows, view] = grey.round().byte().cpu().numpy()

    trainer.predict(backbone.to(memory_format=torch.channels_last), images, step, title=title)


def _resized(planes: torch.Tensor, like: np.ndarray) -> torch.Tensor:
    """Resize batch × 1 × height × width as Pillow does at inference, to the last two axes of an array."""
    return functional.interpolate(planes.float(), like.shape[-2:], mode="bilinear", antialias=True)[:, 0].float()
