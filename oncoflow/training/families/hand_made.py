"""The `hand-made` family: a classical classifier on hand-crafted texture and shape features."""

from pathlib import Path

import numpy as np

from oncoflow.bundle.manifest import FeatureClassifier, Member
from oncoflow.data.dataset.datasets import FeatureDataset, ImageDataset, SampleKey
from oncoflow.digests import code_digest, digest
from oncoflow.images.features import as_maps, named_features
from oncoflow.progress import track
from oncoflow.study.recipe import HandMade
from oncoflow.training.augment import view_augmentations
from oncoflow.training.families.base import Fit
from oncoflow.training.families.feature_classifier import FeatureClassifierFamily, FittedClassifier
from oncoflow.training.feature_cache import Allocate, cached_features


class HandMadeFamily(FeatureClassifierFamily[HandMade]):
    """Each feature describes the whole image, so the feature maps are 1 × 1."""

    def extract_features(self) -> FeatureDataset:
        recipe = self.recipe  # The model's settings. Its `views` counts each image's copies, all but one augmented.

        def extract(shard: ImageDataset, number: int, allocate: Allocate) -> None:
            features = allocate((len(shard), recipe.views, 1, 1, len(self.feature_names())), np.float32).inputs
            augmentations = view_augmentations(recipe.augment, recipe.views, len(shard), number)
            for index, image_id in enumerate(track(shard.ids.tolist(), "Hand-made features")):
                image = shard[SampleKey(image_id)].image
                for view, augmentation in enumerate(augmentations):
                    pixels = augmentation[index : index + 1].apply(image).round().byte() if augmentation else image
                    features[index, view, 0, 0] = as_maps(pixels[0].numpy(), recipe.features).ravel()

        code = code_digest("images/*.py", "training/families/hand_made.py")
        return cached_features(
            self.images, self.store, digest(recipe.features, recipe.views, recipe.augment, code), extract
        )

    def feature_names(self) -> list[str]:
        return list(named_features(self.images.evenly_spaced(1).as_batch().image[0].numpy(), self.recipe.features))

    def export(self, name: str, fits: list[Fit[FittedClassifier]], folder: Path) -> Member:
        self.save_classifier(fits, folder)
        vector = FeatureClassifier(classifier=self.recipe.classifier, features=list(self.recipe.features))
        return Member(name=name, family=self.recipe.family, vector=vector)
