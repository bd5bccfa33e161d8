"""Grad-CAM through captum, and the attention of heads that have one."""

import numpy as np
import torch
from captum.attr import LayerGradCam

from oncoflow.bundle.model import Assessment
from oncoflow.explain.subject import Subject, as_batch
from oncoflow.images.preprocess import resize_map
from oncoflow.models.heads import AttentionHead, Bag


def gradcam(subject: Subject, case: Assessment, target: int) -> np.ndarray:
    """Grad-CAM of a class's logit at the last layer before pooling, from 0 to 1.

    An ensemble's logit is the mean of its members', so their maps are added before negative values are cut.
    """
    total = np.zeros(case.image.shape[:2], np.float32)
    for bag, features in _bags(subject, case):
        found = LayerGradCam(bag, bag.last_maps).attribute(features.requires_grad_(), target=target)
        cells = found[0, 0].detach().numpy()
        total += resize_map(cells * cells.size, total.shape)  # As a density, so that coarse grids weigh no more.
    return _unit(total.clip(min=0))


def attention(subject: Subject, case: Assessment, target: int) -> np.ndarray:
    """The weights with which attention heads pool their features, from 0 to 1. They ignore the class."""
    total = np.zeros(case.image.shape[:2], np.float32)
    for bag, features in _bags(subject, case):
        for head in bag.members:
            if isinstance(head, AttentionHead):
                with torch.no_grad():
                    lesion = head.lesion_logits(head.maps(features))[0]
                weights = lesion.flatten().softmax(0).view_as(lesion) * lesion.numel()
                total += resize_map(weights.numpy(), total.shape)
    return _unit(total)


def _bags(subject: Subject, case: Assessment) -> list[tuple[Bag, torch.Tensor]]:
    pairs = zip(subject.heads, as_batch(case.forward), strict=True)
    return [(head, features) for head, features in pairs if isinstance(head, Bag)]


def _unit(values: np.ndarray) -> np.ndarray:
    return values / (values.max() or 1)
