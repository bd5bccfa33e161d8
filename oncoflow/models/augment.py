"""Random changes to training images, made on the device that trains."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional
from torchvision.transforms.functional import adjust_hue

from oncoflow.study.inputs import Augment


@dataclass(frozen=True)
class Changes:
    """One drawn change for each image of a batch. It can be applied to the images and to their masks alike."""

    transforms: torch.Tensor
    tones: torch.Tensor
    stains: torch.Tensor | None

    @classmethod
    def draw(cls, settings: Augment, count: int, generator: torch.Generator | None = None) -> "Changes":
        """Draw changes for `count` images."""

        def between(low: float, high: float) -> torch.Tensor:
            return low + (high - low) * torch.rand(count, generator=generator)

        def factor(limits: tuple[float, float]) -> torch.Tensor:
            return between(*map(math.log, limits)).exp()

        # A transform takes a place in the result to its place in the original, so zooming in divides.
        across = 1 / factor(settings.zoom)
        down = 1 / factor(settings.zoom_height) if settings.zoom_height else across
        shift_x = between(-1, 1) * (across - 1).abs()
        shift_y = down - 1 if settings.keep_top else between(-1, 1) * (down - 1).abs()
        across = torch.where(between(0, 1) < settings.flip, -across, across)
        down = torch.where(between(0, 1) < settings.flip_vertical, -down, down)
        angle = between(-settings.rotate, settings.rotate).deg2rad()
        cos, sin = angle.cos(), angle.sin()
        transforms = torch.stack([across * cos, -down * sin, shift_x, across * sin, down * cos, shift_y], 1)
        factors = map(factor, (settings.gamma, settings.contrast, settings.brightness, settings.saturation))
        tones = torch.stack([*factors, between(-settings.hue, settings.hue)], 1)
        amounts = [between(1 - settings.stain, 1 + settings.stain) for _ in range(3)] if settings.stain else []
        return cls(transforms.view(count, 2, 3), tones, torch.stack(amounts, 1) if amounts else None)

    def __getitem__(self, chosen: np.ndarray) -> "Changes":
        return Changes(
            self.transforms[chosen], self.tones[chosen], None if self.stains is None else self.stains[chosen]
        )

    def moved(self, batch: torch.Tensor) -> torch.Tensor:
        """Batch × channels × height × width, flipped, turned and zoomed. What comes into view is black."""
        with torch.autocast(batch.device.type, enabled=False):  # Half precision is too coarse for coordinates.
            grid = functional.affine_grid(self.transforms.to(batch.device), list(batch.shape), align_corners=False)
            return functional.grid_sample(batch, grid, align_corners=False)

    def to_images(self, images: torch.Tensor) -> torch.Tensor:
        """Changed copies of batch × size × size × 3 images, from 0 to 255."""
        gamma, contrast, brightness, saturation, _ = self.tones.to(images.device).T[..., None, None, None]
        batch = self._restained(images / 255).permute(0, 3, 1, 2) ** gamma
        batch = batch.mean((1, 2, 3), keepdim=True).lerp(batch, contrast) * brightness
        batch = batch.mean(1, keepdim=True).lerp(batch, saturation).clamp(0, 1)
        if any(hues := self.tones[:, -1].tolist()):
            batch = torch.stack([adjust_hue(image, hue) for image, hue in zip(batch, hues, strict=True)])
        return (255 * self.moved(batch)).permute(0, 2, 3, 1).contiguous()

    def _restained(self, images: torch.Tensor) -> torch.Tensor:
        """More or less of haematoxylin, eosin and the rest, after scikit-image's colour deconvolution."""
        if self.stains is None:
            return images
        from skimage.color import hed_from_rgb, rgb_from_hed

        mixing = torch.tensor(hed_from_rgb * self.stains.numpy()[:, None] @ rgb_from_hed, dtype=images.dtype)
        with torch.autocast(images.device.type, enabled=False):
            return (images.clamp(min=1 / 255).log() @ mixing.to(images.device)[:, None]).exp().clamp(max=1)
