"""Tune, and train and export."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from oncoflow.bundle.calibration import log_loss
from oncoflow.bundle.manifest import Member
from oncoflow.bundle.novelty import fit_novelty
from oncoflow.cluster.environment import pod_namespace
from oncoflow.data.prepared import Prepared
from oncoflow.data.table import Record
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.models.family import Diverged, Epoch, Importance, family_of
from oncoflow.steps import Result
from oncoflow.store import Store
from oncoflow.study.recipe import Single
from oncoflow.study.schema import Study
from oncoflow.tuning.trial import Job, Search

MEMBER = "member"


class Training(Record):
    """How a member came about, and its logits for the table rows that it could predict without having fitted them."""

    member: Member
    recipe: Single
    search: Search
    curves: list[list[Epoch]]
    logits: dict[int, list[float]]
    signals: dict[int, dict[str, float]]
    importances: list[Importance]


def tune(study: Study, store: Store, job_key: str) -> Result:
    """Search the job's space on its validation rows: with Katib on a cluster, and with Optuna elsewhere."""
    from oncoflow.reports.search import write_search_report

    job = Job.get(store, job_key)

    def build(folder: Path) -> None:
        found = _search(study, store, job) if job.recipe.search and study.tuning.trials else Search()
        found.save(folder / "search.json")
        write_search_report(folder, job.name, found)

    key = f"work/searches/{digest(job, study.tuning)[:32]}"
    found = Search.load(store.build(key, build) / "search.json")
    experiment = {"katib_experiment": found.experiment} if found.experiment else {}
    return Result(key, {"candidate": job.name, "trials": len(found.trials), **experiment, **found.best})


def _search(study: Study, store: Store, job: Job) -> Search:
    if study.cluster and (namespace := pod_namespace()):
        from oncoflow.cluster import katib_search
        from oncoflow.cluster.cleanup import start_cleanup
        from oncoflow.cluster.kube import Kube

        start_cleanup(kube := Kube.from_pod(), study.name, store.address, study.cluster)
        return katib_search.search(job, study, store, kube, namespace)
    from oncoflow.tuning import optuna_search

    found = optuna_search.search(job, study.tuning, store)
    if not found.best:
        raise OncoflowError(f"Every trial of {job.name} diverged. Lower the range of its learning_rate.")
    return found


def train(store: Store, job_key: str, search_key: str) -> Result:
    """Fit the job's recipe at the best point of its search, and export it as a member of a bundle."""
    job = Job.get(store, job_key)
    search = Search.load(store.folder(search_key) / "search.json")
    data = Prepared(store, job.prepared)

    def build(folder: Path) -> None:
        recipe = job.recipe.with_values(search.best)
        family = family_of(recipe, data)
        folds = job.folds if family.out_of_fold else job.folds[:1]

        rows = [row for fold in job.folds for row in fold]
        tasks = [job.task(data, at, f"Training {job.name}, fit {at + 1} of {len(folds)}") for at in range(len(folds))]
        if job.refit:
            tasks.append(replace(job.task(data, 0, f"Refitting {job.name} on all"), train=data.positions(rows)))
        try:
            fits = [
                family.fit(replace(task, checkpoints=job.checkpoints(store, recipe, at)))
                for at, task in enumerate(tasks)
            ]
            fits = family.finish(tasks, fits)
        except Diverged:
            raise OncoflowError(f"Training {job.name} diverged. Lower its learning_rate.") from None
        fits, kept = fits[: len(folds)], fits[len(folds) :] or fits
        ends = np.cumsum([len(fold) for fold in job.folds])
        embeddings = family.embeddings(kept, data.positions(rows))
        novelty, distances = fit_novelty(embeddings, np.split(np.arange(len(rows)), ends[:-1]))
        (folder / MEMBER).mkdir()
        novelty.save(folder / MEMBER)
        Training(
            member=family.export(job.name, kept, folder / MEMBER),
            recipe=recipe,
            search=search,
            curves=[fit.curve for fit in fits],
            logits=dict(zip(rows, np.concatenate([fit.logits for fit in fits]).tolist(), strict=False)),
            signals={
                row: data.tones[at] | {"novelty": distance}
                for row, at, distance in zip(rows, data.positions(rows), distances.tolist(), strict=True)
            },
            importances=family.importances(kept, data.positions(rows)),
        ).save(folder / "training.json")

    key = f"work/members/{digest(job, search)[:32]}"
    logits = Training.load(store.build(key, build) / "training.json").logits
    store.discard(job.checkpoint_folder)
    loss = log_loss(np.array(list(logits.values())), data.labels[data.positions(list(logits))])
    return Result(key, {"family": job.recipe.family, "validation_log_loss": loss})
