"""The feature maps of region-of-interest (ROI) crops. Fitted heads choose the crops, so no later job reuses them.

A view is one copy of a crop: view 0 is unaltered, and the others are augmented.
"""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np

from oncoflow.bundle.roi import Roi
from oncoflow.data.dataset.datasets import FeatureDataset, ImageDataset
from oncoflow.digests import code_digest, digest
from oncoflow.models.backbone import Backbone
from oncoflow.store import Store
from oncoflow.study.recipe import FrozenHead
from oncoflow.training import distributed
from oncoflow.training.augment import view_augmentations
from oncoflow.training.backbones import backbone_digest
from oncoflow.training.drawn_marks import with_inpainted_calipers
from oncoflow.training.exported_backbone import fastest_form
from oncoflow.training.feature_cache import Allocate, cached_features, temporary_features
from oncoflow.training.features import extract_view
from oncoflow.training.trainer import Trainer

_MAX_VIEWS = 2  # A third view did not lower the validation loss.


def roi_crops(images: ImageDataset, rois: Mapping[int, Roi], size: int) -> ImageDataset:
    """The dataset of each image's ROI, at `size` pixels."""
    return images.transformed(partial(_crop, rois, size))


def roi_features(
    recipe: FrozenHead,
    backbone: Backbone,
    images: ImageDataset,
    rois: Mapping[int, Roi],
    store: Store,
    trainer: Trainer,
    seed: int,
) -> FeatureDataset:
    """The backbone's features of the images that have an ROI. Augmented views also jitter the ROI.

    `recipe` holds the model's settings. Its `drawn_marks` is the share of augmented images that get caliper traces.
    """
    views, (channels, height, width) = min(recipe.views, _MAX_VIEWS), backbone.feature_shape()
    # Jittering the ROI replaces zooming, which would bring black borders into the crop.
    augment = recipe.augment.model_copy(update={"zoom": (1, 1), "zoom_height": None})
    extractor = cache(partial(fastest_form, backbone, trainer, backbone.size, len(rois) * views))

    def extract(shard: ImageDataset, number: int, allocate: Allocate) -> None:
        arrays = allocate((len(shard), views, height, width, channels), np.float16)
        rng = np.random.default_rng(seed + number)
        for view, augmentation in enumerate(view_augmentations(augment, views, len(shard), seed + number)):
            regions = {key: rois[key].jittered(rng) for key in shard.ids.tolist()} if view else rois
            crops = roi_crops(
                with_inpainted_calipers(shard, recipe.drawn_marks if view else 0, view), regions, backbone.size
            )
            extract_view(
                trainer, extractor(), crops, augmentation, arrays, view, f"ROI features, view {view + 1} of {views}"
            )

    located = images.subset(sorted(rois))
    if distributed.world_size() == 1 and len(images.shards) == 1:
        return temporary_features(located, store, extract)
    # Shards in the store reach the other workers, and take no memory until they are read.
    weights = recipe.close_up and backbone_digest(recipe.close_up, images.image_size, store)
    settings = digest(recipe, weights, sorted(rois.items()), seed, trainer.numerics, code_digest())
    return cached_features(located, store, settings, extract, decoder_targets=True)


def _crop(
    rois: Mapping[int, Roi], size: int, image_id: int, image: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return rois[image_id].crop(image, size), rois[image_id].crop(mask, size)
