"""Builds the backbone that a model's settings name, with its pretrained weights."""

import torch

from oncoflow.digests import code_digest, digest, file_digest
from oncoflow.errors import OncoflowError
from oncoflow.models.backbone import Backbone
from oncoflow.store import Store
from oncoflow.study.recipe import BackboneSettings
from oncoflow.training.weights import weights_file, weights_licence


def load_backbone(settings: BackboneSettings, image_size: int, store: Store) -> Backbone:
    """The backbone before any training. Without pretrained weights, it has the same random ones each time."""
    weights = weights_file(settings, store)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        backbone = Backbone(settings.backbone, settings.blocks, settings.size or image_size, weights)
    if weights and (settings.weights or settings.licence):  # timm knows only the licence of its own weights.
        backbone.licence = weights_licence(settings, store)
    try:
        backbone.feature_shape()
    except (RuntimeError, AssertionError):
        raise OncoflowError(f"{settings.backbone} cannot take {backbone.size}-pixel images. Change its size.") from None
    return backbone


def backbone_digest(settings: BackboneSettings, image_size: int, store: Store) -> str:
    """A digest of everything that `load_backbone` depends on."""
    weights = weights_file(settings, store)
    code = code_digest("models/backbone.py", "models/checkpoint_names.py", "training/backbones.py")
    return digest(
        settings.backbone, settings.blocks, settings.size or image_size, weights and file_digest(weights), code
    )
