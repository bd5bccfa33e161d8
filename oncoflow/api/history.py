"""Lists a store's runs, reopens one, and compares two. Nothing is trained or scored."""

import os
from pathlib import Path

from oncoflow.api import files
from oncoflow.api.arguments import Location, store_address
from oncoflow.artifacts.names import CHANGES, EVALUATION_FILES, REPORT
from oncoflow.artifacts.outputs import OutputFolder
from oncoflow.audit.catalogue import RunSummary, find_run, list_runs
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.reports import runs as reports
from oncoflow.store import open_store


@user_errors()
def runs(*, store: Location | None = None) -> list[RunSummary]:
    """Every run, cross-validation, external validation, recalibration and import in a store, oldest first."""
    return list_runs(open_store(store_address(store)))


@user_errors()
def open_run(
    identifier: Location, *, out: Location | None = None, store: Location | None = None
) -> tuple[RunSummary, list[str], Path | None]:
    """A run, sentences on what had changed since the one before it, and the path of its report in `out`."""
    output, summaries = _output(out), list_runs(opened := open_store(store_address(store)))
    run = find_run(opened, summaries, os.fspath(identifier))
    changes = reports.run_changes(opened, summaries, run) if run.kind == "run" and run.metrics else None
    if output:
        files.deliver(output, reports.run_files(opened, _evaluated(run), changes))
    return run, changes.sentences if changes else [], None if out is None else Path(out) / REPORT


@user_errors()
def compare_runs(
    first: Location, second: Location, *, out: Location | None = None, store: Location | None = None
) -> tuple[reports.RunComparison, Path | None]:
    """How two runs differ in settings, data and metrics, and the path of the page in `out`."""
    output, summaries = _output(out), list_runs(opened := open_store(store_address(store)))
    pair = (_evaluated(find_run(opened, summaries, os.fspath(identifier))) for identifier in (first, second))
    comparison = reports.compare_runs(opened, *pair)
    if output:
        files.deliver(output, {REPORT: comparison.page(), CHANGES: reports.changes_csv(comparison.data)})
    return comparison, None if out is None else Path(out) / REPORT


def _output(out: Location | None) -> OutputFolder | None:
    return None if out is None else OutputFolder(Path(out), "runs", [*EVALUATION_FILES, CHANGES])


def _evaluated(run: RunSummary) -> RunSummary:
    if run.metrics is None:
        raise OncoflowError(f"{run.id} scored no model, so it has no report or metrics. {run.failure}".strip())
    return run
