"""What turns feature maps into logits. This module imports no timm."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import nn
from torch.nn import functional

from oncoflow.bundle.manifest import Architecture

WEIGHTS = "weights.safetensors"


class Head(nn.Module):
    """`maps` gives the last layer that still has a place for everything; `classify` pools it."""

    def maps(self, features: torch.Tensor) -> torch.Tensor:
        return features

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


class PooledHead(Head):
    """Global average pooling; if asked, batch normalisation and a dense layer of `width`; then a linear layer."""

    def __init__(self, channels: int, classes: int, width: int, batch_norm: bool, dropout: float = 0) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels) if batch_norm else nn.Identity()
        self.dense = nn.Sequential(nn.Linear(channels, width), nn.ReLU()) if width else nn.Identity()
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(width or channels, classes))

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.dense(self.norm(maps.mean((2, 3)))))

    def squared_weights(self) -> torch.Tensor:
        """What an L2 penalty weighs."""
        return torch.stack([m.weight.square().sum() for m in self.modules() if isinstance(m, nn.Linear)]).sum()


class AttentionHead(Head):
    """Finds the lesion, then classifies from what lies under it, the whole picture, and how sure the find is."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, channels: int, classes: int, width: int, dropout: float = 0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(channels))
        self.dropout = nn.Dropout(dropout)
        self.project = nn.Linear(channels, width)
        self.body = nn.Sequential(
            nn.BatchNorm2d(width), nn.GELU(), nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.GELU()
        )
        self.lesion = nn.Conv2d(width, 1, 1)
        self.classifier = nn.Linear(2 * width + 1, classes)

    def maps(self, features: torch.Tensor) -> torch.Tensor:
        # Standardisation and channel dropout act on the weights, which are far smaller than the features.
        weight = self.project.weight * self.dropout(1 / self.std)
        projected = functional.linear(features.permute(0, 2, 3, 1), weight, self.project.bias - weight @ self.mean)
        hidden = self.body(projected.permute(0, 3, 1, 2))
        lesion = self.lesion(hidden) - 2  # Most of a picture is not lesion.
        attention = lesion.flatten(1).softmax(1).view_as(lesion) * (lesion.shape[2] * lesion.shape[3])
        return torch.cat([hidden * attention, hidden, lesion], 1)

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        pooled = torch.cat([maps[:, :-1].mean((2, 3)), maps[:, -1:].amax((2, 3))], 1)
        return self.classifier(self.dropout(pooled))

    @staticmethod
    def lesion_logits(maps: torch.Tensor) -> torch.Tensor:
        """The lesion map in the output of `maps`, as batch × height × width."""
        return maps[:, -1]


class Bag(nn.Module):
    """The mean of heads that read the same features. Its logits sum to zero, so each is evidence for one class."""

    def __init__(self, heads: list[Head]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)
        self.last_maps = nn.Identity()  # The layer that Grad-CAM reads.

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.classify(self.maps(features))

    def maps(self, features: torch.Tensor) -> torch.Tensor:
        """Each head's last maps, side by side."""
        return torch.cat([head.maps(features) for head in self.members], 1)

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        """The logits of those maps."""
        parts = zip(self.members, self.last_maps(maps).chunk(len(self.heads), 1), strict=True)
        logits = torch.stack([head.classify(part) for head, part in parts]).mean(0)
        return logits - logits.mean(1, keepdim=True)

    @property
    def members(self) -> list[Head]:
        """The heads."""
        return [head for head in self.heads if isinstance(head, Head)]


def build_head(architecture: Architecture, classes: int, dropout: float = 0) -> Head:
    """One untrained head."""
    if architecture.head == "attention":
        return AttentionHead(architecture.channels, classes, architecture.width, dropout)
    return PooledHead(architecture.channels, classes, architecture.width, architecture.batch_norm, dropout)


def load_bag(folder: Path, architecture: Architecture, classes: int) -> Bag:
    """A member's trained heads, without its trunk."""
    bag = Bag([build_head(architecture, classes) for _ in range(architecture.copies)])
    with safe_open(folder / WEIGHTS, "pt") as weights:
        bag.load_state_dict({name: weights.get_tensor(f"bag.{name}") for name in bag.state_dict()})
    return bag.eval().requires_grad_(False)
