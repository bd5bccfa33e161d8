"""The interface that every model family implements."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from pydantic import BaseModel

from oncoflow.bundle.manifest import Member
from oncoflow.data.prepared import Prepared
from oncoflow.models.checkpoints import Checkpoints
from oncoflow.study.inputs import Oversample
from oncoflow.study.recipe import Recipe

R = TypeVar("R", bound=Recipe)

# Imported on first use, since not every family needs torch.
_FAMILIES = {
    "frozen-head": ("frozen_head", "FrozenHeadFamily"),
    "fine-tune": ("fine_tune", "FineTuneFamily"),
    "deep-features": ("deep_features", "DeepFeaturesFamily"),
    "hand-made": ("hand_made", "HandMadeFamily"),
}


class Epoch(BaseModel):
    """One point of a learning curve."""

    train_loss: float
    validation_loss: float
    validation_accuracy: float


@dataclass(frozen=True)
class Task:
    """One fit: positions in the prepared data. `report` hears of each epoch. The fit pauses after `share` of them.

    `common_seed` is the same for all fits of a job.
    """

    train: np.ndarray
    validation: np.ndarray
    oversample: Oversample
    seed: int
    title: str = "Training"
    report: Callable[[Epoch], None] = lambda epoch: None
    checkpoints: Checkpoints | None = None
    share: float = 1
    common_seed: int = 0


@dataclass(frozen=True)
class Fit:
    """A fitted model, which only its family understands, and its logits for the validation rows."""

    model: Any
    logits: np.ndarray
    curve: list[Epoch] = field(default_factory=list)
    paused: bool = False


class Importance(BaseModel):
    """A feature's share of a classifier's weight, and its 5th, 25th, 50th, 75th and 95th percentile in each class."""

    name: str
    share: float
    percentiles: list[list[float]]


class Diverged(ArithmeticError):
    """A fit's loss stopped being a number."""


class Family(Generic[R]):
    """One recipe on one prepared set."""

    out_of_fold: ClassVar[bool]
    """Whether a fit is cheap enough to make one for each inner fold."""

    def __init__(self, recipe: R, data: Prepared) -> None:
        self.recipe, self.data = recipe, data

    def fit(self, task: Task) -> Fit:
        """Fit on `task.train` alone."""
        raise NotImplementedError

    def finish(self, tasks: list[Task], fits: list[Fit]) -> list[Fit]:
        """Add to a job's fits whatever builds on their out-of-fold answers. A search does without it."""
        return fits

    def embeddings(self, fits: list[Fit], positions: np.ndarray) -> np.ndarray:
        """What the exported model's refusal check would see of these images."""
        raise NotImplementedError

    def importances(self, fits: list[Fit], positions: np.ndarray) -> list[Importance]:
        """The features that count most, if the family has named ones, with their spread over these images."""
        return []

    def export(self, name: str, fits: list[Fit], folder: Path) -> Member:
        """Write the mean of `fits` into a member's folder."""
        raise NotImplementedError


def family_of(recipe: Recipe, data: Prepared) -> Family[Any]:
    """The family that a recipe names."""
    module, name = _FAMILIES[recipe.family]
    return getattr(import_module(f"oncoflow.models.{module}"), name)(recipe, data)
