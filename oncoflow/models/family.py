"""The interface that every model family implements."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from pydantic import BaseModel

from oncoflow.bundle.manifest import Member
from oncoflow.data.prepared import Prepared
from oncoflow.study.recipe import Oversample, Recipe

R = TypeVar("R", bound=Recipe)


class Epoch(BaseModel):
    """One point of a learning curve."""

    train_loss: float
    validation_loss: float
    validation_accuracy: float


@dataclass(frozen=True)
class Task:
    """One fit: positions in the prepared data. `report` hears of each epoch, and may raise to stop the fit."""

    train: np.ndarray
    validation: np.ndarray
    oversample: Oversample
    seed: int
    title: str = "Training"
    report: Callable[[Epoch], None] = lambda epoch: None


@dataclass(frozen=True)
class Fit:
    """A fitted model, which only its family understands, and its logits for the validation rows."""

    model: Any
    logits: np.ndarray
    curve: list[Epoch] = field(default_factory=list)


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

    def embeddings(self, fits: list[Fit], positions: np.ndarray) -> np.ndarray:
        """What the exported model's refusal check would see of these images."""
        raise NotImplementedError

    def export(self, name: str, fits: list[Fit], folder: Path) -> Member:
        """Write the mean of `fits` into a member's folder."""
        raise NotImplementedError


def family_of(recipe: Recipe, data: Prepared) -> Family[Any]:
    """The family that a recipe names."""
    from oncoflow.models.fine_tune import FineTuneFamily
    from oncoflow.models.frozen_head import FrozenHeadFamily

    families: dict[str, type[Family[Any]]] = {"frozen-head": FrozenHeadFamily, "fine-tune": FineTuneFamily}
    return families[recipe.family](recipe, data)
