"""The commands that take a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from oncoflow.cli.options import (
    DEFAULT_STORE,
    Changes,
    MaybeHost,
    ModelName,
    Monitors,
    Out,
    Source,
    StoreAddress,
    StudyName,
    one_source,
)

if TYPE_CHECKING:
    from oncoflow.outputs import Output
    from oncoflow.study.schema import Study


def run(
    study: StudyName,
    data: Source = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the results. [default: out/NAME]")] = None,
    host: MaybeHost = None,
    changes: Changes = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Run the whole pipeline, from images to a registered model and its report."""
    from oncoflow.cli import results
    from oncoflow.cli.execution import execute
    from oncoflow.registry import find_version
    from oncoflow.reports.lineage import LINEAGE, lineage_page
    from oncoflow.reports.tables import REPORT

    settings = _load(study, data, changes)
    names = [*results.EVALUATION, *results.MODEL, "data-report.html", LINEAGE]
    output = _output(out or Path("out") / settings.name, "run", names, settings)
    opened, outcome = execute(settings, store, "run", host=host)
    assert outcome.plan and outcome.evaluation and outcome.decision
    evaluation, decision = opened.folder(outcome.evaluation), outcome.decision
    reference = f"{settings.name}@{decision.version}"
    results.print_headlines(evaluation)
    results.print_decision(settings.name, decision)
    more: dict[str, Path | str] = {
        "data-report.html": opened.folder(outcome.plan) / REPORT,
        LINEAGE: lineage_page(opened, reference, outcome.lineage),
        **results.model_files(opened, find_version(reference, opened)),
    }
    results.deliver(output, results.evaluation_files(evaluation) | more)
    if decision.outcome in ("held", "passed"):
        words = ["promote", reference, "--reason", "...", *(["--host", host] if host else [])]
        print(f"Promote it: {results.command_line(*words, store=store)}")
    if decision.outcome != "rejected" and not host:
        model = reference if decision.outcome == "held" else settings.name
        print(f"Serve it: {results.command_line('serve', model, store=store)}")


def inspect(
    study: StudyName, out: Out, data: Source = None, changes: Changes = None, store: StoreAddress = DEFAULT_STORE
) -> None:
    """Ingest, audit and split the data, and train nothing."""
    from oncoflow.cli import results
    from oncoflow.cli.execution import execute
    from oncoflow.data.plan import Plan
    from oncoflow.reports.tables import LEFT_OUT, REPORT

    settings, names = _load(study, data, changes), ("images.csv", LEFT_OUT, REPORT)
    output = _output(out, "inspect", names, settings)
    opened, outcome = execute(settings, store, "inspect")
    assert outcome.plan
    folder = opened.folder(outcome.plan)
    table = Plan.load(folder / "plan.json").table
    usable = [row for row in table.rows if row.usable]
    results.print_counts(folder, len(usable), len({row.group for row in usable}), table.findings)
    results.deliver(output, {name: folder / name for name in names})


def crossval(
    study: StudyName,
    out: Out,
    data: Source = None,
    folds: Annotated[str, Option(metavar="CSV", help="A file or address with your own folds: path and fold.")] = "",
    leakage: Annotated[bool, Option("--leakage-gap", help="Also show what a random split would report.")] = False,
    host: MaybeHost = None,
    changes: Changes = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Tune, train and select inside each fold, and score every image out of fold."""
    from oncoflow.cli import results
    from oncoflow.cli.comparison import leakage_gap
    from oncoflow.cli.execution import evaluated

    settings, sheet = _load(study, data, changes), folds if not folds or "://" in folds else str(Path(folds).absolute())
    output = _output(out, "crossval", [*results.EVALUATION, "leakage.html", "leakage.json"], settings, sheet)
    grouped = evaluated(settings, store, "crossval", sheet, host)
    results.deliver_evaluation(output, grouped)
    if leakage:
        leakage_gap(settings, store, output, sheet, grouped, host)


def evaluate(
    model: ModelName,
    study: StudyName,
    out: Out,
    data: Source = None,
    changes: Changes = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Validate a model on another study's data."""
    from oncoflow.bundle.model import Model
    from oncoflow.cli import results
    from oncoflow.cli.display import displayed
    from oncoflow.registry import find_bundle
    from oncoflow.steps.external import evaluate_external
    from oncoflow.store import open_store

    settings, opened = _load(study, data, changes), open_store(store)
    output = _output(out, "evaluate", results.EVALUATION, settings)
    with displayed():
        evaluation = evaluate_external(Model(find_bundle(model, store)), settings, opened)
    results.deliver_evaluation(output, opened.folder(evaluation))


def compile(
    study: StudyName,
    out: Out,
    data: Source = None,
    monitor: Monitors = False,
    changes: Changes = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Write a study's pipeline as KFP YAML."""
    from oncoflow.cluster.settings import with_images
    from oncoflow.pipelines.definition import build_monitor, build_pipeline, write_yaml

    settings = _load(study, data, changes)
    pipeline = (build_monitor if monitor else build_pipeline)(with_images(settings), store)
    name = f"{pipeline.name.removeprefix('oncoflow-')}.yaml"
    with _output(out, "compile", [name], settings).writing() as staged:
        write_yaml(pipeline, staged / name)
    print(f"Pipeline: {out / name}")


def _load(study: str, data: list[str] | None, changes: list[str] | None) -> "Study":
    from oncoflow.study.load import load_study

    return load_study(study, data=one_source(data), changes=changes or ())


def _output(out: Path, command: str, names: Sequence[str], study: "Study", folds: str = "") -> "Output":
    from oncoflow.outputs import Output

    return Output(out, command, names, [*study.data.locations, folds])
