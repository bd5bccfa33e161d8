"""The functions that take a study: `run`, `inspect`, `crossval`, `evaluate` and `review`.

They share these arguments:

- `study` is the run's configuration: a built-in one's name, a YAML file, or a dictionary with the keys of such a file.
- `data` is a folder, archive, label sheet or address, and replaces the study's own source. A dictionary gives the
  locations of named sources, and only those are then used.
- `out` is a folder for the results. Without it, they are kept only in the store.
- `overrides` changes keys of the study, as in `{"split.seed": 1}`.
- `store` is a folder or an s3:// address. The default is ONCOFLOW_STORE, or else `~/.oncoflow`.
- `host` is the address of a Kubeflow Pipelines server. Without it, the pipeline runs on this machine.

A failure that the user can fix raises `OncoflowError`.
"""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from oncoflow.api import files
from oncoflow.api.arguments import DataLike, Location, Overrides, StudyLike, resolve_study, store_address
from oncoflow.api.display import show_progress
from oncoflow.api.results import CrossValidation, Evaluation, Inspection, Review, Run
from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.mode import Mode
from oncoflow.artifacts.names import CHANGES, CORRECTIONS, EVALUATION_FILES, IMAGES, LEFT_OUT, PROBLEMS, REPORT
from oncoflow.artifacts.outputs import OutputFolder
from oncoflow.artifacts.plan import Plan
from oncoflow.audit import runs
from oncoflow.audit.catalogue import list_runs
from oncoflow.data.sources.locations import with_encrypted_locations
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.registry import find_bundle, find_version, rejection_notice
from oncoflow.reports.lineage import LINEAGE, lineage_page
from oncoflow.reports.runs import run_changes, run_files
from oncoflow.store import open_store
from oncoflow.store.pins import pinning
from oncoflow.study.schema import Study

_DATA_REPORT = "data-report.html"


@user_errors()
def run(
    study: StudyLike,
    *,
    data: DataLike | None = None,
    out: Location | None = None,
    overrides: Overrides = (),
    store: Location | None = None,
    host: str | None = None,
) -> Run:
    """Run the whole pipeline, from images to a registered model and a decision on whether to promote it."""
    from oncoflow.api.execution import execute  # It imports KFP, which `evaluate` does not need.

    settings = resolve_study(study, data, overrides)
    output = _output(out, "run", [*EVALUATION_FILES, *files.MODEL, _DATA_REPORT, PROBLEMS, LINEAGE, CHANGES], settings)
    opened, outcome = execute(settings, store_address(store), Mode.RUN, host=host)
    assert outcome.plan and outcome.evaluation and outcome.decision
    evaluation, model = opened.folder(outcome.evaluation), f"{settings.name}@{outcome.decision.version}"
    summaries = list_runs(opened)
    summary = next(summary for summary in summaries if summary.id == outcome.run)
    changes = run_changes(opened, summaries, summary)
    if output:
        pages: dict[str, Path | str] = {
            _DATA_REPORT: opened.folder(outcome.plan) / REPORT,
            PROBLEMS: opened.folder(outcome.plan) / PROBLEMS,
            LINEAGE: lineage_page(opened, model, outcome.lineage),
        }
        model_files = files.model_files(opened, find_version(model, opened))
        files.deliver(output, pages | model_files | run_files(opened, summary, changes))
    folder = output.folder if output else evaluation
    return Run(folder, read_evaluation(evaluation), model, outcome.decision, changes.sentences)


@user_errors()
def inspect(
    study: StudyLike,
    *,
    data: DataLike | None = None,
    out: Location | None = None,
    overrides: Overrides = (),
    store: Location | None = None,
) -> Inspection:
    """Ingest, audit and split a study's data, without training."""
    from oncoflow.api.execution import execute

    settings, names = resolve_study(study, data, overrides), (IMAGES, LEFT_OUT, PROBLEMS, REPORT)
    output = _output(out, "inspect", names, settings)
    opened, outcome = execute(settings, store_address(store), Mode.INSPECT)
    assert outcome.plan
    folder = opened.folder(outcome.plan)
    table = Plan.load(folder / "plan.json").table
    groups = [row.group for row in table.rows if row.usable]
    if output:
        files.deliver(output, {name: folder / name for name in names})
    return Inspection(output.folder if output else folder, len(groups), len(set(groups)), table.findings)


