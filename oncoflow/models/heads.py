"""The heads that turn feature maps into named outputs. This module does not import timm."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional


class Outputs(NamedTuple):
    """The named outputs of a network for a batch."""

    logits: torch.Tensor
    """Batch × classes. Each row sums to zero."""
    features: torch.Tensor
    """The backbone's feature maps, as batch × channels × height × width."""
    head_maps: torch.Tensor
    """The last spatial layer of every head, concatenated by channel. Grad-CAM reads it."""
    lesion_logits: torch.Tensor | None
    """Each head's lesion map, as batch × heads × height × width, if the heads predict one."""


class Head(nn.Module):
    """A classifier in two parts, so that Grad-CAM can run between them."""

    def encode(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The last spatial layer and, if the head predicts them, the lesion logits as batch × 1 × height × width."""
        return features, None

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        """Pool the last spatial layer into class logits."""
        raise NotImplementedError


class PooledHead(Head):
    """Global average pooling, optional batch normalisation, an optional hidden layer of `width`, and a linear layer."""

    def __init__(self, channels: int, classes: int, width: int, batch_norm: bool, dropout: float = 0) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels) if batch_norm else nn.Identity()
        self.dense = nn.Sequential(nn.Linear(channels, width), nn.ReLU()) if width else nn.Identity()
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(width or channels, classes))

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.dense(self.norm(maps.mean((2, 3)))))


class AttentionHead(Head):
    """Predicts a lesion map, and uses it as attention.

    The classifier reads the attention-pooled features, the average-pooled features and the largest lesion logit.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, channels: int, classes: int, width: int, dropout: float = 0) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(channels))
        self.dropout = nn.Dropout(dropout)
        self.project = nn.Linear(channels, width)
        self.body = nn.Sequential(
            nn.BatchNorm2d(width), nn.GELU(), nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.GELU()
        )
        self.lesion = nn.Conv2d(width, 1, 1)
        self.classifier = nn.Linear(2 * width + 1, classes)

    def fit_standardisation(self, features: torch.Tensor) -> None:
        """Set the mean and standard deviation of each input channel from a sample of training features."""
        std, self.mean = torch.std_mean(features.float(), (0, 2, 3))
        self.std = std + 0.01 * std.mean() + 1e-6

    def encode(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        # Standardisation and channel dropout are folded into the weights, which are far smaller than the features.
        weight = self.project.weight * self.dropout(1 / self.std)
        projected = functional.linear(features.permute(0, 2, 3, 1), weight, self.project.bias - weight @ self.mean)
        hidden = self.body(projected.permute(0, 3, 1, 2))
        lesion_logits = self.lesion(hidden) - 2  # The offset is a prior: most of an image is not lesion.
        cells = lesion_logits.shape[2] * lesion_logits.shape[3]
        attention = lesion_logits.flatten(1).softmax(1).view_as(lesion_logits) * cells
        return torch.cat([hidden * attention, hidden, lesion_logits], 1), lesion_logits

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        features, lesion_logits = maps.split([2 * self.width, 1], 1)
        return self.classifier(self.dropout(torch.cat([features.mean((2, 3)), lesion_logits.amax((2, 3))], 1)))


class HeadEnsemble(nn.Module):
    """The mean of heads that read the same features. It computes in float32, also under mixed precision."""

    def __init__(self, heads: Iterable[Head]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)
        self.gradcam_layer = nn.Identity()

    @property
    def members(self) -> list[Head]:
        """The heads."""
        return [head for head in self.heads if isinstance(head, Head)]

    def forward(self, features: torch.Tensor) -> Outputs:
        device = features.device.type
        # torch.export turns any autocast block into a subgraph, whose weights OpenVINO converts wrongly.
        with torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext():
            features = features.float()
            maps, lesions = zip(*(head.encode(features) for head in self.members), strict=True)
            head_maps = torch.cat(maps, 1)
            lesion_logits = None if lesions[0] is None else torch.cat(lesions, 1)
            return Outputs(self.classify(head_maps), features, head_maps, lesion_logits)

    def classify(self, head_maps: torch.Tensor) -> torch.Tensor:
        """The logits of `Outputs.head_maps`. They are centred, so that each is evidence for its own class alone."""
        pairs = zip(self.members, self.gradcam_layer(head_maps).chunk(len(self.heads), 1), strict=True)
        logits = torch.stack([head.classify(maps) for head, maps in pairs]).mean(0)
        return logits - logits.mean(1, keepdim=True)
