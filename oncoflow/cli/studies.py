"""The commands that take a study, which is the configuration of a run: its data, candidate models and settings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.cli.options import (
    DataOption,
    ModelName,
    MonitorFlag,
    OptionalHost,
    Out,
    Overrides,
    StoreAddress,
    StudyName,
)

if TYPE_CHECKING:
    from oncoflow.study.schema import Study


def run(
    study: StudyName,
    data: DataOption = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the results. [default: out/NAME]")] = None,
    host: OptionalHost = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Run the whole pipeline, from images to a registered model and its report."""
    from oncoflow.api import studies
    from oncoflow.cli import results

    name = _load(study, data, overrides).name
    out = out or Path("out") / name
    result = studies.run(study, data=data, out=out, overrides=overrides or (), store=store, host=host)
    reference, decision = result.model, result.decision
    results.print_headlines(result.folder)
    for sentence in result.changes:
        print(sentence)
    results.print_decision(name, decision)
    print(f"Report: {result.report}")
    if decision.outcome in ("held", "passed"):  # Both mean that the version waits for a person to promote it.
        arguments = ["promote", reference, "--reason", "...", *(["--host", host] if host else [])]
        print(f"Promote it: {results.command_line(*arguments, store=store)}")
    if decision.outcome != "rejected" and not host:
        model = reference if decision.outcome == "held" else name
        print(f"Serve it: {results.command_line('serve', model, store=store)}")


def inspect(
    study: StudyName,
    out: Out,
    data: DataOption = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Ingest, audit and split the data, and train nothing."""
    from oncoflow.api import studies
    from oncoflow.cli import results

    result = studies.inspect(study, data=data, out=out, overrides=overrides or (), store=store)
    results.print_counts(result.folder, result.images, result.groups, result.findings)
    print(f"Report: {result.report}")


def crossval(
    study: StudyName,
    out: Out,
    data: DataOption = None,
    folds: Annotated[str, Option(metavar="CSV", help="A file or address with your own folds: path and fold.")] = "",
    by: Annotated[str, Option(metavar="group|site", help="Draw folds of groups, or leave out each site.")] = "group",
    leakage: Annotated[bool, Option("--leakage-gap", help="Also show what a random split would report.")] = False,
    host: OptionalHost = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Tune, train and select inside each fold, and score every image out of fold."""
    from oncoflow.api import studies
    from oncoflow.cli import results
    from oncoflow.reports.comparison import LEAKAGE_REPORT

    result = studies.crossval(
        study,
        data=data,
        out=out,
        overrides=overrides or (),
        store=store,
        folds=folds,
        by=by,
        leakage_gap=leakage,
        host=host,
    )
    results.print_headlines(result.folder)
    print(f"Report: {result.report}")
    if leaky := result.leaky_metrics:
        print("Under a random split, which leaks and is no measure of performance:")
        print(results.interval_line("leaky accuracy", leaky.accuracy, leaky.intervals.accuracy))
        print(f"Side by side: {out / LEAKAGE_REPORT}")


def evaluate(
    model: ModelName,
    study: StudyName,
    out: Out,
    data: DataOption = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Validate a model on another study's data."""
    from oncoflow.api import studies
    from oncoflow.cli import results

    result = studies.evaluate(model, study, data=data, out=out, overrides=overrides or (), store=store)
    results.print_headlines(result.folder)
    print(f"Report: {result.report}")


def compile(
    study: StudyName,
    out: Out,
    data: DataOption = None,
    monitor: MonitorFlag = False,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Write a study's pipeline as KFP YAML."""
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.backends.kubeflow.settings import with_container_images
    from oncoflow.pipelines.definition import build_monitor, build_pipeline, write_yaml

    settings = _load(study, data, overrides)
    pipeline = (build_monitor if monitor else build_pipeline)(with_container_images(settings), store)
    name = f"{pipeline.name.removeprefix('oncoflow-')}.yaml"
    with OutputFolder(out, "compile", [name], settings.data.locations).writing() as staged:
        write_yaml(pipeline, staged / name)
    print(f"Pipeline: {out / name}")


def _load(study: str, data: list[str] | None, overrides: list[str] | None) -> "Study":
    from oncoflow.study.load import load_study

    return load_study(study, data=data, overrides=overrides or ())
