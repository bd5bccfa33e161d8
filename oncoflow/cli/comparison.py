"""Comparisons: each runs the pipeline once for every variant of a study, and sets the results side by side."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.artifacts.mode import Mode
from oncoflow.cli.options import DataOption, Out, Overrides, StoreAddress, StudyName, one_source


def compare(
    study: StudyName,
    out: Out,
    data: DataOption = None,
    with_test: Annotated[bool, Option("--with-test-groups", help="Use the groups that `run` tests on, too.")] = False,
    changes: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Cross-validate a study's candidates and ablations under repeated seeds, and test their differences."""
    from oncoflow.api.execution import evaluated
    from oncoflow.artifacts.names import REPORT
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.cli.results import interval_line
    from oncoflow.reports.comparison import write_comparison
    from oncoflow.study.load import load_study
    from oncoflow.study.variants import variants_of

    settings = load_study(study, data=one_source(data), overrides=changes or ())
    arms = variants_of(settings)
    output = OutputFolder(out, "compare", [REPORT, "comparison.json", "predictions"], settings.data.locations)
    evaluations: dict[str, list[Path]] = {arm.name: [] for arm in arms}
    for number, arm in enumerate(arms, 1):
        for variant in arm.studies:
            print(f"Arm {number} of {len(arms)}: {arm.name}, seed {variant.seed}", file=sys.stderr)
            evaluations[arm.name].append(evaluated(variant, store, Mode.CROSSVAL if with_test else Mode.COMPARE))
    with output.writing() as staged:
        found = write_comparison(staged, settings, arms, evaluations, with_test)
    print(f"{found['metric'].replace('_', ' ').capitalize()} on {found['images']:,} images (95% intervals):")
    for name, figure in found["arms"].items():
        print(interval_line(name, figure["value"], figure["interval"]))
    print(f"Report: {out / REPORT}")
