"""Runs a study's pipeline, locally or on a cluster.

A study is the configuration of a run. A case is one patient's whole-slide images.
"""

from pathlib import Path

from oncoflow.api.cluster import connect, follow, run_to_end
from oncoflow.api.display import show_progress
from oncoflow.artifacts.mode import Mode
from oncoflow.audit.runs import RunOutcome, new_run
from oncoflow.data.sources.locations import encrypt_address
from oncoflow.errors import OncoflowError
from oncoflow.pipelines.definition import build_cases, build_pipeline
from oncoflow.pipelines.local import run_locally, run_pipeline, safe_path
from oncoflow.store import Store, open_store
from oncoflow.study.schema import Study


def execute(study: Study, store: str, mode: Mode, folds: str = "", host: str | None = None) -> tuple[Store, RunOutcome]:
    """Run the pipeline in one of its modes."""
    if host is not None:
        if folds and "://" not in folds:
            raise OncoflowError("A cluster cannot read the local path in --folds. Give an s3:// or https:// address.")
        study, opened_store, kubeflow = connect(study, store, host)
        return opened_store, run_to_end(
            kubeflow, build_pipeline(study, store, mode, encrypt_address(folds, opened_store)), opened_store
        )
    opened_store = open_store(store)
    with show_progress() as display:
        return opened_store, run_locally(study, opened_store, display, mode, folds)


def run_evaluation(study: Study, store: str, mode: Mode, folds: str = "", host: str | None = None) -> Path:
    """Run the pipeline in a mode that ends with the evaluation, and return that evaluation's folder."""
    opened_store, outcome = execute(study, store, mode, folds, host)
    assert outcome.evaluation
    return opened_store.folder(outcome.evaluation)


def run_cases(
    study: Study, store: str, model: str, sheet: str, tile_microns: float | None, host: str | None
) -> tuple[str, OncoflowError | None]:
    """Run the whole-slide cases pipeline. Returns the run's id and any error. Finished cases are kept either way."""
    if host is not None and ("://" not in sheet or Path(model).exists()):
        raise OncoflowError("A cluster cannot read local files. Give the sheet's s3:// address, and the model's name.")
    run = new_run(study.name)
    try:
        if host is None:
            opened_store, local_study = open_store(store), study.model_copy(update={"cluster": None})
            sheet = encrypt_address(sheet if "://" in sheet else str(Path(sheet).absolute()), opened_store)
            pipeline = build_cases(local_study, safe_path(opened_store.address), safe_path(model), sheet, tile_microns)
            with show_progress() as display:
                run_pipeline(pipeline, run, opened_store, display)
        else:
            study, opened_store, kubeflow = connect(study, store, host)
            run = kubeflow.submit(build_cases(study, store, model, encrypt_address(sheet, opened_store), tile_microns))
            follow(kubeflow, run, opened_store)
    except OncoflowError as error:
        return run, error
    return run, None
