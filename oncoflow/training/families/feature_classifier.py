"""What the families that fit a classical classifier to feature vectors have in common.

A family is a kind of model, and its recipe holds its settings. A task names one fit's training and validation images.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oncoflow.bundle.classifiers import Classifier, Linear, Trees, pooled
from oncoflow.bundle.ood import embed
from oncoflow.data.dataset.datasets import FeatureDataset
from oncoflow.data.dataset.oversample import class_weights, training_vectors
from oncoflow.study.recipe import ClassifierRecipe
from oncoflow.training.classifiers import TrainingVectors, fit_classifier
from oncoflow.training.families.base import Family, Fit
from oncoflow.training.results import Importance
from oncoflow.training.tasks import Task

_BATCH_SIZE = 64
_REPORTED_FEATURES = 20
_PERCENTILES = (5, 25, 50, 75, 95)


class FittedClassifier(NamedTuple):
    """A classifier, and each feature's share of its importance."""

    classifier: Linear | Trees
    importance: np.ndarray


class FeatureClassifierFamily[C: ClassifierRecipe](Family[C, FittedClassifier]):
    """Makes a fit for each inner fold, and exports the mean of their classifiers."""

    fits_every_fold = True

    @abstractmethod
    def extract_features(self) -> FeatureDataset:
        """The feature maps of every image. No label may take part."""

    @abstractmethod
    def feature_names(self) -> list[str]:
        """The name of each element of a feature vector."""

    @cached_property
    def features(self) -> FeatureDataset:
        """The result of `extract_features`."""
        return self.extract_features()

    def vectors(self, ids: Sequence[int]) -> np.ndarray:
        """The feature vectors of these images, as images × views × features. Views after the first are augmented."""
        return np.stack([self._vectors_by_id[image_id] for image_id in ids])

    def cache_features(self) -> None:
        _ = self.features

    def fit(self, task: Task) -> Fit[FittedClassifier]:
        labels, classes = self.images.subset(task.train).labels, self.images.classes
        rng = np.random.default_rng(task.seed)
        vectors, oversampled_labels = training_vectors(self.vectors(task.train), labels, task.oversample, rng)
        weights = class_weights(labels, classes, task.oversample)[oversampled_labels]
        fitted, importance = fit_classifier(
            self.recipe, TrainingVectors(vectors, oversampled_labels, weights, classes), task.seed
        )
        logits = Classifier([fitted]).logits(self.vectors(task.validation)[:, 0])
        return Fit(FittedClassifier(fitted, importance / (importance.sum() or 1)), logits)

    def embeddings(self, fits: list[Fit[FittedClassifier]], ids: Sequence[int]) -> np.ndarray:
        return _maps_to_vectors(self.features.subset(ids), 0, embed)

    def importances(self, fits: list[Fit[FittedClassifier]], ids: Sequence[int]) -> list[Importance]:
        shares, names = np.mean([fit.model.importance for fit in fits], axis=0), self.feature_names()
        vectors, labels = self.vectors(ids)[:, 0], self.images.subset(ids).labels

        def percentiles(feature: int) -> list[list[float]]:
            by_class = (vectors[labels == label, feature] for label in range(self.images.classes))
            return [np.percentile(values, _PERCENTILES).tolist() if len(values) else [] for values in by_class]

        return [
            Importance(name=names[feature], share=shares[feature], percentiles=percentiles(feature))
            for feature in np.argsort(-shares, kind="stable")[:_REPORTED_FEATURES]
        ]

    def save_classifier(self, fits: list[Fit[FittedClassifier]], folder: Path) -> None:
        """Write the fits into the exported model's folder."""
        Classifier([fit.model.classifier for fit in fits]).save(folder)

    @cached_property
    def _vectors_by_id(self) -> dict[int, np.ndarray]:
        grid = getattr(self.recipe, "grid", 1)
        views = [
            _maps_to_vectors(self.features, view, lambda maps: pooled(maps, grid))
            for view in range(self.features.views)
        ]
        return dict(zip(self.features.ids.tolist(), np.stack(views, axis=1), strict=True))


def _maps_to_vectors(features: FeatureDataset, view: int, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    batches = map(features.__getitems__, features.batches(_BATCH_SIZE, view))
    return np.concatenate([reduce(batch.features.numpy()) for batch in batches])
