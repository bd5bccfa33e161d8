"""Converts torch networks into OpenVINO graphs with named outputs, and checks that the two agree."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import openvino
import torch
from torch import nn

from oncoflow.bundle import graph
from oncoflow.errors import OncoflowError
from oncoflow.export.head_weights import save_heads
from oncoflow.models.backbone import Backbone
from oncoflow.models.decoder import OutlineDecoder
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
    float32_graph = _export(network, [images[:2]], folder, "logits", lambda logits: logits.softmax(1), compress=True)
    if not (bfloat16 and graph.has_bfloat16()):
        return False
    bfloat16_graph = graph.Graph(folder, bfloat16=True)
    gaps = [np.abs(bfloat16_graph(image)["logits"] - float32_graph(image)["logits"]).max() for image in images.numpy()]
    return bool(np.max(gaps) <= _BFLOAT16_TOLERANCE)


def export_backbone(backbone: Backbone, images: torch.Tensor, folder: Path) -> None:
    """Write the graph of a backbone without heads, and check it against torch."""
    _export(backbone.cpu().eval(), [images], folder, "features", lambda maps: maps / maps.abs().max().clamp(min=1e-12))


def export_decoder(decoder: OutlineDecoder, feature_shape: Sequence[int], grey_side: int, folder: Path) -> None:
    """Write the graph of a segmentation decoder, and check it against torch on random inputs."""
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(2, *feature_shape, generator=generator)
    greys = 255 * torch.rand(2, grey_side, grey_side, generator=generator)
    folder.mkdir()
    _export(decoder.cpu().eval(), [features, greys], folder, "outline_logits", torch.sigmoid)


class _NamedOutputs(nn.Module):
    """Gives a module's outputs as a dictionary of tensors. A single tensor gets the given name."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__()
        self.module, self.name = module, name

    def forward(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = self.module(*inputs)
        if isinstance(outputs, torch.Tensor):
            return {self.name: outputs}
        return {name: tensor for name, tensor in outputs._asdict().items() if tensor is not None}


def _export(
    module: nn.Module,
    inputs: Sequence[torch.Tensor],
    folder: Path,
    checked_output: str,
    normalise: Callable[[torch.Tensor], torch.Tensor],
    *,
    compress: bool = False,
) -> graph.Graph:
    """With `compress`, the weights are stored in float16, unless the graph then fails its check."""
    wrapped, batch = _NamedOutputs(module, checked_output).eval(), [tensor.float() for tensor in inputs]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected = wrapped(*batch)
        program = torch.export.export(wrapped, tuple(tensor[:1] for tensor in batch))
        converted = openvino.convert_model(program, input=[list(tensor[:1].shape) for tensor in batch])
    for operation in converted.get_ops():  # Tensors are named after torch's operations, which could clash with ours.
        for port in operation.outputs():
            port.get_tensor().set_names(set())
    for port, name in zip(converted.outputs, expected, strict=True):
        port.get_tensor().add_names({name})
    for is_compressed in dict.fromkeys((compress, False)):
        (folder / graph.FILE).with_suffix(".bin").unlink(missing_ok=True)  # A failed graph may still have it mapped.
        openvino.save_model(converted, folder / graph.FILE, compress_to_fp16=is_compressed)
        exported, samples = graph.Graph(folder), zip(*(tensor.numpy() for tensor in inputs), strict=True)
        actual = torch.tensor(np.stack([exported(*sample)[checked_output] for sample in samples]))
        if (gap := float((normalise(actual) - normalise(expected[checked_output])).abs().max())) <= _FLOAT32_TOLERANCE:
            return exported
    raise OncoflowError(f"The exported model differs from the trained one by {gap:.3f}. Try another backbone.")
