"""A bundle's own networks and preprocessing, in eager float32 PyTorch."""

import io

import numpy as np
import torch
from PIL import Image

from oncoflow.artifacts.names import BUNDLE_MANIFEST
from oncoflow.bundle.manifest import ROI_FOLDER, Manifest
from oncoflow.bundle.prediction import calibrated_probabilities
from oncoflow.bundle.roi import Roi
from oncoflow.explain.overlay import overlay, png
from oncoflow.images.preprocess import prepare
from oncoflow.models.network import load_network


def opened(data):
    image = Image.open(io.BytesIO(data))
    return np.asarray(image if image.mode == "L" else image.convert("RGB"))


class Eager:
    def __init__(self, folder):
        self.manifest = Manifest.model_validate_json((folder / BUNDLE_MANIFEST).read_bytes())
        self.members = [
            [
                load_network(place, found, len(self.manifest.classes)).requires_grad_(False)
                for place, found in ((folder / m.name, m.architecture), (folder / m.name / ROI_FOLDER, m.close_up))
                if found
            ]
            for m in self.manifest.members
        ]

    def prepared(self, data):
        return prepare(opened(data), self.manifest.preprocess).image

    @torch.inference_mode()
    def chances(self, images):
        """Calibrated probabilities of a batch of prepared images."""
        return self._forward(images)[0]

    def explained(self, data):
        """A file's Grad-CAM map, and its overlay as a PNG."""
        values = self.gradcam(pixels := opened(data))
        return values, png(overlay(pixels, values, signed=False))

    def gradcam(self, pixels):
        """The map of the predicted class. captum runs only the last layers again, so one forward pass does."""
        from captum.attr import LayerGradCam

        image, window, _ = prepare(pixels, self.manifest.preprocess)
        with torch.no_grad():
            chances, looks = self._forward(image[None])
        total = np.zeros(image.shape[:2], np.float32)
        for bag, maps, (box,) in looks:
            cells = LayerGradCam(bag.classify, bag.last_maps).attribute(maps.requires_grad_(), int(chances.argmax()))
            total += box.spread(cells[0, 0].detach().numpy(), len(total))
        return window.paste(total.clip(min=0))

    def _forward(self, images):
        means, looks = [], []
        for whole, *close in self.members:
            logits, _, maps = whole(torch.tensor(images))
            looks.append((whole.bag, maps, [Roi()] * len(images)))
            for network in close:
                lesions = maps.unflatten(1, (len(whole.bag.heads), -1))[:, :, -1].mean(1)
                boxes = [Roi.around(lesion) for lesion in lesions.numpy()]
                shown = [box.cut(image, network.trunk.size) for box, image in zip(boxes, images, strict=True)]
                own, _, maps = network(torch.tensor(np.stack(shown)))
                logits = (logits + own) / 2
                looks.append((network.bag, maps, boxes))
            means.append(logits.numpy())
        return calibrated_probabilities(np.mean(means, axis=0), self.manifest.calibration), looks
