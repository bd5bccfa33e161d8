"""Runs a study's pipeline, on this machine or on a cluster."""

from pathlib import Path

from oncoflow.cli.cluster import connect, run_to_end
from oncoflow.cli.display import displayed
from oncoflow.files import check_output
from oncoflow.pipelines.definition import build_pipeline
from oncoflow.pipelines.local import run_locally
from oncoflow.runs import Outcome
from oncoflow.store import Store, open_store
from oncoflow.study.schema import Study


def execute(
    study: Study, store: str, out: Path, mode: str, folds: str = "", host: str | None = None
) -> tuple[Store, Outcome]:
    """Run the pipeline in one of its modes, once it is sure that `out` can take the results."""
    check_output(out)
    if host is not None:
        study, opened, kubeflow = connect(study, store, host)
        return opened, run_to_end(kubeflow, build_pipeline(study, store), opened)
    opened = open_store(store)
    with displayed() as display:
        return opened, run_locally(study, opened, display, mode, folds)


def evaluated(study: Study, store: str, out: Path, mode: str, folds: str = "") -> Path:
    """Run the pipeline in a mode that ends with the evaluation, and return that evaluation's folder."""
    opened, outcome = execute(study, store, out, mode, folds)
    assert outcome.evaluation
    return opened.folder(outcome.evaluation)
