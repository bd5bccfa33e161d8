"""Runs a frozen backbone through OpenVINO, which on a CPU in float32 extracts features a third faster than torch."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from oncoflow.bundle.graph import Graph
from oncoflow.export.graphs import export_backbone
from oncoflow.models.backbone import Backbone
from oncoflow.parallel import thread_map
from oncoflow.training.trainer import Trainer

MIN_MEGAPIXELS = 15
"""Converting a backbone takes about as long as it saves on this many pixels."""


class ExportedBackbone(nn.Module):
    """A backbone's graph, for images of one size. The images of a batch run side by side."""

    def __init__(self, backbone: Backbone, image_size: int) -> None:
        super().__init__()
        noise = 255 * torch.rand(1, image_size, image_size, 3, generator=torch.Generator().manual_seed(0))
        with tempfile.TemporaryDirectory() as folder:
            export_backbone(backbone, noise, Path(folder))
            self._graph = Graph(Path(folder), throughput=True)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.stack([maps["features"] for maps in thread_map(self._graph, images.numpy())]))


def fastest_form(backbone: Backbone, trainer: Trainer, image_size: int, images: int) -> nn.Module:
    """The backbone, or its graph if that is quicker for so many images."""
    is_worthwhile = trainer.numerics == "cpu 32-true" and images * backbone.size**2 >= MIN_MEGAPIXELS * 1e6
    return ExportedBackbone(backbone, image_size) if is_worthwhile else backbone
