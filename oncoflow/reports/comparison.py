"""The pages that set evaluations side by side: variants of a study, and a grouped split beside a random one.

A study is the configuration of a run. A grouped split keeps each patient's images and near-duplicates together.
"""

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
    folder: Path, study: Study, variants: Sequence[Variant], evaluations: Mapping[str, Sequence[Path]], with_test: bool
) -> dict[str, Any]:
    """Write the page, its metrics, and the predictions of each variant under each seed. Returns the metrics."""
    loaded = {name: [read_predictions(path) for path in by_seed] for name, by_seed in evaluations.items()}
    rows = loaded[variants[0].name][0][1]
    if any(not np.array_equal(run_rows, rows) for by_seed in loaded.values() for _, run_rows in by_seed):
        raise OncoflowError("The data changed while the comparison ran. Run it again once the data is at rest.")
    runs = {name: [predictions for predictions, _ in by_seed] for name, by_seed in loaded.items()}
    results = compare(variants, runs, rows[:, -1], study.compare.metric)
    # The scheme `patients` leaves out each patient in turn, and so keeps no separate test split.
    results["includes_test_groups"] = (
        with_test or read_evaluation(evaluations[variants[0].name][0]).scheme == "patients"
    )
    (folder / "predictions").mkdir()
    for variant in variants:
        for seeded_study, evaluation in zip(variant.studies, evaluations[variant.name], strict=True):
            shutil.copyfile(
                evaluation / PREDICTIONS, folder / "predictions" / f"{variant.name}-seed-{seeded_study.seed}.csv"
            )
    _write(
        folder / "comparison.json", folder / REPORT, "comparison.html", results, study, chart=charts.variants(results)
    )
    return results


def write_leakage(folder: Path, study: Study, grouped: Path, leaky: Path) -> dict[str, Any]:
    """Write the page and the metrics of one study under a grouped and a random split. Returns the metrics."""
    results = {
        name: {"images": metrics.images, "groups": metrics.groups, "scheme": metrics.scheme}
        | {metric: {"value": metrics[metric], "interval": metrics.intervals[metric]} for metric in HEADLINE_METRICS}
        for name, metrics in (("grouped", read_evaluation(grouped)), ("random_leaky", read_evaluation(leaky)))
    }
    _write(
        folder / "leakage.json", folder / LEAKAGE_REPORT, "leakage.html", results, study, metric_names=HEADLINE_METRICS
    )
    return results


def _write(
    json_path: Path, page_path: Path, template: str, results: dict[str, Any], study: Study, **values: Any
) -> None:
    json_path.write_text(json.dumps(results, indent=2, allow_nan=False), encoding="utf-8")
    page_path.write_text(
        render(template, results=results, study=study, table=None, show_private=True, **values), encoding="utf-8"
    )
