"""Which rows each model may learn from, and which it is scored on."""

from typing import Literal

from pydantic import BaseModel

from oncoflow.data.table import Record, Table

Scheme = Literal["holdout", "folds", "patients", "leaky"]

FINAL = "final"


class Round(BaseModel):
    """One model's share of the table, by row index. `folds[0]` is its validation set."""

    name: str
    folds: list[list[int]]
    held_out: list[int]

    @property
    def development(self) -> list[int]:
        """Every row that may be fitted, tuned, calibrated or selected on."""
        return sorted(row for fold in self.folds for row in fold)


class Plan(Record):
    """A grouped table and its rounds. The round named `FINAL`, if there is one, gives the model to keep."""

    table: Table
    scheme: Scheme
    rounds: list[Round]

    def round(self, name: str) -> Round:
        """The round of this name."""
        return next(found for found in self.rounds if found.name == name)
