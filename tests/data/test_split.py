from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from oncoflow.artifacts.table import Row, Table
from oncoflow.data.dataset.oversample import oversample
from oncoflow.data.dedup.fingerprint import FINGERPRINT
from oncoflow.data.splits.planning import plan_crossval, plan_run, split_once
from oncoflow.errors import OncoflowError
from oncoflow.study.inputs import Oversample
from oncoflow.study.load import load_study

STUDY = load_study("busi")


def row(number, patient=None, label=None):
    patients = [] if patient is None else [f"patient-{patient}"]
    return Row(
        path=f"{number}.png", pixel_digest=f"{number:012d}", label=label or STUDY.classes[number % 3], patients=patients
    )


def table(count, *more):
    return Table(rows=[*map(row, range(count)), *more])


def link(first, second):
    return row(first).pixel_digest, row(second).pixel_digest


def run_plan(table, duplicate_pairs, store, **options):
    for image_row in table.rows:
        image_row.stored = image_row.pixel_digest
    return plan_run(
        table, duplicate_pairs, np.zeros(len(table.rows), FINGERPRINT), STUDY, store, lambda ledger: [], **options
    )


def splits_of(plan):
    return {int(row.pixel_digest): row.split for row in plan.table.rows}


@st.composite
def linked_tables(draw):
    count = draw(st.integers(40, 80))
    rows = [row(number, draw(st.none() | st.integers(0, 60))) for number in range(count)]
    pairs = draw(st.lists(st.tuples(*[st.integers(0, count - 1)] * 2), max_size=12))
    return Table(rows=rows), [link(*pair) for pair in pairs]


def assert_no_leak(plan, duplicate_pairs):
    rows = plan.table.rows
    for outer_fold in plan.outer_folds:
        parts = defaultdict(set)
        for part, members in enumerate([outer_fold.held_out, *outer_fold.inner_folds]):
            for index in members:
                for identifier in (rows[index].pixel_digest, rows[index].group, *rows[index].patients):
                    parts[identifier].add(part)
        assert all(len(part_ids) == 1 for part_ids in parts.values())
        assert all(parts[a] == parts[b] for a, b in duplicate_pairs if parts[a] and parts[b])


def planned(function, *arguments):
    try:
        return function(*arguments)
    except OncoflowError:
        assume(False)


@given(linked_tables())
def test_no_patient_or_near_duplicate_crosses_a_split(tangle):
    plan = planned(split_once, *tangle, STUDY, {})
    assert_no_leak(plan, tangle[1])
    assert all(row.usable for row in plan.table.rows)


@given(linked_tables(), st.booleans())
def test_crossval_scores_every_row_once_without_leaks_even_on_leaky_folds(tangle, own_folds):
    given_folds = {row.path: str(index % 4) for index, row in enumerate(tangle[0].rows)} if own_folds else None
    plan = planned(plan_crossval, *tangle, STUDY, given_folds)
    assert_no_leak(plan, tangle[1])
    assert sorted(index for outer_fold in plan.outer_folds for index in outer_fold.held_out) == list(
        range(len(plan.table.rows))
    )


@given(linked_tables())
def test_old_images_keep_their_splits_as_data_grows(tangle):
    everything, duplicate_pairs = tangle
    old = Table(rows=[row.model_copy() for row in everything.rows[:35]])
    first = planned(split_once, old, duplicate_pairs, STUDY, {})
    assume(first.scheme == "holdout")
    earlier = {identifier: row.split for row in old.rows for identifier in (row.pixel_digest, *row.patients)}
    second = planned(split_once, everything, duplicate_pairs, STUDY, earlier)
    assert_no_leak(second, duplicate_pairs)
    assert splits_of(first).items() <= splits_of(second).items()


def test_each_split_gets_its_share_of_each_class(store):
    counts = Counter((row.split, row.label) for row in run_plan(table(300), [], store).table.rows)
    for label in STUDY.classes:
        assert [counts[split_name, label] for split_name in ("train", "validation", "test")] == [64, 16, 20]


def test_the_split_depends_on_pixels_not_names_or_order():
    renamed = Table(rows=[row(number).model_copy(update={"path": f"x{-number}"}) for number in reversed(range(60))])
    assert splits_of(split_once(renamed, [], STUDY, {})) == splits_of(split_once(table(60), [], STUDY, {}))


def test_new_images_follow_their_group_and_a_bridge_is_excluded(store):
    before = splits_of(run_plan(table(60), [], store))
    train, test = (
        next(number for number in before if before[number] == split_name) for split_name in ("train", "test")
    )
    plan = run_plan(table(90), [link(60, train), link(60, test), link(61, test)], store)
    assert before.items() <= splits_of(plan).items()
    assert (splits_of(plan)[60], splits_of(plan)[61]) == ("excluded", "test")
    assert "would tie the train and test splits" in plan.table.rows[60].note


def test_a_test_image_that_proves_tied_to_training_is_dropped(store):
    before = splits_of(run_plan(table(60), [], store))
    train, test = (
        next(number for number in before if before[number] == split_name) for split_name in ("train", "test")
    )
    after = splits_of(run_plan(table(60), [link(train, test)], store))
    assert (after[train], after[test]) == ("train", "excluded")


def test_a_split_that_nothing_was_trained_on_gives_way_to_late_ids(store):
    before = splits_of(run_plan(table(90), [], store, provisional=True))
    assert splits_of(run_plan(table(120), [], store, provisional=True)).items() >= before.items()
    with_ids = [row(number, patient=number // 9 * 3 + number % 3) for number in range(90)]
    plan = run_plan(Table(rows=with_ids), [], store)
    assert_no_leak(plan, [])
    counts = Counter(splits_of(plan).values())
    assert counts["excluded"] == 0
    assert 15 <= counts["test"] <= 21
    assert splits_of(run_plan(table(90), [], store, provisional=True)) == splits_of(plan)


def test_few_patients_are_left_out_in_turn_and_never_become_test_patients(store):
    few = [row(number, patient=number % 4) for number in range(100, 140)]
    plan = run_plan(table(0, *few), [], store)
    assert plan.scheme == "patients"
    assert [(len(outer_fold.held_out), len(outer_fold.development)) for outer_fold in plan.outer_folds] == [
        (10, 30)
    ] * 4 + [(0, 40)]
    grown = splits_of(run_plan(table(60, *few), [], store))
    assert {grown[number] for number in range(100, 140)} == {"train"}


@pytest.mark.parametrize(("normal", "message"), [(0, "'normal' has no readable image"), (2, "only 2 patient")])
def test_a_class_that_cannot_be_split(normal, message):
    rows = [row(number, label=STUDY.classes[2 if number < normal else number % 2]) for number in range(40)]
    with pytest.raises(OncoflowError, match=message):
        split_once(Table(rows=rows), [], STUDY, {})


@given(st.lists(st.integers(0, 3), min_size=4, max_size=60), st.floats(0.1, 1), st.integers(0, 9))
def test_oversampling_repeats_training_rows_only(labels, ratio, seed):
    labels, train = np.array(labels), np.arange(0, len(labels), 2)
    rows = oversample(train, labels, Oversample(ratio=ratio), np.random.default_rng(seed))
    assert set(rows) == set(train)
    counts = Counter(labels[rows]).values()
    assert min(counts) >= ratio * max(counts)
    assert max(counts) == max(Counter(labels[train]).values())
