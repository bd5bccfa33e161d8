"""What the families that fit a classifier to feature vectors have in common."""

from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from oncoflow.bundle.classifiers import Classifier, pooled
from oncoflow.bundle.novelty import embed
from oncoflow.data.oversample import class_weights, training_vectors
from oncoflow.models.classifiers import Sample, fit_classifier
from oncoflow.models.family import Family, Fit, Importance, Task
from oncoflow.study.recipe import Shallow

S = TypeVar("S", bound=Shallow)

_REPORTED = 20


class ShallowFamily(Family[S]):
    """The exported model is the mean of the classifiers of all inner folds."""

    out_of_fold = True

    def extract(self) -> np.ndarray:
        """Images × views × channels × height × width. No label goes into them."""
        raise NotImplementedError

    def feature_names(self) -> list[str]:
        """The name of each place in a vector."""
        raise NotImplementedError

    @cached_property
    def maps(self) -> np.ndarray:
        """What `extract` gives."""
        return self.extract()

    @cached_property
    def vectors(self) -> np.ndarray:
        """Images × views × features."""
        return pooled(self.maps, getattr(self.recipe, "grid", 1))

    def fit(self, task: Task) -> Fit:
        own, classes, rng = self.data.labels[task.train], self.data.classes, np.random.default_rng(task.seed)
        vectors, labels = training_vectors(self.vectors[task.train], own, task.oversample, rng)
        sample = Sample(vectors, labels, class_weights(own, classes, task.oversample)[labels], classes)
        fitted, importance = fit_classifier(self.recipe, sample, task.seed)
        logits = Classifier([fitted]).logits(self.vectors[task.validation, 0])
        return Fit((fitted, importance / (importance.sum() or 1)), logits)

    def embeddings(self, fits: list[Fit], positions: np.ndarray) -> np.ndarray:
        return embed(self.maps[:, 0])[positions]

    def importances(self, fits: list[Fit], positions: np.ndarray) -> list[Importance]:
        shares, names = np.mean([fit.model[1] for fit in fits], axis=0), self.feature_names()
        by_class = [positions[self.data.labels[positions] == label] for label in range(self.data.classes)]

        def spread(values: np.ndarray) -> list[float]:
            return np.percentile(values, (5, 25, 50, 75, 95)).tolist() if len(values) else []

        return [
            Importance(
                name=names[at], share=shares[at], percentiles=[spread(self.vectors[own, 0, at]) for own in by_class]
            )
            for at in np.argsort(-shares, kind="stable")[:_REPORTED]
        ]

    def save_classifier(self, fits: list[Fit], folder: Path) -> None:
        """Write the fits into a member's folder."""
        Classifier([fit.model[0] for fit in fits]).save(folder)
