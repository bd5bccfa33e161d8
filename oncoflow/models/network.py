"""A whole network, and its way into and out of a bundle."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openvino
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from oncoflow.bundle import graph
from oncoflow.bundle.manifest import Architecture
from oncoflow.errors import OncoflowError
from oncoflow.models.heads import WEIGHTS, Bag, build_head
from oncoflow.models.trunk import Trunk, following_blocks

_PARITY_IMAGES = 16
_PARITY = 0.005
# In logits, since training images are called with a confidence that would hide any gap in probabilities.
_BFLOAT16_PARITY = 0.15


class Network(nn.Module):
    """Prepared images to logits, the trunk's feature maps and the heads' last maps."""

    def __init__(self, trunk: Trunk, bag: Bag) -> None:
        super().__init__()
        self.trunk, self.bag = trunk, bag

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        features = self.trunk(images)
        maps = self.bag.maps(features)
        return self.bag.classify(maps), features, maps


def export_network(network: Network, samples: np.ndarray, folder: Path, bfloat16: bool) -> bool:
    """Write a network's graph and weights, and check on `samples` that the graph agrees with torch.

    Returns whether it may run in bfloat16: if that is wanted, this processor can try it, and it agrees too.
    """
    network = network.cpu().eval()
    save_file({name: value.contiguous().clone() for name, value in network.state_dict().items()}, folder / WEIGHTS)
    exact = _export(network, samples[:2], folder, lambda logits: logits.softmax(1))
    if not (bfloat16 and graph.has_bfloat16()):
        return False
    rounded = graph.Graph(folder, bfloat16=True)
    gaps = [np.abs(rounded(sample)[0] - exact(sample)[0]).max() for sample in samples]
    return bool(np.max(gaps) <= _BFLOAT16_PARITY)


def parity_sample(images: np.ndarray) -> np.ndarray:
    """The positions of the images on which to check an export."""
    return np.unique(np.linspace(0, len(images) - 1, _PARITY_IMAGES, dtype=int))


def export_trunk(trunk: Trunk, samples: np.ndarray, folder: Path) -> None:
    """Write the graph of a trunk alone, and check it likewise."""
    _export(trunk.cpu().eval(), samples, folder, lambda maps: maps / maps.abs().max().clamp(min=1e-12))


def _export(
    module: nn.Module, samples: np.ndarray, folder: Path, unit: Callable[[torch.Tensor], torch.Tensor]
) -> graph.Graph:
    images = torch.tensor(samples, dtype=torch.float32)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        outputs = module(images)
        expected = unit(outputs[0] if isinstance(outputs, tuple) else outputs)
        converted = openvino.convert_model(module, example_input=images[:1], input=[list(images[:1].shape)])
    openvino.save_model(converted, folder / graph.FILE, compress_to_fp16=False)
    exported = graph.Graph(folder)
    found = unit(torch.tensor(np.stack([exported(sample)[0] for sample in samples])))
    if not (gap := float((found - expected).abs().max())) <= _PARITY:
        raise OncoflowError(f"The exported model differs from the trained one by {gap:.3f}. Try another backbone.")
    return exported


def load_network(folder: Path, architecture: Architecture, classes: int) -> Network:
    """A bundle's member as a torch module."""
    trunk = Trunk(architecture.backbone, architecture.blocks, architecture.size)
    trunk.tuned = following_blocks(architecture.backbone, trunk.blocks, trunk.size, None, architecture.tuned_blocks)
    network = Network(trunk, Bag([build_head(architecture, classes) for _ in range(architecture.copies)]))
    network.load_state_dict(load_file(folder / WEIGHTS))
    return network.eval()