@user_errors()
def crossval(
    study: StudyLike,
    *,
    data: DataLike | None = None,
    out: Location | None = None,
    folds: Location | None = None,
    by: str = "group",
    leakage_gap: bool = False,
    overrides: Overrides = (),
    store: Location | None = None,
    host: str | None = None,
) -> CrossValidation:
    """Tune, train and select a model inside each outer fold, and score every image out of fold.

    `folds` is a sheet with the columns `path` and `fold`, and `by="site"` leaves out each site in turn. With
    `leakage_gap`, the study is also run on a random split.
    """
    from oncoflow.api.execution import run_evaluation
    from oncoflow.pipelines.workers import steps_in_workers
    from oncoflow.reports.comparison import LEAKAGE_REPORT, write_leakage

    settings, address, sheet = resolve_study(study, data, overrides), store_address(store), os.fspath(folds or "")
    if (mode := {"group": Mode.CROSSVAL, "site": Mode.SITES}.get(by.strip().lower())) is None:
        raise OncoflowError(f"--by takes group or site, not {by[:40]!r}.")
    if sheet and mode is Mode.SITES:
        raise OncoflowError("--by site and --folds both define the folds. Give one of them.")
    if sheet and "://" not in sheet:
        sheet = str(Path(sheet).absolute())
    output = _output(out, "crossval", [*EVALUATION_FILES, LEAKAGE_REPORT, "leakage.json"], settings, sheet)
    with steps_in_workers():
        grouped, leaky_metrics = run_evaluation(settings, address, mode, sheet, host), None
        if output:
            files.deliver(output, files.evaluation_files(grouped))
        if leakage_gap:
            explanations = settings.explanations.model_copy(update={"methods": []})
            leaky = run_evaluation(
                settings.model_copy(update={"explanations": explanations}), address, Mode.LEAKY, sheet, host
            )
            leaky_metrics = read_evaluation(leaky)
            if output:
                with output.writing() as staged:
                    write_leakage(staged, settings, grouped, leaky)
    return CrossValidation(output.folder if output else grouped, read_evaluation(grouped), leaky_metrics)


@user_errors()
def evaluate(
    model: Location,
    study: StudyLike,
    *,
    data: DataLike | None = None,
    out: Location | None = None,
    overrides: Overrides = (),
    store: Location | None = None,
) -> Evaluation:
    """Validate a model on a study's data, leaving out every patient and near-duplicate that the model was trained on.

    `model` is anything that `load_model` takes.
    """
    from oncoflow.bundle.model import BundleModel
    from oncoflow.steps.external import evaluate_external

    settings, opened = resolve_study(study, data, overrides), open_store(store_address(store))
    output = _output(out, "evaluate", EVALUATION_FILES, settings)
    with show_progress():
        bundle = BundleModel(find_bundle(os.fspath(model), opened.address))
        recorded, run_id = with_encrypted_locations(settings, opened), runs.new_run(settings.name)
        # `pinning` keeps `oncoflow gc` from deleting the cache entries that this evaluation uses.
        with pinning(opened, run_id), runs.recording_failure(opened, recorded, runs.EVALUATE, run_id):
            evaluation = opened.folder(key := evaluate_external(bundle, settings, opened))
        runs.record_outcome(opened, runs.RunOutcome.of(recorded, runs.EVALUATE, evaluation=key), run_id)
    if output:
        files.deliver(output, files.evaluation_files(evaluation))
    if rejection := rejection_notice(opened, bundle.manifest.name, bundle.digest):
        warnings.warn(rejection, stacklevel=3)
    return Evaluation(output.folder if output else evaluation, read_evaluation(evaluation))


@user_errors()
def review(
    study: StudyLike,
    *,
    data: DataLike | None = None,
    out: Location | None = None,
    overrides: Overrides = (),
    store: Location | None = None,
    host: str | None = None,
) -> Review:
    """Rank the training images whose labels are most likely wrong. It reuses what `run` has trained."""
    from oncoflow.api.execution import execute

    settings, names = resolve_study(study, data, overrides), (REPORT, CORRECTIONS)
    output = _output(out, "review", names, settings)
    opened, outcome = execute(settings, store_address(store), Mode.REVIEW, host=host)
    assert outcome.review
    folder = opened.folder(outcome.review)
    if output:
        files.deliver(output, {name: folder / name for name in names})
    return Review(*((output.folder if output else folder) / name for name in names))


def _output(
    out: Location | None, command: str, names: Sequence[str], study: Study, folds: str = ""
) -> OutputFolder | None:
    return None if out is None else OutputFolder(Path(out), command, names, [*study.data.locations, folds])
