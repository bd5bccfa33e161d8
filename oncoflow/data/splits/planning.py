"""Plans the splits and folds of a run.

A group is the images that share a patient or are near-duplicates. It stays in one split, and the store's ledger
records that split so that later runs keep it. `links` are the pairs of near-duplicates, and `fingerprints` the image
features by which they are found. `trained_cohorts` looks up the training images of earlier models.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from oncoflow.artifacts.plan import FINAL, OuterFold, Plan
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.dedup.cache import StoredFingerprints
from oncoflow.data.dedup.groups import SPLITS, DuplicateLink, by_group, form_groups
from oncoflow.data.splits.folds import MAX_FOLDS
from oncoflow.data.splits.ledger import SplitLedger, TrainedCohorts
from oncoflow.data.splits.stratify import stratify
from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.study.schema import Study

MIN_GROUPS = 3


def plan_run(
    table: Table,
    links: Sequence[DuplicateLink],
    fingerprints: StoredFingerprints,
    study: Study,
    store: Store,
    trained_cohorts: TrainedCohorts,
    *,
    provisional: bool = False,
) -> Plan:
    """Plan the split of a run. Groups keep their splits from the store's ledger, and new groups are added to it."""
    while True:
        ledger = SplitLedger(store, study, trained_cohorts)
        # Splitting sets only the rows' text fields, so their lists need no copies.
        fresh = table.model_copy(update={"rows": [row.model_copy() for row in table.rows]})
        plan = split_once(fresh, links, study, ledger.assigned_splits(table, links, fingerprints))
        if ledger.record(plan.table, provisional=provisional):
            return plan


def split_once(table: Table, links: Sequence[DuplicateLink], study: Study, earlier_splits: Mapping[str, str]) -> Plan:
    """Split a table, in place, given the splits of the images and patients that earlier runs saw."""
    group_splits = form_groups(table.rows, links, earlier_splits)
    if _has_few_patients(table.rows, study):
        outer_folds = _leave_patients_out(table.rows, study)
        final_fold = OuterFold(
            name=FINAL, inner_folds=_inner_folds(table.rows, _usable(table.rows), study), held_out=[]
        )
        return Plan(table=table, scheme="patients", outer_folds=[*outer_folds, final_fold])
    _check_classes(table.rows, study, MIN_GROUPS)
    settings = study.split
    shares = (1 - settings.validation - settings.test, settings.validation, settings.test)
    parts = stratify(
        table.rows, shares, settings.seed, {name: SPLITS.index(split) for name, split in group_splits.items()}
    )
    split_rows: dict[str, list[int]] = {split: [] for split in SPLITS}
    for index in _usable(table.rows):
        table.rows[index].split = SPLITS[parts[table.rows[index].group]]
        split_rows[table.rows[index].split].append(index)
    if empty := [split for split, rows in split_rows.items() if not rows]:
        raise OncoflowError(
            f"No image is left for the {empty[0]} split, since groups keep the splits that earlier runs gave them. "
            "Add data, or start a new split with --set split.seed=1."
        )
    folds = [split_rows["validation"], *_folds(table.rows, split_rows["train"], settings.folds - 1, settings.seed)]
    return Plan(
        table=table,
        scheme="holdout",
        outer_folds=[OuterFold(name=FINAL, inner_folds=folds, held_out=split_rows["test"])],
    )


def plan_crossval(
    table: Table, links: Sequence[DuplicateLink], study: Study, given_folds: Mapping[str, str] | None
) -> Plan:
    """Plan cross-validation. The outer folds are `given_folds`, which maps paths to folds, or else drawn by group."""
    rows = table.rows
    _exclude_unlisted(rows, given_folds)
    form_groups(rows, links, {})
    if given_folds is None and _has_few_patients(rows, study):
        return Plan(table=table, scheme="patients", outer_folds=_leave_patients_out(rows, study))
    _check_classes(rows, study, MIN_GROUPS)
    if given_folds is None:
        _draw_folds(rows, study.split.folds, study)
    else:
        for index in _usable(rows):
            rows[index].split = f"fold-{given_folds[rows[index].path]}"
    for group in by_group(rows).values():
        if len({row.split for row in group}) > 1:
            for row in group:
                row.add_note("The given folds divide its group, so no model that scores the group trains on it.")
    return Plan(table=table, scheme="folds", outer_folds=_outer_folds(rows, study))


