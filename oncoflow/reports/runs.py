"""A run's results as its user gets them, and the comparison of two runs.

A study is the configuration of a run, and a run's `decision` says whether its model was promoted.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oncoflow.artifacts.csv_files import table_text
from oncoflow.artifacts.evaluation import Difference
from oncoflow.artifacts.names import CHANGES, EVALUATION_FILES, PREDICTIONS, REPORT
from oncoflow.audit.catalogue import RunSummary, previous_run
from oncoflow.audit.changes import (
    Change,
    DataChanges,
    data_changes,
    is_replaced,
    match_images,
    outdated_labels,
    used_images,
)
from oncoflow.evaluation.metrics import HEADLINE_METRICS
from oncoflow.evaluation.paired import differences
from oncoflow.evaluation.results import read_predictions
from oncoflow.registry import Registry
from oncoflow.reports.decision import report_with_decision
from oncoflow.reports.pages import render
from oncoflow.store import Store

# `ok` is the share of confident predictions, and `cancers_missed_as_ok` that of cancers confidently missed.
COMPARED_METRICS = (*HEADLINE_METRICS, "calibration_error", "ok", "cancers_missed_as_ok")


@dataclass(frozen=True)
class RunChanges:
    """The changes to a run's data since the study's last run, and sentences on the versions that learnt old labels."""

    data: DataChanges | None
    outdated: list[str]

    @property
    def sentences(self) -> list[str]:
        """All that there is to say, without file names."""
        return [*([self.data.summary] if self.data else []), *self.outdated]


def run_changes(store: Store, summaries: list[RunSummary], run: RunSummary) -> RunChanges:
    """What has changed for a run of the whole pipeline."""
    registry, earlier = Registry(store, run.study), previous_run(summaries, run)
    champion, replaced = registry.champion(), run.decision and run.decision.replaces
    outdated = []
    for version in (version for version in registry.versions() if version == champion or version.number == replaced):
        if version.time < run.time and (count := outdated_labels(store, version, run.evaluation)):
            standing = "is in use" if version == champion else "was in use before this run"
            outdated.append(f"{version.reference}, which {standing}, learnt the old label of {count:,} image(s).")
    since = f"the last run, on {earlier.time:%Y-%m-%d %H:%M} UTC" if earlier else ""
    return RunChanges(data_changes(store, earlier.evaluation, run.evaluation, since) if earlier else None, outdated)


def run_files(store: Store, run: RunSummary, changes: RunChanges | None) -> dict[str, Path | str]:
    """A run's report and tables, as files or as text, by their names in an output folder."""
    folder = store.folder(run.evaluation)
    files: dict[str, Path | str] = {name: folder / name for name in EVALUATION_FILES if (folder / name).exists()}
    if version := run.registered:
        data, outdated = (changes.data, changes.outdated) if changes else (None, [])
        files[REPORT] = report_with_decision(store, version, run.evaluation, data, outdated)
        files |= {CHANGES: changes_csv(data)} if data else {}
    return files


def changes_csv(changes: DataChanges) -> str:
    """A table with a line for each change."""
    return table_text(list(Change._fields), map(list, changes.changes))


@dataclass
class RunComparison:
    """How two runs differ. `settings` is None if either has none on record.

    `paired` compares the second with the first on the `shared_images` that both scored against the same label.
    """

    first: RunSummary
    second: RunSummary
    settings: dict[str, tuple[Any, Any]] | None
    data: DataChanges
    shared_images: int = 0
    paired: dict[str, Difference] = field(default_factory=dict)

    def page(self) -> str:
        """The comparison as a page."""
        return render("runs.html", c=self, names=COMPARED_METRICS, table=None, show_private=True)


def compare_runs(store: Store, first: RunSummary, second: RunSummary) -> RunComparison:
    """Compare two runs that have evaluations, from their records alone."""
    old, new = (dict(_flattened(run.settings)) for run in (first, second))
    settings = {key: (old.get(key), new.get(key)) for key in sorted(old | new) if old.get(key) != new.get(key)}
    data = data_changes(store, first.evaluation, second.evaluation, "the first")
    comparison = RunComparison(first, second, settings if old and new else None, data)
    folders = [store.folder(run.evaluation) for run in (first, second)]
    if all((folder / PREDICTIONS).exists() for folder in folders):
        (before, old_cells), (after, new_cells) = map(read_predictions, folders)
        old_rows, new_rows = ({path: n for n, path in enumerate(cells[:, 0])} for cells in (old_cells, new_cells))
        pairs = [
            (old_rows[one.path], new_rows[other.path])
            for one, other in match_images(used_images(store, first.evaluation), used_images(store, second.evaluation))
            if one and other and one.path in old_rows and other.path in new_rows
            if one.label == other.label and not is_replaced(one, other)
        ]
        comparison.shared_images = len(pairs)
        if pairs and (set(before.classes), set(before.cancer)) == (set(after.classes), set(after.cancer)):
            old_indices, new_indices = np.array(pairs).T
            before, after = before.subset(old_indices).in_order(after.classes), after.subset(new_indices)
            comparison.paired = differences(after, before) if after.cancer_classes[after.labels].any() else {}
    return comparison


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, str) and value.startswith("private://"):
            yield prefix + key, f"private location {value[-6:]}"
        else:
            yield prefix + key, value
