"""Grouped, stratified and persistent splits."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from oncoflow.artifacts.plan import FINAL, OuterFold, Plan
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.dedup.groups import SPLITS, DuplicateLink, by_group, form_groups
from oncoflow.data.splits.ledger import SplitLedger, TrainedCohorts
from oncoflow.data.splits.stratify import stratify
from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.study.schema import Study

MIN_GROUPS = 3


def plan_run(
    table: Table,
    copies: Sequence[DuplicateLink],
    fingerprints: np.ndarray,
    study: Study,
    store: Store,
    trained: TrainedCohorts,
    *,
    provisional: bool = False,
) -> Plan:
    """Split for a run. Groups keep the sides that the store's ledger gave them, and new ones are added to it."""
    while True:
        ledger = SplitLedger(store, study, trained)
        plan = split_once(table.model_copy(deep=True), copies, study, ledger.sides(table, copies, fingerprints))
        if ledger.record(plan.table, provisional=provisional):
            return plan


def split_once(table: Table, copies: Sequence[DuplicateLink], study: Study, earlier: Mapping[str, str]) -> Plan:
    """Split a table, in place, given the sides of the pictures and patients that earlier runs saw."""
    kept = form_groups(table.rows, copies, earlier)
    if _has_few_patients(table.rows, study):
        outer_folds = _leave_patients_out(table.rows, study)
        everyone = OuterFold(name=FINAL, inner_folds=_inner_folds(table.rows, _usable(table.rows), study), held_out=[])
        return Plan(table=table, scheme="patients", outer_folds=[*outer_folds, everyone])
    _check_classes(table.rows, study, MIN_GROUPS)
    split = study.split
    shares = (1 - split.validation - split.test, split.validation, split.test)
    parts = stratify(table.rows, shares, split.seed, {name: SPLITS.index(side) for name, side in kept.items()})
    sides: dict[str, list[int]] = {side: [] for side in SPLITS}
    for index in _usable(table.rows):
        table.rows[index].split = SPLITS[parts[table.rows[index].group]]
        sides[table.rows[index].split].append(index)
    if empty := [side for side, rows in sides.items() if not rows]:
        raise OncoflowError(
            f"No image is left for the {empty[0]} side, since groups keep the sides that earlier runs gave them. "
            "Add data, or start a new split with --set split.seed=1."
        )
    folds = [sides["validation"], *_folds(table.rows, sides["train"], split.folds - 1, split.seed)]
    return Plan(
        table=table, scheme="holdout", outer_folds=[OuterFold(name=FINAL, inner_folds=folds, held_out=sides["test"])]
    )


def plan_crossval(table: Table, copies: Sequence[DuplicateLink], study: Study, given: Mapping[str, str] | None) -> Plan:
    """One round for each fold: the folds in `given`, by path, or else grouped ones of our own."""
    rows = table.rows
    _keep_listed(rows, given)
    form_groups(rows, copies, {})
    if given is None and _has_few_patients(rows, study):
        return Plan(table=table, scheme="patients", outer_folds=_leave_patients_out(rows, study))
    _check_classes(rows, study, MIN_GROUPS)
    if given is None:
        _draw_folds(rows, study.split.folds, study)
    else:
        for index in _usable(rows):
            rows[index].split = f"fold-{given[rows[index].path]}"
    for group in by_group(rows).values():
        if len({row.split for row in group}) > 1:
            for row in group:
                row.remark("The given folds divide its group, so no model that scores the group trains on it.")
    return Plan(table=table, scheme="folds", outer_folds=_outer_folds(rows, study))


def plan_comparison(
    table: Table,
    copies: Sequence[DuplicateLink],
    fingerprints: np.ndarray,
    study: Study,
    store: Store,
    trained: TrainedCohorts,
) -> Plan:
    """Folds without a run's test groups, so that acting on a comparison selects nothing on them."""
    table = plan_run(table, copies, fingerprints, study, store, trained).table
    for row in table.rows:
        if row.split == "test":
            row.exclude("It is kept for the test of `oncoflow run`.")
    return plan_crossval(table, copies, study, None)


