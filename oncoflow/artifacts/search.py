"""The result of a hyperparameter search."""

import math

from pydantic import BaseModel

from oncoflow.artifacts.record import Record
from oncoflow.study.schema import Tuning
from oncoflow.study.space import Value


class Trial(BaseModel):
    """One set of hyperparameter values, and its validation loss after each epoch."""

    values: dict[str, Value]
    losses: list[float]
    state: str


class Search(Record):
    """The trials of one job, in order, and the Katib Experiment that ran them, if one did."""

    trials: list[Trial] = []
    experiment: str = ""

    @property
    def best(self) -> dict[str, Value]:
        """The values of the finished trial with the lowest last loss. Empty if there was no search."""
        finished = [trial for trial in self.trials if trial.state == "finished"]
        return min(finished, key=lambda trial: trial.losses[-1]).values if finished else {}

    def has_stalled(self, settings: Tuning) -> bool:
        """Whether the last `patience` trials, all after the random ones, lowered the loss by less than `min_gain`."""
        losses = [trial.losses[-1] if trial.state != "failed" else math.inf for trial in self.trials]
        earlier, recent = losses[: -settings.patience], losses[-settings.patience :]
        random_trials = settings.initial_trials(max((len(trial.values) for trial in self.trials), default=0))
        return len(earlier) >= random_trials and min(recent) > min(earlier) - settings.min_gain
