"""The typed batches that datasets yield."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch


@dataclass(frozen=True)
class Batch:
    """The fields that every batch has, with one entry for each sample.

    `mask` is a lesion mask with values from 0 to 1, and is all zeros where `has_mask` is false. It is
    only ever a training target. `view` is 0 for an unaltered image, and positive for an augmented one.
    """

    label: torch.Tensor
    mask: torch.Tensor
    has_mask: torch.Tensor
    id: torch.Tensor
    site: torch.Tensor
    view: torch.Tensor

    def to(self, device: torch.device, non_blocking: bool = True) -> Self:
        """This batch on a device."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        """This batch in page-locked memory."""
        return self._map(torch.Tensor.pin_memory)

    def _map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        return type(self)(**{name: function(tensor) for name, tensor in vars(self).items()})


@dataclass(frozen=True)
class ImageBatch(Batch):
    """Preprocessed images, as batch × size × size × 3 bytes."""

    image: torch.Tensor


@dataclass(frozen=True)
class FeatureBatch(Batch):
    """A frozen backbone's feature maps, as batch × channels × height × width.

    `grey` is a small copy of each image, as batch × side × side bytes. It is empty unless a segmentation decoder
    is trained.
    """

    features: torch.Tensor
    grey: torch.Tensor