def plan_leaky(table: Table, study: Study, given: Mapping[str, str] | None) -> Plan:
    """Folds of single images, drawn at random, which copies and patients cross. No model of it can be registered."""
    rows = table.rows
    _keep_listed(rows, given)
    for index in _usable(rows):
        rows[index].group = f"image-{index}"
    _check_classes(rows, study, MIN_GROUPS)
    _draw_folds(rows, len(set(given.values())) if given else study.split.folds, study)
    return Plan(table=table, scheme="leaky", outer_folds=_outer_folds(rows, study))


def _keep_listed(rows: Sequence[Row], given: Mapping[str, str] | None) -> None:
    for row in rows:
        if given is not None and row.usable and row.path not in given:
            row.exclude("It is not in the sheet of folds.")


def _draw_folds(rows: Sequence[Row], count: int, study: Study) -> None:
    for number, fold in enumerate(_folds(rows, _usable(rows), max(count, MIN_GROUPS), study.split.seed)):
        for index in fold:
            rows[index].split = f"fold-{number}"


def _usable(rows: Sequence[Row]) -> list[int]:
    return [index for index, row in enumerate(rows) if row.usable]


def _has_few_patients(rows: Sequence[Row], study: Study) -> bool:
    groups = by_group(rows).values()
    return len(groups) < study.split.min_patients and all(any(row.patients for row in group) for group in groups)


def _leave_patients_out(rows: Sequence[Row], study: Study) -> list[OuterFold]:
    _check_classes(rows, study, 1)
    groups = by_group(rows)
    if len(groups) < MIN_GROUPS:
        raise OncoflowError(
            f"The images come from {len(groups)} patient(s); training, validation and test need {MIN_GROUPS}. "
            "Add patients or, if the patient ids are placeholders, remove them."
        )
    for number, group in enumerate(groups.values()):
        for row in group:
            row.split = f"fold-{number}"
    return _outer_folds(rows, study)


def _outer_folds(rows: Sequence[Row], study: Study) -> list[OuterFold]:
    usable = _usable(rows)
    outer_folds = []
    for name in sorted({rows[index].split for index in usable}):
        held_out = [index for index in usable if rows[index].split == name]
        groups = {rows[index].group for index in held_out}
        rest = [index for index in usable if rows[index].group not in groups]
        outer_folds.append(OuterFold(name=name, inner_folds=_inner_folds(rows, rest, study), held_out=held_out))
    return outer_folds


def _inner_folds(rows: Sequence[Row], chosen: list[int], study: Study) -> list[list[int]]:
    if len({rows[index].group for index in chosen}) < 2:
        raise OncoflowError("A fold leaves fewer than two groups to train on. Use more folds or more data.")
    return _folds(rows, chosen, study.split.folds, study.split.seed)


def _folds(rows: Sequence[Row], chosen: list[int], count: int, seed: int) -> list[list[int]]:
    count = min(count, len({rows[index].group for index in chosen}))
    parts = stratify([rows[index] for index in chosen], [1 / count] * count, seed)
    return [[index for index in chosen if parts[rows[index].group] == part] for part in range(count)]


def _check_classes(rows: Sequence[Row], study: Study, needed: int) -> None:
    groups = Counter(label for group in by_group(rows).values() for label in {row.label for row in group})
    for label in study.classes:
        if not groups[label]:
            reasons = Counter(row.note for row in rows if row.label == label).most_common(1)
            raise OncoflowError(
                f"The class {label!r} has no readable image. Add images to it, or remove it from the study's classes."
                + "".join(f" {count:,} were left out with this note: {note}" for note, count in reasons)
            )
        if groups[label] < needed:
            raise OncoflowError(
                f"The class {label!r} has images of only {groups[label]} patient(s) or distinct scene(s); a split "
                f"needs {needed}. Add images to it, or remove it from the study's classes."
            )
