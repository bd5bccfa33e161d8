"""No added row comes from outside a fit's own training rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.artifacts.table import Row, Table
from oncoflow.data.dataset.datasets import FeatureDataset
from oncoflow.data.dataset.oversample import class_weights, training_vectors
from oncoflow.data.dataset.shards import TARGETS, Shard, ShardArrays
from oncoflow.data.splits.planning import split_once
from oncoflow.study.inputs import Oversample
from oncoflow.study.load import load_study
from oncoflow.study.recipe import HandMade
from oncoflow.training.families.hand_made import HandMadeFamily
from oncoflow.training.tasks import Task

METHODS = ["none", "random", "augment", "smote", "adasyn", "weights"]
STUDY = load_study("demo")


@given(
    patients=st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4)), min_size=3, max_size=25),
    method=st.sampled_from(METHODS),
    fold=st.integers(0, 2),
    seed=st.integers(0, 99),
)
def test_no_synthetic_or_augmented_row_derives_from_a_validation_or_test_group(patients, method, fold, seed):
    """Each view of each image has an axis of its own, so any row that is made shows all that went into it."""
    owners = [
        (position, label)
        for position, (label, images) in enumerate([(0, 1), (1, 1), (2, 1)] * 4 + patients)
        for _ in range(images)
    ]
    rows = [
        Row(
            path=f"{position}.png",
            label=STUDY.classes[label],
            patients=[f"p{patient}"],
            pixel_digest=f"{position:064x}",
        )
        for position, (patient, label) in enumerate(owners)
    ]
    (outer_fold,) = split_once(Table(rows=rows), [], STUDY, {}).outer_folds
    train = np.array(
        [row for position, fold_rows in enumerate(outer_fold.inner_folds) if position != fold for row in fold_rows]
    )
    fitted = []

    class Traced(HandMadeFamily):
        def extract_features(self):
            return data

    def remember(recipe, sample, seed):
        fitted.append(sample)
        raise StopIteration

    inputs = np.eye(2 * len(rows), dtype=np.float32).reshape(len(rows), 2, 1, 1, -1)
    targets = np.array([(index, label, 0, False) for index, (_, label) in enumerate(owners)], TARGETS)
    data = FeatureDataset([Shard(targets, "", lambda: ShardArrays(inputs, inputs[..., 0]))], 3)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr("oncoflow.training.families.feature_classifier.fit_classifier", remember)
        task = Task(train, np.array(outer_fold.inner_folds[fold]), Oversample(method=method), seed)
        Traced(HandMade(family="hand-made"), data, None).fit(task)
    (sample,) = fitted
    held_out = {rows[position].group for position in (*outer_fold.inner_folds[fold], *outer_fold.held_out)}
    for vector, label in zip(sample.vectors, sample.labels, strict=True):
        sources = np.flatnonzero(np.abs(vector) > 1e-5) // 2
        assert vector.sum() == pytest.approx(1, abs=1e-3)
        assert not {rows[position].group for position in sources} & held_out
        assert set(data.labels[sources]) == {label}


@pytest.mark.parametrize("method", ["random", "augment", "smote", "adasyn"])
def test_the_smaller_classes_are_topped_up(method):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 2, 3], [60, 12, 1])
    views = rng.normal(size=(73, 2 if method == "augment" else 1, 4)).astype(np.float32)
    vectors, new_labels = training_vectors(views, labels, Oversample(method=method), rng)
    assert np.bincount(new_labels).tolist() == pytest.approx([60, 0, 60, 60], abs=6 if method == "adasyn" else 0)
    np.testing.assert_array_equal(vectors[:73], views[:, 0])
    added = {tuple(vector) for vector in vectors[73:][new_labels[73:] == 2]}
    assert (added <= {tuple(vector) for vector in views[:, -1]}) == (method in ("random", "augment"))


def test_class_weights_even_the_classes_out():
    labels = np.repeat([0, 2], [30, 10])
    assert class_weights(labels, 3, Oversample(method="weights")).tolist() == pytest.approx([2 / 3, 0, 2])
    assert class_weights(labels, 3, Oversample()).tolist() == [1, 1, 1]
