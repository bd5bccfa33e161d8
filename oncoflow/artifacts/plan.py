"""Which rows each model may learn from, and which rows it is scored on."""

from typing import Literal

from pydantic import BaseModel

from oncoflow.artifacts.record import Record
from oncoflow.artifacts.table import Table

Scheme = Literal["holdout", "folds", "sites", "patients", "leaky"]
"""One test split, grouped cross-validation, leave-one-site-out, leave-one-patient-out, or folds of single images."""

FINAL = "final"
"""The name of the outer fold that trains the model to register."""


class OuterFold(BaseModel):
    """The rows of one model, by index in the table. The first inner fold is the validation set."""

    name: str
    inner_folds: list[list[int]]
    held_out: list[int]

    @property
    def development(self) -> list[int]:
        """Every row that may be used to fit, tune, calibrate or select the model."""
        return sorted(row for fold in self.inner_folds for row in fold)


class Plan(Record):
    """The table of images, and the outer folds of its nested cross-validation."""

    table: Table
    scheme: Scheme
    outer_folds: list[OuterFold]

    def outer_fold(self, name: str) -> OuterFold:
        """The outer fold with this name."""
        return next(fold for fold in self.outer_folds if fold.name == name)
