"""Data augmentation, which runs on the device that holds the batch."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch.nn import functional

if TYPE_CHECKING:
    from oncoflow.study.inputs import Augment


@dataclass(frozen=True)
class Augmentation:
    """The random parameters for each image of a batch. Images and their masks get the same geometric transform."""

    affine: torch.Tensor
    colour: torch.Tensor
    """The gamma, contrast, brightness and saturation factors, and the hue shift."""
    stains: torch.Tensor | None

    @classmethod
    def sample(cls, settings: "Augment", count: int, generator: torch.Generator | None = None) -> "Augmentation":
        """Draw the parameters for `count` images."""

        def uniform(low: float, high: float) -> torch.Tensor:
            return low + (high - low) * torch.rand(count, generator=generator)

        def log_uniform(limits: tuple[float, float]) -> torch.Tensor:
            return uniform(*map(math.log, limits)).exp()

        # An affine grid maps output coordinates to input coordinates, so the scale is the inverse of the zoom.
        scale_x = 1 / log_uniform(settings.zoom)
        scale_y = 1 / log_uniform(settings.zoom_height) if settings.zoom_height else scale_x
        shift_x = uniform(-1, 1) * (scale_x - 1).abs()
        shift_y = scale_y - 1 if settings.keep_top else uniform(-1, 1) * (scale_y - 1).abs()
        scale_x = torch.where(uniform(0, 1) < settings.flip, -scale_x, scale_x)
        scale_y = torch.where(uniform(0, 1) < settings.flip_vertical, -scale_y, scale_y)
        angle = uniform(-settings.rotate, settings.rotate).deg2rad()
        cos, sin = angle.cos(), angle.sin()
        affine = torch.stack([scale_x * cos, -scale_y * sin, shift_x, scale_x * sin, scale_y * cos, shift_y], 1)
        factors = map(log_uniform, (settings.gamma, settings.contrast, settings.brightness, settings.saturation))
        colour = torch.stack([*factors, uniform(-settings.hue, settings.hue)], 1)
        stains = [uniform(1 - settings.stain, 1 + settings.stain) for _ in range(3)] if settings.stain else []
        return cls(affine.view(count, 2, 3), colour, torch.stack(stains, 1) if stains else None)

    def __getitem__(self, images: slice) -> "Augmentation":
        return Augmentation(
            self.affine[images], self.colour[images], None if self.stains is None else self.stains[images]
        )

    def warp(self, batch: torch.Tensor) -> torch.Tensor:
        """Flip, rotate and zoom a batch × channels × height × width tensor. Pixels from outside the image are zero."""
        with torch.autocast(batch.device.type, enabled=False):  # Half precision is too coarse for coordinates.
            affine = self.affine.to(batch.device, non_blocking=True)
            grid = functional.affine_grid(affine, list(batch.shape), align_corners=False)
            return functional.grid_sample(batch, grid, align_corners=False)

    def apply(self, images: torch.Tensor) -> torch.Tensor:
        """Augment batch × size × size × 3 images, whose values run from 0 to 255."""
        colour = self.colour.to(images.device, non_blocking=True)
        gamma, contrast, brightness, saturation, _ = colour.T[..., None, None, None]
        batch = self._jitter_stains(images / 255).permute(0, 3, 1, 2) ** gamma
        batch = batch.mean((1, 2, 3), keepdim=True).lerp(batch, contrast) * brightness
        batch = batch.mean(1, keepdim=True).lerp(batch, saturation).clamp(0, 1)
        if any(hues := self.colour[:, -1].tolist()):
            from torchvision.transforms.functional import adjust_hue  # It is slow to import.

            batch = torch.stack([adjust_hue(image, hue) for image, hue in zip(batch, hues, strict=True)])
        return (255 * self.warp(batch)).permute(0, 2, 3, 1).contiguous()

    def _jitter_stains(self, images: torch.Tensor) -> torch.Tensor:
        """Scale the haematoxylin, eosin and DAB channels of scikit-image's colour deconvolution."""
        if self.stains is None:
            return images
        from skimage.color import hed_from_rgb, rgb_from_hed

        mixing = torch.tensor(hed_from_rgb * self.stains.numpy()[:, None] @ rgb_from_hed, dtype=images.dtype)
        with torch.autocast(images.device.type, enabled=False):
            return (images.clamp(min=1 / 255).log() @ mixing.to(images.device)[:, None]).exp().clamp(max=1)


def view_augmentations(settings: "Augment", views: int, images: int, seed: int) -> list[Augmentation | None]:
    """The fixed augmentation of each view (cached copy) of some images. The first view is not augmented."""
    generator = torch.Generator().manual_seed(seed)
    return [None, *(Augmentation.sample(settings, images, generator) for _ in range(views - 1))]
