"""Local hyperparameter search, with Optuna's Gaussian process sampler and expected improvement."""

import math
import warnings
from collections.abc import Callable

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.search import Search, Trial
from oncoflow.backends.base import Tuner
from oncoflow.data.dataset.datasets import ImageDataset
from oncoflow.data.dataset.preprocessing import open_dataset
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.recipe import Recipe
from oncoflow.study.schema import Tuning
from oncoflow.study.space import Range, Value
from oncoflow.training.errors import Diverged
from oncoflow.tuning.trial import run_trial

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


def distributions(recipe: Recipe) -> dict[str, BaseDistribution]:
    """The search space of a recipe (one candidate model's settings) as Optuna distributions."""
    space: dict[str, BaseDistribution] = {}
    for setting, dimension in recipe.search.items():
        if not isinstance(dimension, Range):
            space[setting] = CategoricalDistribution(dimension)
        elif recipe.is_integer(setting):
            space[setting] = IntDistribution(int(dimension.min), int(dimension.max), log=dimension.scale == "log")
        else:
            space[setting] = FloatDistribution(dimension.min, dimension.max, log=dimension.scale == "log")
    return space


class OptunaTuner(Tuner):
    """Trains each trial for a fraction of the epochs, then resumes the most promising ones from their checkpoints.

    Each trial's result is stored as it ends, so an interrupted search can also resume.
    """

    def __init__(self, settings: Tuning, store: Store) -> None:
        self._settings, self._store = settings, store

    def search(self, job: TrainingJob) -> Search:
        settings, store = self._settings, self._store
        space, images = distributions(job.recipe), open_dataset(store, job.dataset)

        def load_or_run(name: str, propose: Callable[[], dict[str, Value]], epoch_fraction: float) -> Trial:
            key = f"work/trials/{digest(job, settings)[:32]}/{name}.json"
            if store.read(key) is None:
                store.create(
                    key, _evaluate_values(job, images, store, propose(), epoch_fraction).model_dump_json().encode()
                )
            return Trial.model_validate_json(store.read(key) or b"")

        search = Search()
        trials = search.trials
        for number in track(range(settings.trials), f"Tuning {job.name}"):
            if search.has_stalled(settings):
                break
            trials.append(
                load_or_run(
                    f"short-{number}", lambda: _suggest_values(trials, space, settings, job), settings.short_run
                )
            )

        usable = (number for number, trial in enumerate(trials) if trial.state != "failed")
        ranked = sorted(usable, key=lambda number: trials[number].losses[-1])
        # `continued` is the fraction of trials to resume, and `short_run` the fraction of epochs that each had.
        resume_count = math.ceil(settings.continued * len(trials))
        for rank, number in enumerate(track(ranked, f"Continuing the best of {job.name}")):
            # Trial 0 has the recipe's settings. It always runs in full, as a short run would underrate slow learning.
            if trials[number].state == "stopped" and (rank < resume_count or number == 0 or not search.best):
                trials[number] = load_or_run(f"full-{number}", trials[number].values.copy, 1)
        if not search.best:
            raise OncoflowError(f"Every trial of {job.name} diverged. Lower the range of its learning_rate.")
        return search


def _suggest_values(
    trials: list[Trial], space: dict[str, BaseDistribution], settings: Tuning, job: TrainingJob
) -> dict[str, Value]:
    """The next trial's hyperparameters. They depend only on the earlier trials, so a restart does not change them."""
    seed = job.seed * 1000 % 2**31 + len(trials)
    random_trials = settings.initial_trials(len(space)) if settings.method == "bayesian" else settings.trials
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed, n_startup_trials=random_trials))
    losses = [trial.losses[-1] for trial in trials if trial.state != "failed"]
    for trial in trials:
        # A failed trial is given the worst loss so far, since the sampler would suggest an omitted one again.
        # Losses are on a log scale, so that an outlier does not hide the differences between the others.
        loss = max(losses, default=1.0) if trial.state == "failed" else trial.losses[-1]
        value = math.log(loss + 1e-3)
        study.add_trial(optuna.trial.create_trial(params=trial.values, distributions=space, value=value))
    if not trials:
        study.enqueue_trial(_initial_values(job.recipe))
    return study.ask(space).params


def _initial_values(recipe: Recipe) -> dict[str, Value]:
    """The recipe's settings that lie within its search space. The first trial uses them as a best guess."""
    values = {}
    for setting, dimension in recipe.search.items():
        recipe_value = getattr(recipe, setting)
        if isinstance(dimension, Range):
            if recipe_value is not None and dimension.min <= recipe_value <= dimension.max:
                values[setting] = recipe_value
        elif matches := [
            choice for choice in dimension if getattr(recipe.with_values({setting: choice}), setting) == recipe_value
        ]:
            values[setting] = matches[0]
    return values


def _evaluate_values(
    job: TrainingJob, images: ImageDataset, store: Store, values: dict[str, Value], epoch_fraction: float
) -> Trial:
    losses: list[float] = []
    try:
        state = "finished" if run_trial(job, images, store, values, losses.append, epoch_fraction) else "stopped"
    except Diverged:
        state = "failed"
    return Trial(values=values, losses=losses, state=state)
