"""A bundle's own networks and preprocessing, in eager float32 PyTorch."""

import io
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.bundle.manifest import ROI_FOLDER, Manifest
from oncoflow.bundle.prediction import calibrated_probabilities
from oncoflow.bundle.roi import Roi
from oncoflow.explain.overlay import overlay, png
from oncoflow.export.head_weights import load_heads
from oncoflow.images.preprocess import prepare
from oncoflow.models.backbone import Backbone, following_blocks
from oncoflow.models.network import Network


def opened(data):
    image = Image.open(io.BytesIO(data))
    return np.asarray(image if image.mode == "L" else image.convert("RGB"))


def eager_network(folder, architecture, classes):
    """A frozen-head stage in torch. A bundle holds its backbone only as a graph, so the pretrained one is used.

    Any tuned block has its weights from before tuning. That costs the same to run, and moves the logits a little.
    """
    name, blocks, size = architecture.backbone, architecture.blocks, architecture.size
    weights = Path(hf_hub_download(f"timm/{name}", "model.safetensors", local_files_only=True))  # Training got it.
    backbone = Backbone(name, blocks, size, weights)
    backbone.tuned_blocks = following_blocks(name, blocks, size, weights, architecture.tuned_blocks)
    return Network(backbone, load_heads(folder, architecture, classes)).eval()


class Eager:
    def __init__(self, folder):
        self.manifest = Manifest.model_validate_json((folder / BUNDLE_MANIFEST).read_bytes())
        self.members = [
            [
                eager_network(stage_folder, architecture, len(self.manifest.classes)).requires_grad_(False)
                for stage_folder, architecture in (
                    (folder / m.name, m.architecture),
                    (folder / m.name / ROI_FOLDER, m.close_up),
                )
                if architecture
            ]
            for m in self.manifest.members
        ]

    def prepared(self, data):
        return prepare(opened(data), self.manifest.preprocess).image

    @torch.inference_mode()
    def probabilities(self, images):
        """Calibrated probabilities of a batch of prepared images."""
        return self._forward(images)[0]

    def explained(self, data):
        """A file's Grad-CAM map, and its overlay as a PNG."""
        values = self.gradcam(pixels := opened(data))
        return values, png(overlay(pixels, values, signed=False, probability=1, is_cancer=True))

    def gradcam(self, pixels):
        """The map of the predicted class. captum runs only the last layers again, so one forward pass does."""
        from captum.attr import LayerGradCam

        image, window, *_ = prepare(pixels, self.manifest.preprocess)
        with torch.no_grad():
            probabilities, stages = self._forward(image[None])
        total = np.zeros(image.shape[:2], np.float32)
        for heads, maps, (roi,) in stages:
            cells = LayerGradCam(heads.classify, heads.gradcam_layer).attribute(
                maps.requires_grad_(), int(probabilities.argmax())
            )
            total += roi.to_density(cells[0, 0].detach().numpy(), len(total))
        return window.map_to_image(total.clip(min=0))

    def _forward(self, images):
        means, stages = [], []
        for whole_image, *roi_networks in self.members:
            outputs = whole_image(torch.tensor(images))
            logits = outputs.logits
            stages.append((whole_image.heads, outputs.head_maps, [Roi()] * len(images)))
            for network in roi_networks:
                rois = [Roi.locate(lesion_logits) for lesion_logits in outputs.lesion_logits.numpy()]
                crops = [roi.crop(image, network.backbone.size) for roi, image in zip(rois, images, strict=True)]
                roi_outputs = network(torch.tensor(np.stack(crops)))
                logits = (logits + roi_outputs.logits) / 2
                stages.append((network.heads, roi_outputs.head_maps, rois))
            means.append(logits.numpy())
        return calibrated_probabilities(np.mean(means, axis=0), self.manifest.calibration), stages
