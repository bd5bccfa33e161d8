"""The `compare` command, which runs the pipeline for each variant of a study and compares the results.

A study is the configuration of a run. A group is one patient's images and their near-duplicates.
"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.artifacts.mode import Mode
from oncoflow.cli.options import DataOption, Out, Overrides, StoreAddress, StudyName


def compare(
    study: StudyName,
    out: Out,
    data: DataOption = None,
    with_test: Annotated[bool, Option("--with-test-groups", help="Use the groups that `run` tests on, too.")] = False,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Cross-validate a study's candidates and ablations under repeated seeds, and test their differences."""
    from oncoflow.api.execution import run_evaluation
    from oncoflow.artifacts.names import REPORT
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.cli.results import interval_line
    from oncoflow.pipelines.workers import steps_in_workers
    from oncoflow.reports.comparison import write_comparison
    from oncoflow.study.load import load_study
    from oncoflow.study.variants import variants_of

    settings = load_study(study, data=data, overrides=overrides or ())
    variants = variants_of(settings)
    output = OutputFolder(out, "compare", [REPORT, "comparison.json", "predictions"], settings.data.locations)
    evaluations: dict[str, list[Path]] = {variant.name: [] for variant in variants}
    mode = Mode.CROSSVAL if with_test else Mode.COMPARE
    with steps_in_workers():
        for number, variant in enumerate(variants, 1):
            for seeded_study in variant.studies:
                print(f"Variant {number} of {len(variants)}: {variant.name}, seed {seeded_study.seed}", file=sys.stderr)
                evaluations[variant.name].append(run_evaluation(seeded_study, store, mode))
    with output.writing() as staged:
        comparison = write_comparison(staged, settings, variants, evaluations, with_test)
    print(f"{comparison['metric'].replace('_', ' ').capitalize()} on {comparison['images']:,} images (95% intervals):")
    for name, metric in comparison["arms"].items():  # `arms` holds the variants.
        print(interval_line(name, metric["value"], metric["interval"]))
    print(f"Report: {out / REPORT}")
