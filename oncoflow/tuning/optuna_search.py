"""The search on one machine: Optuna's Gaussian process with expected improvement."""

import warnings

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from oncoflow.data.prepared import Prepared
from oncoflow.digests import digest
from oncoflow.models.family import Diverged
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.recipe import Recipe
from oncoflow.study.schema import Tuning
from oncoflow.study.space import Range, Value
from oncoflow.tuning.trial import Job, Search, Trial, run_trial

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


def distributions(recipe: Recipe) -> dict[str, BaseDistribution]:
    """A recipe's search space in Optuna's terms."""
    space: dict[str, BaseDistribution] = {}
    for setting, dimension in recipe.search.items():
        if not isinstance(dimension, Range):
            space[setting] = CategoricalDistribution(dimension)
        elif recipe.is_whole(setting):
            space[setting] = IntDistribution(int(dimension.min), int(dimension.max), log=dimension.scale == "log")
        else:
            space[setting] = FloatDistribution(dimension.min, dimension.max, log=dimension.scale == "log")
    return space


def search(job: Job, settings: Tuning, store: Store) -> Search:
    """Run the job's trials. Each is stored as it ends, so an interrupted search goes on where it was."""
    space = distributions(job.recipe)
    log = f"work/trials/{digest(job, settings)[:32]}"
    data = Prepared(store, job.prepared)
    for number in track(range(settings.trials), f"Tuning {job.name}"):
        trials = [Trial.model_validate_json(entry) for entry in store.entries(log)]
        if number >= len(trials):
            study = _replayed(trials, space, settings, job.seed)
            if number == 0:
                study.enqueue_trial(_own_values(job.recipe))
            store.append(log, number, _run(study.ask(space), job, data).model_dump_json().encode())
    return Search(trials=[Trial.model_validate_json(entry) for entry in store.entries(log)])


def _replayed(trials: list[Trial], space: dict[str, BaseDistribution], settings: Tuning, seed: int) -> optuna.Study:
    """A study that knows the trials so far. Its next point depends on them alone, not on restarts."""
    sampler = optuna.samplers.GPSampler(seed=seed * 1000 % 2**31 + len(trials), n_startup_trials=settings.random_trials)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=settings.random_trials, n_warmup_steps=2)
    study = optuna.create_study(sampler=sampler, pruner=pruner)
    worst = max((trial.losses[-1] for trial in trials if trial.state != "failed"), default=1.0)
    for trial in trials:
        # The sampler learns only from complete trials, and would offer a stopped or failed point again.
        study.add_trial(
            optuna.trial.create_trial(
                params=trial.values,
                distributions=space,
                value=worst if trial.state == "failed" else trial.losses[-1],
                intermediate_values=dict(enumerate(trial.losses)),
            )
        )
    return study


def _own_values(recipe: Recipe) -> dict[str, Value]:
    """The recipe's own settings where the space holds them: the search starts from its author's best guess."""
    values = {}
    for setting, dimension in recipe.search.items():
        own = getattr(recipe, setting)
        if isinstance(dimension, Range):
            if own is not None and dimension.min <= own <= dimension.max:
                values[setting] = own
        elif same := [c for c in dimension if getattr(recipe.with_values({setting: c}), setting) == own]:
            values[setting] = same[0]
    return values


def _run(trial: optuna.Trial, job: Job, data: Prepared) -> Trial:
    losses: list[float] = []
    epochs = getattr(job.recipe.with_values(trial.params), "epochs", 1)

    def report(loss: float) -> None:
        trial.report(loss, len(losses))
        losses.append(loss)
        if len(losses) < epochs and trial.should_prune():
            raise optuna.TrialPruned

    try:
        run_trial(job, data, trial.params, report)
        state = "finished"
    except optuna.TrialPruned:
        state = "stopped"
    except Diverged:
        state = "failed"
    return Trial(values=trial.params, losses=losses, state=state)
