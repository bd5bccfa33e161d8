"""The pages that set evaluations side by side: a comparison of arms, and the leakage gap."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.names import PREDICTIONS, REPORT
from oncoflow.errors import OncoflowError
from oncoflow.evaluation.comparison import compare
from oncoflow.evaluation.metrics import HEADLINE_METRICS
from oncoflow.evaluation.results import read_predictions
from oncoflow.reports import charts
from oncoflow.reports.pages import render
from oncoflow.study.schema import Study
from oncoflow.study.variants import Variant

LEAKAGE_REPORT = "leakage.html"


def write_comparison(
    folder: Path, study: Study, arms: Sequence[Variant], evaluations: Mapping[str, Sequence[Path]], with_test: bool
) -> dict[str, Any]:
    """Write the page, its figures, and the predictions of each arm under each seed. Returns the figures."""
    read = {name: [read_predictions(found) for found in each] for name, each in evaluations.items()}
    rows = read[arms[0].name][0][1]
    if any(not np.array_equal(own, rows) for each in read.values() for _, own in each):
        raise OncoflowError("The data changed while the comparison ran. Run it again once the data is at rest.")
    runs = {name: [outcomes for outcomes, _ in each] for name, each in read.items()}
    found = compare(arms, runs, rows[:, -1], study.compare.metric)
    found["includes_test_groups"] = with_test or read_evaluation(evaluations[arms[0].name][0]).scheme == "patients"
    (folder / "predictions").mkdir()
    for arm in arms:
        for variant, evaluation in zip(arm.studies, evaluations[arm.name], strict=True):
            shutil.copyfile(evaluation / PREDICTIONS, folder / "predictions" / f"{arm.name}-seed-{variant.seed}.csv")
    _write(folder / "comparison.json", folder / REPORT, "comparison.html", found, study, chart=charts.arms(found))
    return found


def write_leakage(folder: Path, study: Study, grouped: Path, leaky: Path) -> dict[str, Any]:
    """Write the page and the figures of one recipe under both kinds of split. Returns the figures."""
    found = {
        name: {"images": metrics.images, "groups": metrics.groups, "scheme": metrics.scheme}
        | {figure: {"value": metrics[figure], "interval": metrics.intervals[figure]} for figure in HEADLINE_METRICS}
        for name, metrics in (("grouped", read_evaluation(grouped)), ("random_leaky", read_evaluation(leaky)))
    }
    _write(folder / "leakage.json", folder / LEAKAGE_REPORT, "leakage.html", found, study, figures=HEADLINE_METRICS)
    return found


def _write(numbers: Path, page: Path, template: str, found: dict[str, Any], study: Study, **more: Any) -> None:
    numbers.write_text(json.dumps(found, indent=2, allow_nan=False), encoding="utf-8")
    page.write_text(render(template, found=found, study=study, table=None, reveal=True, **more), encoding="utf-8")
