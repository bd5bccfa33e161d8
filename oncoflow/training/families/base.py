"""The interface that every model family implements.

A family is a kind of model, such as a fine-tuned network, and a recipe holds the settings of one such model. Its export
is a member: one model of the ensemble that is served.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from oncoflow.artifacts.curves import Epoch
from oncoflow.bundle.manifest import Member
from oncoflow.data.dataset.datasets import ImageDataset
from oncoflow.store import Store
from oncoflow.study.recipe import Recipe
from oncoflow.training.results import Importance
from oncoflow.training.tasks import Task


@dataclass(frozen=True)
class Fit[M]:
    """A fitted model and its logits for the task's validation images. A `paused` fit has epochs left to run."""

    model: M
    logits: np.ndarray
    curve: list[Epoch] = field(default_factory=list)
    paused: bool = False


class Family[R: Recipe, M](ABC):
    """Fits one recipe to one dataset. The store supplies pretrained weights and caches features."""

    fits_every_fold: ClassVar[bool]
    """Whether a fit is cheap enough to make one for each inner fold."""

    resumes: ClassVar[bool] = False
    """Whether a fit saves checkpoints, from which another process can take it over."""

    def __init__(self, recipe: R, images: ImageDataset, store: Store) -> None:
        self.recipe, self.images, self.store = recipe, images, store

    def cache_features(self) -> None:  # noqa: B027
        """Extract into the store any features that all fits share. A fit does this itself if it must."""

    @abstractmethod
    def fit(self, task: Task) -> Fit[M]:
        """Fit a model to the task's training images alone."""

    def fit_second_stage(self, tasks: list[Task], fits: list[Fit[M]]) -> list[Fit[M]]:
        """Add any stage that is trained on the out-of-fold outputs of a job's fits. Tuning skips this."""
        return fits

    @abstractmethod
    def embeddings(self, fits: list[Fit[M]], ids: Sequence[int]) -> np.ndarray:
        """The embeddings of these images that the exported model would give to its out-of-distribution detector."""

    def importances(self, fits: list[Fit[M]], ids: Sequence[int]) -> list[Importance]:
        """The most important features and their distribution over these images, if the family has named features."""
        return []

    @abstractmethod
    def export(self, name: str, fits: list[Fit[M]], folder: Path) -> Member:
        """Write the ensemble of `fits` into a member's folder."""
