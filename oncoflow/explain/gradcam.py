"""Grad-CAM through captum, and the attention of heads that have one."""

import numpy as np
from captum.attr import LayerGradCam

from oncoflow.bundle.model import Assessment
from oncoflow.explain.subject import Subject
from oncoflow.models.heads import AttentionHead


def gradcam(subject: Subject, case: Assessment, target: int) -> np.ndarray:
    """Grad-CAM of a class's logit at the last layer before pooling, from 0 to 1.

    A model's logit is the mean of its networks', so their maps are added before negative values are cut.
    """
    total = np.zeros(case.image.shape[:2], np.float32)
    for bag, maps, box, weight in subject.last_maps(case.forward):
        found = LayerGradCam(bag.classify, bag.last_maps).attribute(maps.requires_grad_(), target=target)
        total += box.spread(weight * found[0, 0].detach().numpy(), len(total))
    return _unit(total.clip(min=0))


def attention(subject: Subject, case: Assessment, target: int) -> np.ndarray:
    """The weights with which attention heads pool their features, from 0 to 1. They ignore the class."""
    total = np.zeros(case.image.shape[:2], np.float32)
    for bag, maps, box, weight in subject.last_maps(case.forward):
        for head, own in zip(bag.members, maps.chunk(len(bag.members), 1), strict=True):
            if isinstance(head, AttentionHead):
                lesion = head.lesion_logits(own)[0]
                total += box.spread(weight * lesion.flatten().softmax(0).view_as(lesion).numpy(), len(total))
    return _unit(total)


def _unit(values: np.ndarray) -> np.ndarray:
    return values / (values.max() or 1)
