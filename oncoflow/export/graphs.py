"""Converts torch networks into OpenVINO graphs with named outputs, and checks that the two agree."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openvino
import torch
from torch import nn

from oncoflow.bundle import graph
from oncoflow.errors import OncoflowError
from oncoflow.export.head_weights import save_heads
from oncoflow.models.backbone import Backbone
from oncoflow.models.network import Network

PARITY_IMAGES = 16
_FLOAT32_TOLERANCE = 0.005
# This one applies to logits: predictions on training images are so confident that probabilities would hide a gap.
_BFLOAT16_TOLERANCE = 0.15


def export_network(network: Network, images: torch.Tensor, folder: Path, bfloat16: bool) -> bool:
    """Write a network's graph and heads, and check the graph against torch on some `images`.

    Returns whether the graph may run in bfloat16: that must be asked for, be possible on this CPU, and pass its check.
    """
    network = network.cpu().eval()
    save_heads(network.heads, folder)
    float32_graph = _export(network, images[:2], folder, "logits", lambda logits: logits.softmax(1))
    if not (bfloat16 and graph.has_bfloat16()):
        return False
    bfloat16_graph = graph.Graph(folder, bfloat16=True)
    gaps = [np.abs(bfloat16_graph(image)["logits"] - float32_graph(image)["logits"]).max() for image in images.numpy()]
    return bool(np.max(gaps) <= _BFLOAT16_TOLERANCE)


def export_backbone(backbone: Backbone, images: torch.Tensor, folder: Path) -> None:
    """Write the graph of a backbone without heads, and check it against torch."""
    _export(backbone.cpu().eval(), images, folder, "features", lambda maps: maps / maps.abs().max().clamp(min=1e-12))


class _NamedOutputs(nn.Module):
    """Gives a module's outputs as a dictionary of tensors."""

    def __init__(self, module: Network | Backbone) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = self.module(images)
        if isinstance(outputs, torch.Tensor):
            return {"features": outputs}
        return {name: tensor for name, tensor in outputs._asdict().items() if tensor is not None}


def _export(
    module: Network | Backbone,
    images: torch.Tensor,
    folder: Path,
    checked_output: str,
    normalise: Callable[[torch.Tensor], torch.Tensor],
) -> graph.Graph:
    wrapped, inputs = _NamedOutputs(module).eval(), images.float()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected = wrapped(inputs)
        program = torch.export.export(wrapped, (inputs[:1],))
        converted = openvino.convert_model(program, input=[list(inputs[:1].shape)])
    for operation in converted.get_ops():  # Tensors are named after torch's operations, which could clash with ours.
        for port in operation.outputs():
            port.get_tensor().set_names(set())
    for port, name in zip(converted.outputs, expected, strict=True):
        port.get_tensor().add_names({name})
    openvino.save_model(converted, folder / graph.FILE, compress_to_fp16=False)
    exported = graph.Graph(folder)
    actual = torch.tensor(np.stack([exported(image)[checked_output] for image in images.numpy()]))
    gap = float((normalise(actual) - normalise(expected[checked_output])).abs().max())
    if not gap <= _FLOAT32_TOLERANCE:
        raise OncoflowError(f"The exported model differs from the trained one by {gap:.3f}. Try another backbone.")
    return exported