def plan_sites(table: Table, links: Sequence[DuplicateLink], study: Study) -> Plan:
    """Plan leave-one-site-out cross-validation. A group that spans sites is not trained on while one is left out."""
    rows = table.rows
    sites = sorted({row.site_name for row in rows if row.usable} - {""})
    if not 2 <= len(sites) <= MAX_FOLDS:
        raise OncoflowError(
            f"--by site needs from 2 to {MAX_FOLDS} sites, and the data has {len(sites)}. Give each as "
            "--data NAME=SRC, or add a `site` column to the label sheet."
        )
    for row in rows:
        if row.usable and not row.site_name:
            row.exclude("Its site is not given, so it could be from the site that is left out.")
    form_groups(rows, links, {})
    _check_classes(rows, study, MIN_GROUPS)
    numbers = {site: number for number, site in enumerate(sites, 1)}
    for index in _usable(rows):  # Fold names reach logs, so a site that comes from a sheet gets a number.
        row = rows[index]
        row.split = f"site-{row.source if row.site_name in study.data.sources else numbers[row.site_name]}"
    outer_folds = _outer_folds(rows, study)
    for fold in outer_folds:
        if len({rows[index].label in study.cancer for index in fold.development}) < 2:
            raise OncoflowError(
                f"Without {fold.name}, the other sites have only cancers or no cancer, so nothing can be learnt from "
                "them. Add a site, or cross-validate without --by site."
            )
    return Plan(table=table, scheme="sites", outer_folds=outer_folds)


def plan_comparison(
    table: Table,
    links: Sequence[DuplicateLink],
    fingerprints: StoredFingerprints,
    study: Study,
    store: Store,
    trained_cohorts: TrainedCohorts,
) -> Plan:
    """Plan cross-validation without a run's test groups, so that choosing a model by comparison does not use them."""
    table = plan_run(table, links, fingerprints, study, store, trained_cohorts).table
    for row in table.rows:
        if row.split == "test":
            row.exclude("It is kept for the test of `oncoflow run`.")
    return plan_crossval(table, links, study, None)


def plan_leaky(table: Table, study: Study, given_folds: Mapping[str, str] | None) -> Plan:
    """Plan random folds of single images, so that near-duplicates and patients leak across folds.

    A model trained on this plan cannot be registered.
    """
    rows = table.rows
    _exclude_unlisted(rows, given_folds)
    for index in _usable(rows):
        rows[index].group = f"image-{index}"
    _check_classes(rows, study, MIN_GROUPS)
    _draw_folds(rows, len(set(given_folds.values())) if given_folds else study.split.folds, study)
    return Plan(table=table, scheme="leaky", outer_folds=_outer_folds(rows, study))


def _exclude_unlisted(rows: Sequence[Row], given_folds: Mapping[str, str] | None) -> None:
    for row in rows:
        if given_folds is not None and row.usable and row.path not in given_folds:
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


def _inner_folds(rows: Sequence[Row], indices: list[int], study: Study) -> list[list[int]]:
    if len({rows[index].group for index in indices}) < 2:
        raise OncoflowError("A fold leaves fewer than two groups to train on. Use more folds or more data.")
    return _folds(rows, indices, study.split.folds, study.split.seed)


def _folds(rows: Sequence[Row], indices: list[int], count: int, seed: int) -> list[list[int]]:
    count = min(count, len({rows[index].group for index in indices}))
    parts = stratify([rows[index] for index in indices], [1 / count] * count, seed)
    return [[index for index in indices if parts[rows[index].group] == part] for part in range(count)]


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
