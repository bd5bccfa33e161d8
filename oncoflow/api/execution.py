"""Runs a study's pipeline, on this machine or on a cluster."""

from pathlib import Path

from oncoflow.api.cluster import connect, follow, run_to_end
from oncoflow.api.display import displayed
from oncoflow.artifacts.mode import Mode
from oncoflow.audit.runs import RunOutcome
from oncoflow.data.sources.locations import conceal
from oncoflow.errors import OncoflowError
from oncoflow.pipelines.definition import build_cases, build_pipeline
from oncoflow.pipelines.local import new_run, run_locally, run_pipeline, safe_path
from oncoflow.store import Store, open_store
from oncoflow.study.schema import Study


def execute(study: Study, store: str, mode: Mode, folds: str = "", host: str | None = None) -> tuple[Store, RunOutcome]:
    """Run the pipeline in one of its modes."""
    if host is not None:
        if folds and "://" not in folds:
            raise OncoflowError("A cluster cannot read the local path in --folds. Give an s3:// or https:// address.")
        study, opened, kubeflow = connect(study, store, host)
        return opened, run_to_end(kubeflow, build_pipeline(study, store, mode, conceal(folds, opened)), opened)
    opened = open_store(store)
    with displayed() as display:
        return opened, run_locally(study, opened, display, mode, folds)


def evaluated(study: Study, store: str, mode: Mode, folds: str = "", host: str | None = None) -> Path:
    """Run the pipeline in a mode that ends with the evaluation, and return that evaluation's folder."""
    opened, outcome = execute(study, store, mode, folds, host)
    assert outcome.evaluation
    return opened.folder(outcome.evaluation)


def run_cases(
    study: Study, store: str, model: str, sheet: str, tile_microns: float | None, host: str | None
) -> tuple[str, OncoflowError | None]:
    """Run the pipeline of cases. Returns the run's id and any failure: the cases that finished stand either way."""
    if host is not None and ("://" not in sheet or Path(model).exists()):
        raise OncoflowError("A cluster cannot read local files. Give the sheet's s3:// address, and the model's name.")
    run = new_run(study.name)
    try:
        if host is None:
            opened, local = open_store(store), study.model_copy(update={"cluster": None})
            sheet = conceal(sheet if "://" in sheet else str(Path(sheet).absolute()), opened)
            pipeline = build_cases(local, safe_path(opened.address), safe_path(model), sheet, tile_microns)
            with displayed() as display:
                run_pipeline(pipeline, run, opened, display)
        else:
            study, opened, kubeflow = connect(study, store, host)
            run = kubeflow.submit(build_cases(study, store, model, conceal(sheet, opened), tile_microns))
            follow(kubeflow, run, opened)
    except OncoflowError as error:
        return run, error
    return run, None
