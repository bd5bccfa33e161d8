"""The step that searches a candidate model's hyperparameters. Its recipe holds its settings and search space."""

from pathlib import Path

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.search import Search
from oncoflow.backends.base import Backend
from oncoflow.digests import digest
from oncoflow.reports.search import write_search_report
from oncoflow.steps import StepResult
from oncoflow.store import Store
from oncoflow.study.schema import Study

SEARCH_FILE = "search.json"


def tune(study: Study, store: Store, backend: Backend, job_key: str) -> StepResult:
    """Tune one candidate in one outer fold (a job). A candidate with no search space gets an empty result."""
    job = TrainingJob.get(store, job_key)

    def build(folder: Path) -> None:
        search = backend.tuner().search(job) if job.recipe.search and study.tuning.trials else Search()
        search.save(folder / SEARCH_FILE)
        write_search_report(folder, job.name, search)

    key = f"work/searches/{digest(job, study.tuning)[:32]}"
    search = Search.load(store.build(key, build) / SEARCH_FILE)
    experiment = {"katib_experiment": search.experiment} if search.experiment else {}
    return StepResult(key, {"candidate": job.name, "trials": len(search.trials), **experiment, **search.best})
