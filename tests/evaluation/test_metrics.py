import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from oncoflow.evaluation.floors import shortfalls
from oncoflow.evaluation.metrics import Outcomes, summarise
from oncoflow.study.schema import Gate

CLASSES = ["benign", "malignant", "normal"]


def outcomes(seed, count=60, copies=1):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    chances = rng.integers(1, 6, (count, 3)) + 2.0 * np.eye(3)[labels]  # Few values, so that scores tie.
    arrays = (
        labels,
        chances / chances.sum(1, keepdims=True),
        rng.choice(["ok", "uncertain", "refused"], count),
        np.arange(count),
    )
    return Outcomes(CLASSES, ["malignant"], *(np.repeat(array, copies, axis=0) for array in arrays))


@given(st.integers(0, 999))
def test_figures_agree_with_scikit_learn(seed):
    found = outcomes(seed)
    weights = np.random.default_rng(seed).integers(1, 4, 60)
    truth, called, chances, options = found.labels, found.predicted, found.probabilities, {"sample_weight": weights}
    expected = {
        "accuracy": metrics.accuracy_score(truth, called, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, called, **options),
        "sensitivity": metrics.recall_score(truth == 1, called == 1, **options),
        "specificity": metrics.recall_score(truth != 1, called != 1, **options),
        "auc": metrics.roc_auc_score(truth == 1, chances[:, 1], **options),
        "log_loss": metrics.log_loss(truth, chances, **options),
        "brier": metrics.brier_score_loss(truth, chances, **options),
        "precision/normal": metrics.precision_score(truth == 2, called == 2, **options),
        "f1/benign": metrics.f1_score(truth == 0, called == 0, **options),
        "specificity/benign": metrics.recall_score(truth != 0, called != 0, **options),
        "auc/normal": metrics.roc_auc_score(truth == 2, chances[:, 2], **options),
    }
    assert {name: found.figures(weights)[name] for name in expected} == pytest.approx(expected)


def test_calibration_error_and_misses_on_a_worked_example():
    chances = np.array([[0.95, 0.05, 0], [0.95, 0.05, 0], [0.35, 0.65, 0], [0.65, 0.35, 0]])
    statuses = np.array(["ok", "ok", "ok", "uncertain"])
    figures = Outcomes(CLASSES, ["malignant"], np.array([0, 1, 1, 1]), chances, statuses, np.arange(4)).figures()
    assert figures["calibration_error"] == pytest.approx(0.5 * 0.45 + 0.5 * 0.15)
    assert figures["cancers_missed_as_ok"] == pytest.approx(1 / 3)
    assert figures["accuracy"] == 0.5


def test_copies_inside_a_group_do_not_narrow_an_interval():
    single, repeated = (summarise(outcomes(0, copies=copies)) for copies in (1, 8))
    assert repeated["intervals"]["accuracy"] == pytest.approx(single["intervals"]["accuracy"])
    assert single["intervals"]["accuracy"][0] < single["accuracy"] < single["intervals"]["accuracy"][1]


def test_what_cannot_be_measured_is_null_and_misses_its_floor():
    summary = summarise(outcomes(0, count=1))
    assert json.loads(json.dumps(summary, allow_nan=False))["sensitivity"] is None
    assert "could not be measured" in shortfalls(summary, Gate(floors={"sensitivity": 0}))[0]
