"""The cached feature maps of a recipe's frozen backbone.

A recipe is one candidate model's settings. A view is one copy of an image: view 0 is unaltered, and the others have
fixed augmentations.
"""

from functools import cache, partial

import numpy as np
from numpy.typing import DTypeLike

from oncoflow.data.dataset.datasets import FeatureDataset, ImageDataset
from oncoflow.digests import code_digest, digest
from oncoflow.store import Store
from oncoflow.study.recipe import DeepFeatures, FrozenHead
from oncoflow.training.augment import view_augmentations
from oncoflow.training.backbones import backbone_digest, load_backbone
from oncoflow.training.drawn_marks import with_inpainted_calipers
from oncoflow.training.exported_backbone import fastest_form
from oncoflow.training.feature_cache import Allocate, cached_features
from oncoflow.training.features import extract_view
from oncoflow.training.trainer import Trainer


def backbone_features(
    recipe: FrozenHead | DeepFeatures, images: ImageDataset, store: Store, trainer: Trainer, dtype: DTypeLike
) -> FeatureDataset:
    """The feature maps of every view of a dataset. Folds, trials and candidates with the same backbone share them."""
    load = cache(partial(load_backbone, recipe, images.image_size, store))
    caliper_share = recipe.drawn_marks if isinstance(recipe, FrozenHead) else 0
    extractor = cache(lambda: fastest_form(load(), trainer, images.image_size, len(images) * recipe.views))

    def extract(shard: ImageDataset, number: int, allocate: Allocate) -> None:
        channels, height, width = load().feature_shape()
        arrays = allocate((len(shard), recipe.views, height, width, channels), dtype)
        for view, augmentation in enumerate(view_augmentations(recipe.augment, recipe.views, len(shard), number)):
            title = f"Features of {recipe.backbone}, view {view + 1} of {recipe.views}"
            source = with_inpainted_calipers(shard, caliper_share if view else 0, view)
            extract_view(trainer, extractor(), source, augmentation, arrays, view, title)

    augment = recipe.augment if recipe.views > 1 else None
    backbone = backbone_digest(recipe, images.image_size, store)
    code = code_digest("training/*backbone*.py", "training/features.py", "training/precision.py")
    calipers = caliper_share and (
        caliper_share,
        code_digest("training/drawn_marks.py", "images/drawing.py", "images/marks.py"),
    )
    settings = digest(backbone, recipe.views, augment, calipers, np.dtype(dtype).name, trainer.numerics, code)
    return cached_features(images, store, settings, extract, decoder_targets=isinstance(recipe, FrozenHead))
