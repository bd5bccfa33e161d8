"""A task: one fit of one recipe (a model's settings), on given training and validation images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oncoflow.artifacts.curves import Epoch
from oncoflow.artifacts.job import TrainingJob
from oncoflow.digests import digest
from oncoflow.store import Store
from oncoflow.study.inputs import Oversample
from oncoflow.study.recipe import Recipe
from oncoflow.training.checkpoints import Checkpoints


@dataclass(frozen=True)
class Task:
    """The image ids and the settings of one fit. It pauses after `epoch_fraction` of its epochs.

    `seed` differs between the fits of a job, which trains one candidate on its inner folds. `job_seed` does not.
    """

    train: Sequence[int]
    validation: Sequence[int]
    oversample: Oversample
    seed: int
    job_seed: int = 0
    title: str = "Training"
    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    checkpoints: Checkpoints | None = None
    epoch_fraction: float = 1


def fold_task(job: TrainingJob, fold: int, title: str = "Training") -> Task:
    """The fit that validates on one inner fold and trains on the others."""
    return Task(job.training_ids(fold), job.inner_folds[fold], job.oversample, job.seed + fold, job.seed, title)


def fold_checkpoints(
    job: TrainingJob, recipe: Recipe, fold: int, store: Store, *, save_last: bool = False
) -> Checkpoints:
    """The checkpoints of one fit. A trial is the fit of fold 0, so training resumes from the winning trial."""
    return Checkpoints(store, f"{job.checkpoint_folder}/{digest(recipe, fold)[:16]}", save_last)
