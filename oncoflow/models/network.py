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
from oncoflow.models.trunk import Trunk

_PARITY = 0.005


class Network(nn.Module):
    """Prepared images to logits and the trunk's feature maps."""

    def __init__(self, trunk: Trunk, bag: Bag) -> None:
        super().__init__()
        self.trunk, self.bag = trunk, bag

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.trunk(images)
        return self.bag(features), features


def export_network(network: Network, samples: np.ndarray, folder: Path) -> None:
    """Write a network's graph and weights, and check on `samples` that the graph agrees with torch."""
    network = network.cpu().eval()
    save_file({name: value.contiguous().clone() for name, value in network.state_dict().items()}, folder / WEIGHTS)
    _export(network, samples, folder, lambda logits: logits.softmax(1))


def export_trunk(trunk: Trunk, samples: np.ndarray, folder: Path) -> None:
    """Write the graph of a trunk alone, and check it likewise."""
    _export(trunk.cpu().eval(), samples, folder, lambda maps: maps / maps.abs().max().clamp(min=1e-12))


def _export(module: nn.Module, samples: np.ndarray, folder: Path, unit: Callable[[torch.Tensor], torch.Tensor]) -> None:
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


def load_network(folder: Path, architecture: Architecture, classes: int) -> Network:
    """A bundle's member as a torch module."""
    trunk = Trunk(architecture.backbone, architecture.blocks, architecture.size)
    network = Network(trunk, Bag([build_head(architecture, classes) for _ in range(architecture.copies)]))
    network.load_state_dict(load_file(folder / WEIGHTS))
    return network.eval()
