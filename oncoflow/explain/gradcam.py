"""Grad-CAM through captum, and the attention maps of heads that have them."""

import numpy as np
from captum.attr import LayerGradCam

from oncoflow.bundle.model import Assessment
from oncoflow.explain.explainable import ExplainableModel


def gradcam(model: ExplainableModel, assessment: Assessment, target: int) -> np.ndarray:
    """Grad-CAM of a class's logit at the last layer before pooling, scaled from 0 to 1.

    A model's logit is the mean of its networks' logits, so their maps are summed before negative values are cut.
    """
    total = np.zeros(assessment.image.shape[:2], np.float32)
    for heads, outputs, roi, weight in model.network_outputs(assessment.forward):
        method = LayerGradCam(heads.classify, heads.gradcam_layer)
        cells = method.attribute(outputs.head_maps.requires_grad_(), target=target)
        total += roi.to_density(weight * cells[0, 0].detach().numpy(), len(total))
    return _scaled_to_one(total.clip(min=0))


def attention(model: ExplainableModel, assessment: Assessment, target: int) -> np.ndarray:
    """The weights with which attention heads pool their features, scaled from 0 to 1. They ignore the class."""
    total = np.zeros(assessment.image.shape[:2], np.float32)
    for _, outputs, roi, weight in model.network_outputs(assessment.forward):
        for logits in [] if outputs.lesion_logits is None else outputs.lesion_logits[0]:
            total += roi.to_density(weight * logits.flatten().softmax(0).view_as(logits).numpy(), len(total))
    return _scaled_to_one(total)


def _scaled_to_one(values: np.ndarray) -> np.ndarray:
    return values / (values.max() or 1)
