"""One trial. Optuna calls `run_trial`; a Katib Job runs this module, which calls the same function.

    ONCOFLOW_STORE=... python -m oncoflow.tuning.trial JOB_KEY learning_rate=0.001 dropout=0.3

It prints `<time> loss=<validation log loss>` after each epoch, as Katib's collector expects. After
`--katib`, the values are a point in the coordinates that Katib searches.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from pydantic import BaseModel, ValidationError

from oncoflow import runs
from oncoflow.bundle.calibration import calibrated, log_loss
from oncoflow.cluster.environment import adopt_pod_settings
from oncoflow.data.prepared import Prepared
from oncoflow.data.table import Record
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError, explained
from oncoflow.models.checkpoints import Checkpoints
from oncoflow.models.family import Diverged, Task, family_of
from oncoflow.store import Store, open_store
from oncoflow.study.inputs import Oversample
from oncoflow.study.recipe import Recipe, Single
from oncoflow.study.schema import Tuning
from oncoflow.study.space import Value
from oncoflow.tuning import coordinates

METRIC = "loss"
DIVERGED = "diverged"

_COLLECTOR_SECONDS = 3


class Job(Record):
    """All that fitting one candidate in one round needs. `folds` holds table rows; the first is validation.

    With `refit`, the model to keep is one more fit, on all folds: among few patients, none can be spared.
    """

    name: str
    recipe: Single
    prepared: str
    folds: list[list[int]]
    oversample: Oversample
    seed: int
    code: str
    refit: bool = False

    @property
    def key(self) -> str:
        """Where this job lies in a store."""
        return f"work/jobs/{digest(self)[:32]}"

    def put(self, store: Store) -> str:
        """Store this job where a trial on another machine can read it, and return its key."""
        store.create(self.key, self.model_dump_json().encode())
        return self.key

    @classmethod
    def get(cls, store: Store, key: str) -> "Job":
        """The job that `put` stored."""
        stored = store.read(key)
        if stored is None:
            raise OncoflowError(f"The store {store.address} has no job {key}. Check ONCOFLOW_STORE.")
        return cls.model_validate_json(stored)

    def checkpoints(self, store: Store, recipe: Recipe, fold: int, *, keep_last: bool = False) -> Checkpoints:
        """Those of one fit. A trial is the first fold's fit, so training goes on from the winning trial."""
        return Checkpoints(store, f"{self.checkpoint_folder}/{digest(recipe, fold)[:16]}", keep_last)

    @property
    def checkpoint_folder(self) -> str:
        """Where all of this job's checkpoints lie, under the store's `work/`."""
        return f"checkpoints/{digest(self)[:32]}"

    def task(self, data: Prepared, fold: int, title: str) -> Task:
        """The fit that validates on one fold and trains on the others."""
        train = [row for index, rows in enumerate(self.folds) if index != fold for row in rows]
        sides = data.positions(train), data.positions(self.folds[fold])
        return Task(*sides, self.oversample, self.seed + fold, title, common_seed=self.seed)


class Trial(BaseModel):
    """A point of the search and its validation loss after each epoch."""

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
        """Whether the last `patience` trials, all after the random ones, gained less than `min_gain`."""
        losses = [trial.losses[-1] if trial.state != "failed" else math.inf for trial in self.trials]
        earlier, recent = losses[: -settings.patience], losses[-settings.patience :]
        return len(earlier) >= settings.random_trials and min(recent) > min(earlier) - settings.min_gain


def run_trial(
    job: Job, data: Prepared, values: Mapping[str, Value], report: Callable[[float], None], share: float = 1
) -> bool:
    """Fit the job's recipe at `values` for a `share` of its epochs, and say whether the fit has ended.

    `report` hears the validation loss after each epoch. The last that it hears is that of the fitted model.
    """
    recipe = job.recipe.with_values(values)
    task = replace(
        job.task(data, 0, f"Trial of {job.name}"),
        report=lambda epoch: report(epoch.validation_loss),
        checkpoints=job.checkpoints(data.store, recipe, 0, keep_last=True),
        share=share,
    )
    fit, labels = family_of(recipe, data).fit(task), data.labels[task.validation]
    if not fit.curve:  # A margin or a vote has no scale of its own.
        report(log_loss(calibrated(fit.logits, labels), labels))
    elif getattr(recipe, "patience", None):
        report(log_loss(fit.logits, labels))
    return not fit.paused


def main(arguments: list[str]) -> None:
    """Run the trial that the command line describes."""
    if not arguments or "ONCOFLOW_STORE" not in os.environ:
        sys.exit(__doc__)
    adopt_pod_settings()
    store = None
    try:
        with explained():
            store = open_store(os.environ["ONCOFLOW_STORE"])
            job = Job.get(store, arguments[0])
            given = dict(argument.partition("=")[::2] for argument in arguments[1:] if argument != "--katib")
            values = coordinates.settings(job.recipe, given) if "--katib" in arguments else given
            data = Prepared(store, job.prepared)
            run_trial(job, data, values, lambda loss: _print_metric(METRIC, loss))
    except (OncoflowError, ValidationError) as error:
        if store:
            runs.record_error(store, str(error), arguments[0])
        sys.exit(str(error))
    except Diverged:
        # Katib learns nothing from a failed trial, and would offer its point again. So a trial that diverges
        # reports three times the loss of a random guess, and the search avoids it.
        _print_metric(DIVERGED, 1)
        _print_metric(METRIC, 3 * math.log(data.classes))
        if store:
            runs.record_error(store, "Training diverged. Lower the range of the learning_rate.", arguments[0])
    if "--katib" in arguments:
        time.sleep(_COLLECTOR_SECONDS)  # Katib's collector crashes if a trial that it means to stop has already ended.


def _print_metric(name: str, value: float) -> None:
    """Katib finds the latest value by the time in front of it, and keeps that time to the microsecond."""
    print(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ} {name}={value:.6f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
