"""The typed results of training and of model selection. This module does not import torch.

A candidate is one of the models that a run compares, and its recipe holds its settings. The winner is exported as a
bundle, whose members are the trained models that it averages.
"""

from pydantic import BaseModel

from oncoflow.artifacts.curves import Epoch
from oncoflow.artifacts.record import Record
from oncoflow.artifacts.search import Search
from oncoflow.bundle.manifest import Member
from oncoflow.study.recipe import AnyRecipe

TRAINING_FILE, SELECTION_FILE = "training.json", "selection.json"
MEMBER_FOLDER = "member"


class Importance(BaseModel):
    """A feature's share of a classifier's importance, and its 5th, 25th, 50th, 75th and 95th percentiles by class."""

    name: str
    share: float
    percentiles: list[list[float]]


class TrainedMember(Record):
    """A trained candidate. Its exported files are in `MEMBER_FOLDER`, beside this record.

    `logits` holds its out-of-fold logits, and `signals` the statistics that drift monitoring uses, both by image id.
    """

    member: Member
    recipe: AnyRecipe
    search: Search
    curves: list[list[Epoch]]
    logits: dict[int, list[float]]
    signals: dict[int, dict[str, float]]
    importances: list[Importance]


class LeaderboardEntry(BaseModel):
    """A candidate's metrics after calibration, on the validation images that all candidates share."""

    candidate: str
    images: int
    log_loss: float
    accuracy: float


class FoldSelection(BaseModel):
    """One outer fold's leaderboard, best first, with the winner's members and bundle digest."""

    leaderboard: list[LeaderboardEntry]
    members: list[str]
    digest: str
    trainings: dict[str, TrainedMember]


class Selection(Record):
    """The selection in each outer fold. Each winner's bundle is beside this record, in the fold's folder."""

    outer_folds: dict[str, FoldSelection]

    @property
    def last(self) -> FoldSelection:
        """The selection of the final model or, in a cross-validation, of the last fold."""
        return list(self.outer_folds.values())[-1]
