"""The search on one machine: Optuna's Gaussian process with expected improvement."""

import math
import warnings
from collections.abc import Callable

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
    """Give each point a short run, then continue the promising ones from their checkpoints.

    Each run is stored as it ends, so an interrupted search goes on where it was.
    """
    space, data = distributions(job.recipe), Prepared(store, job.prepared)

    def run(name: str, propose: Callable[[], dict[str, Value]], share: float) -> Trial:
        key = f"work/trials/{digest(job, settings)[:32]}/{name}.json"
        if store.read(key) is None:
            store.create(key, _run(job, data, propose(), share).model_dump_json().encode())
        return Trial.model_validate_json(store.read(key) or b"")

    found = Search()
    for number in track(range(settings.trials), f"Tuning {job.name}"):
        if found.has_stalled(settings):
            break
        found.trials.append(
            run(f"short-{number}", lambda: _next(found.trials, space, settings, job), settings.short_run)
        )
    trials = found.trials
    ranked = sorted((at for at, t in enumerate(trials) if t.state != "failed"), key=lambda at: trials[at].losses[-1])
    wanted = math.ceil(settings.continued * len(trials))
    for rank, at in enumerate(track(ranked, f"Continuing the best of {job.name}")):
        # The author's own settings always get their full run: a short one flatters slow, unregularised learners.
        if trials[at].state == "stopped" and (rank < wanted or at == 0 or not found.best):
            trials[at] = run(f"full-{at}", trials[at].values.copy, 1)
    return found


def _next(trials: list[Trial], space: dict[str, BaseDistribution], settings: Tuning, job: Job) -> dict[str, Value]:
    """The next point. It depends on the trials so far alone, not on restarts."""
    seed = job.seed * 1000 % 2**31 + len(trials)
    random_trials = settings.start(len(space)) if settings.method == "bayesian" else settings.trials
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed, n_startup_trials=random_trials))
    losses = [trial.losses[-1] for trial in trials if trial.state != "failed"]
    for trial in trials:
        # Left out, a failed point would be offered again. On a log scale, a wild loss does not flatten the rest.
        loss = max(losses, default=1.0) if trial.state == "failed" else trial.losses[-1]
        value = math.log(loss + 1e-3)
        study.add_trial(optuna.trial.create_trial(params=trial.values, distributions=space, value=value))
    if not trials:
        study.enqueue_trial(_own_values(job.recipe))
    return study.ask(space).params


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


def _run(job: Job, data: Prepared, values: dict[str, Value], share: float) -> Trial:
    losses: list[float] = []
    try:
        state = "finished" if run_trial(job, data, values, losses.append, share) else "stopped"
    except Diverged:
        state = "failed"
    return Trial(values=values, losses=losses, state=state)
