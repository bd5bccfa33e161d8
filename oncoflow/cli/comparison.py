"""Comparisons: each runs the pipeline once for every variant of a study, and sets the results side by side."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from oncoflow.cli.options import DEFAULT_STORE, Changes, Out, Source, StoreAddress, StudyName, one_source

if TYPE_CHECKING:
    from oncoflow.outputs import Output
    from oncoflow.study.schema import Study


def compare(
    study: StudyName,
    out: Out,
    data: Source = None,
    with_test: Annotated[bool, Option("--with-test-groups", help="Use the groups that `run` tests on, too.")] = False,
    changes: Changes = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Cross-validate a study's candidates and ablations under repeated seeds, and test their differences."""
    from oncoflow.cli.execution import evaluated
    from oncoflow.cli.results import interval_line
    from oncoflow.outputs import Output
    from oncoflow.reports.comparison import write_comparison
    from oncoflow.reports.tables import REPORT
    from oncoflow.study.arms import arms_of
    from oncoflow.study.load import load_study

    settings = load_study(study, data=one_source(data), changes=changes or ())
    arms = arms_of(settings)
    output = Output(out, "compare", [REPORT, "comparison.json", "predictions"], settings.data.locations)
    evaluations: dict[str, list[Path]] = {arm.name: [] for arm in arms}
    for number, arm in enumerate(arms, 1):
        for variant in arm.studies:
            print(f"Arm {number} of {len(arms)}: {arm.name}, seed {variant.seed}", file=sys.stderr)
            evaluations[arm.name].append(evaluated(variant, store, "crossval" if with_test else "compare"))
    with output.writing() as staged:
        found = write_comparison(staged, settings, arms, evaluations, with_test)
    print(f"{found['metric'].replace('_', ' ').capitalize()} on {found['images']:,} images (95% intervals):")
    for name, figure in found["arms"].items():
        print(interval_line(name, figure["value"], figure["interval"]))
    print(f"Report: {out / REPORT}")


def leakage_gap(study: "Study", store: str, out: "Output", folds: str, grouped: Path, host: str | None) -> None:
    """Cross-validate a study under a random split, and write the page that sets it beside the `grouped` evaluation."""
    from oncoflow.cli.execution import evaluated
    from oncoflow.cli.results import interval_line
    from oncoflow.reports.comparison import LEAKAGE_REPORT, write_leakage

    unexplained = study.model_copy(update={"explanations": study.explanations.model_copy(update={"methods": []})})
    leaky = evaluated(unexplained, store, "leaky", folds, host)
    with out.writing() as staged:
        accuracy = write_leakage(staged, study, grouped, leaky)["random_leaky"]["accuracy"]
    print("Under a random split, which leaks and is no measure of performance:")
    print(interval_line("leaky accuracy", accuracy["value"], accuracy["interval"]))
    print(f"Side by side: {out.folder / LEAKAGE_REPORT}")
