"""A timm backbone that maps preprocessed images to feature maps."""

import math
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import timm
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torch.nn import functional

from oncoflow.errors import OncoflowError
from oncoflow.images.resize import resize_map
from oncoflow.models.checkpoint_names import is_transformers_checkpoint, with_timm_names
from oncoflow.models.tuned_blocks import TunedBlocks


class Backbone(nn.Module):
    """Maps images (batch × size × size × 3, from 0 to 255) to feature maps (batch × channels × height × width).

    The output is the network's last feature map. Given `blocks`, it is the maps at those indices (timm's
    `out_indices`), followed by the output of any fine-tuned blocks, concatenated along the channel axis.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, backbone: str, blocks: list[int], size: int, weights: Path | None = None) -> None:
        super().__init__()
        self.size, self.blocks = size, blocks
        self._frozen: list[nn.Module] = []
        self.network = _create_network(backbone, blocks, size, weights)
        self.tuned_blocks = TunedBlocks()
        settings = self.network.pretrained_cfg
        self.licence = str(settings.get("license") or "not stated") if weights else ""
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(settings[name]).view(1, 3, 1, 1))

    def feature_shape(self) -> torch.Size:
        """The channels, height and width of the maps. It leaves the backbone in evaluation mode."""
        with torch.no_grad():
            return self.eval()(torch.zeros(1, self.size, self.size, 3, device=self.mean.device)).shape[1:]

    def freeze(self, share: float) -> None:
        """Freeze the first layers that have weights. `share` is the fraction of them to freeze."""
        layers = [module for module in self.network.modules() if list(module.parameters(recurse=False))]
        self._frozen = layers[: round(share * len(layers))]
        for layer in self._frozen:
            for weight in layer.parameters(recurse=False):
                weight.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen:  # Otherwise its batch norm statistics would still be updated.
            layer.training = False
        return self

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        batch = images.permute(0, 3, 1, 2).float()
        if (side := int(batch.shape[-1])) != self.size:
            resize_matrix = _resize_matrix(side, self.size).to(batch.device)
            batch = (resize_matrix @ batch @ resize_matrix.T).contiguous(memory_format=torch.channels_last)
        batch = (batch - self.mean) / self.std
        if not self.blocks:
            return self._as_maps(self.network.forward_features(batch))
        maps = [self._as_maps(stage_output) for stage_output in self.network(batch)]
        grid = maps[-1].shape[2], maps[-1].shape[3]
        maps = [m if m.shape[2:] == grid else functional.adaptive_avg_pool2d(m, grid) for m in maps]
        return self.tuned_blocks(torch.cat(maps, 1))

    def _as_maps(self, features: torch.Tensor) -> torch.Tensor:
        if features.ndim == 3:  # A transformer's tokens, after its class and register tokens.
            tokens = features[:, getattr(self.network, "num_prefix_tokens", 0) :]
            side = math.isqrt(int(tokens.shape[1]))
            return tokens.transpose(1, 2).unflatten(2, (side, side))
        return features.permute(0, 3, 1, 2) if getattr(self.network, "output_fmt", "") == "NHWC" else features


class PlainCnn(nn.Sequential):
    """The backbone `plain_cnn`: four stages of a 3×3 convolution and 2×2 pooling. It has no pretrained weights."""

    pretrained_cfg = {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}

    def __init__(self) -> None:
        super().__init__()
        for inputs, outputs in pairwise((3, 32, 64, 128, 128)):
            self.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)])

    forward_features = nn.Sequential.forward


def following_blocks(backbone: str, blocks: list[int], size: int, weights: Path | None, count: int) -> TunedBlocks:
    """The `count` blocks of a vision transformer after the last of `blocks`. Random weights are the same each time."""
    if not count:
        return TunedBlocks()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = getattr(_create_network(backbone, [blocks[-1] + count], size, weights), "model", None)
    if not isinstance(network, VisionTransformer):
        raise OncoflowError(f"tuned_blocks needs a plain vision transformer, and {backbone} is not one. Set it to 0.")
    return TunedBlocks(network.blocks[blocks[-1] + 1 :], network.embed_dim)


@cache
def _resize_matrix(side: int, size: int) -> torch.Tensor:
    """Bilinear resizing with antialiasing as a matrix, which OpenVINO applies ten times as fast as its resize op."""
    with torch.inference_mode(False):
        return torch.from_numpy(resize_map(np.eye(side), (size, side)))


def _checkpoint(weights: Path) -> dict[str, Any]:
    with safe_open(weights, "pt") as file:
        names = list(file.keys())
    if is_transformers_checkpoint(names):
        return {"state_dict": with_timm_names(load_file(weights))}
    return {"file": str(weights)}


def _create_network(backbone: str, blocks: list[int], size: int, weights: Path | None) -> Any:
    if backbone == "plain_cnn":
        if blocks or weights:
            raise OncoflowError("The backbone plain_cnn takes neither blocks nor weights. Remove them.")
        return PlainCnn()
    if not timm.is_model(backbone):
        raise OncoflowError(f"timm has no backbone {backbone}. timm.list_models(pretrained=True) lists the names.")
    options: dict[str, Any] = {"features_only": True, "out_indices": blocks} if blocks else {"num_classes": 0}
    try:
        if weights:
            options |= {"pretrained": True, "pretrained_cfg_overlay": _checkpoint(weights) | {"custom_load": False}}
        if getattr(timm.get_pretrained_cfg(backbone), "fixed_input_size", False):
            options["img_size"] = size
        network = timm.create_model(backbone, **options)
    except Exception:  # Each of timm's architectures, and safetensors, fails in its own way.
        raise OncoflowError(
            f"timm cannot build {backbone} with these blocks, tuned_blocks, size and weights. Check them."
        ) from None
    if hasattr(network, "pre_logits"):  # VGG keeps nine tenths of its weights there, after the maps.
        network.pre_logits = nn.Identity()
    return network
