"""The step that trains a candidate and exports it.

A recipe is a candidate's model family and hyperparameters. A member is one trained model of the ensemble (the bundle)
that is served.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.search import Search
from oncoflow.backends.base import Backend
from oncoflow.bundle.calibration import log_loss
from oncoflow.bundle.ood import fit_ood_detector
from oncoflow.data.dataset.preprocessing import open_dataset, read_intensity
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.parallel import Part
from oncoflow.steps import StepResult
from oncoflow.steps.tuning import SEARCH_FILE
from oncoflow.store import Store
from oncoflow.study.schema import Study
from oncoflow.training import distributed
from oncoflow.training.errors import Diverged
from oncoflow.training.families.base import Family, Fit
from oncoflow.training.families.factory import create_family
from oncoflow.training.results import MEMBER_FOLDER, TRAINING_FILE, TrainedMember
from oncoflow.training.tasks import Task, fold_checkpoints, fold_task


def train(store: Store, backend: Backend, job_key: str, search_key: str) -> StepResult:
    """Fit the job's recipe with the best hyperparameters of its search, and export it as a member of a bundle."""
    job, _, key = _load(store, job_key, search_key)
    store.keep_from_gc(key)
    if not store.has_folder(key):
        if workers := backend.workers(job):
            workers.train(job, search_key)
        else:
            train_member(store, job_key, search_key)
    logits = TrainedMember.load(store.folder(key) / TRAINING_FILE).logits
    store.discard(job.checkpoint_folder)
    loss = log_loss(np.array(list(logits.values())), open_dataset(store, job.dataset).subset(list(logits)).labels)
    return StepResult(key, {"family": job.recipe.family, "validation_log_loss": loss})


def train_member(store: Store, job_key: str, search_key: str) -> None:
    """Fit a member, together with any other workers. The first of them exports it."""
    job, search, key = _load(store, job_key, search_key)
    family = create_family(job.recipe.with_values(search.best), open_dataset(store, job.dataset), store)
    fits = _fit(job, family, store)
    if distributed.rank() == 0:
        store.ensure(key, partial(_export, job, search, family, fits, store))
    distributed.barrier()  # If the first worker is lost while it exports, the others must start again with it.


def features_part(study: Study, store: Store, dataset_key: str, part: Part) -> None:
    """Cache each recipe's features for one part of a dataset's shards."""
    if len(images := open_dataset(store, dataset_key).of_part(part)):
        for recipe in study.recipes.values():
            create_family(recipe, images, store).cache_features()


def folds_part(store: Store, job_key: str, search_key: str, part: Part) -> None:
    """Make one part of a member's fits. `train` resumes each from its last checkpoint, with no epoch left to run."""
    job, search, key = _load(store, job_key, search_key)
    family = create_family(job.recipe.with_values(search.best), open_dataset(store, job.dataset), store)
    if family.resumes and family.fits_every_fold and not store.has_folder(key):
        with _explaining_divergence(job):
            for number, task in part.of(list(enumerate(_tasks(job, family)))):
                checkpoints = fold_checkpoints(job, family.recipe, number, store, save_last=True)
                family.fit(replace(task, checkpoints=checkpoints))


def _load(store: Store, job_key: str, search_key: str) -> tuple[TrainingJob, Search, str]:
    """A job, its search, and the key of its member."""
    job, search = TrainingJob.get(store, job_key), Search.load(store.folder(search_key) / SEARCH_FILE)
    return job, search, f"work/members/{digest(job, search)[:32]}"


def _validated_folds(job: TrainingJob, family: Family) -> list[list[int]]:
    return job.inner_folds if family.fits_every_fold else job.inner_folds[:1]


def _tasks(job: TrainingJob, family: Family) -> list[Task]:
    """A task for each validated fold, followed by any refit on all folds."""
    count = len(_validated_folds(job, family))
    tasks = [fold_task(job, fold, f"Training {job.name}, fit {fold + 1} of {count}") for fold in range(count)]
    if job.refit:
        ids = [image_id for fold in job.inner_folds for image_id in fold]
        tasks.append(replace(fold_task(job, 0, f"Refitting {job.name} on all folds"), train=ids))
    return tasks


def _fit(job: TrainingJob, family: Family, store: Store) -> list[Fit]:
    tasks = _tasks(job, family)
    with _explaining_divergence(job):
        fits = [
            family.fit(replace(task, checkpoints=fold_checkpoints(job, family.recipe, number, store)))
            for number, task in enumerate(tasks)
        ]
        # The second stage, if the recipe has one, classifies an ROI crop around the lesion.
        return family.fit_second_stage(tasks, fits)


@contextmanager
def _explaining_divergence(job: TrainingJob) -> Iterator[None]:
    try:
        yield
    except Diverged:
        raise OncoflowError(f"Training {job.name} diverged. Lower its learning_rate.") from None


def _export(job: TrainingJob, search: Search, family: Family, fits: list[Fit], store: Store, folder: Path) -> None:
    folds, ids = _validated_folds(job, family), [image_id for fold in job.inner_folds for image_id in fold]
    fold_fits, exported = fits[: len(folds)], fits[len(folds) :] or fits
    fold_ends = np.cumsum([len(fold) for fold in job.inner_folds])[:-1]
    detector, ood_scores = fit_ood_detector(family.embeddings(exported, ids), np.split(np.arange(len(ids)), fold_ends))
    (folder / MEMBER_FOLDER).mkdir()
    detector.save(folder / MEMBER_FOLDER)
    intensity = read_intensity(store, job.dataset)
    TrainedMember(
        member=family.export(job.name, exported, folder / MEMBER_FOLDER),
        recipe=family.recipe,
        search=search,
        curves=[fit.curve for fit in fold_fits],
        logits={
            image_id: logits
            for fold, fit in zip(folds, fold_fits, strict=True)
            for image_id, logits in zip(fold, fit.logits.tolist(), strict=True)
        },
        # Drift monitoring compares these statistics. `novelty` is the stored name of the out-of-distribution score.
        signals={
            image_id: intensity[image_id] | {"novelty": score}
            for image_id, score in zip(ids, ood_scores.tolist(), strict=True)
        },
        importances=family.importances(exported, ids),
    ).save(folder / TRAINING_FILE)
