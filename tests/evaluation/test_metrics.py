import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from oncoflow.evaluation.intervals import Support, estimate
from oncoflow.evaluation.metrics import LabelledPredictions, summarise
from oncoflow.evaluation.minimums import shortfalls
from oncoflow.monitoring.truth import performance_drop_checks
from oncoflow.study.schema import Gate

CLASSES = ["benign", "malignant", "normal"]


def outcomes(seed, count=60, copies=1):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    probabilities = rng.integers(1, 6, (count, 3)) + 2.0 * np.eye(3)[labels]  # Few values, so that scores tie.
    arrays = (
        labels,
        probabilities / probabilities.sum(1, keepdims=True),
        rng.choice(["ok", "uncertain", "refused"], count),
        np.arange(count),
    )
    return LabelledPredictions(CLASSES, ["malignant"], *(np.repeat(array, copies, axis=0) for array in arrays))


@given(st.integers(0, 999))
def test_metrics_agree_with_scikit_learn(seed):
    predictions = outcomes(seed)
    weights = np.random.default_rng(seed).integers(1, 4, 60)
    truth, predicted, probabilities, options = (
        predictions.labels,
        predictions.predicted,
        predictions.probabilities,
        {"sample_weight": weights},
    )
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted, **options),
        "sensitivity": metrics.recall_score(truth == 1, predicted == 1, **options),
        "specificity": metrics.recall_score(truth != 1, predicted != 1, **options),
        "auc": metrics.roc_auc_score(truth == 1, probabilities[:, 1], **options),
        "log_loss": metrics.log_loss(truth, probabilities, **options),
        "brier": metrics.brier_score_loss(truth, probabilities, **options),
        "precision/normal": metrics.precision_score(truth == 2, predicted == 2, **options),
        "f1/benign": metrics.f1_score(truth == 0, predicted == 0, **options),
        "specificity/benign": metrics.recall_score(truth != 0, predicted != 0, **options),
        "auc/normal": metrics.roc_auc_score(truth == 2, probabilities[:, 2], **options),
    }
    assert {name: predictions.metrics(weights)[name] for name in expected} == pytest.approx(expected)


def test_calibration_error_and_misses_on_a_worked_example():
    probabilities = np.array([[0.95, 0.05, 0], [0.95, 0.05, 0], [0.35, 0.65, 0], [0.65, 0.35, 0]])
    statuses = np.array(["ok", "ok", "ok", "uncertain"])
    metric_values = LabelledPredictions(
        CLASSES, ["malignant"], np.array([0, 1, 1, 1]), probabilities, statuses, np.arange(4)
    ).metrics()
    assert metric_values["calibration_error"] == pytest.approx(0.5 * 0.45 + 0.5 * 0.15)
    assert metric_values["cancers_missed_as_ok"] == pytest.approx(1 / 3)
    assert metric_values["accuracy"] == 0.5


def test_duplicates_inside_a_group_do_not_narrow_an_interval():
    single, repeated = (summarise(outcomes(0, copies=copies)) for copies in (1, 8))
    assert repeated["intervals"]["accuracy"] == pytest.approx(single["intervals"]["accuracy"])
    assert single["intervals"]["accuracy"][0] < single["accuracy"] < single["intervals"]["accuracy"][1]


def test_what_cannot_be_measured_is_null_and_misses_its_minimum():
    summary = summarise(outcomes(0, count=1))
    assert json.loads(summary.model_dump_json())["sensitivity"] is None
    assert "could not be measured" in shortfalls(summary, Gate(floors={"sensitivity": 0}))[0]


def with_hits(hits, cancers):
    probabilities = np.eye(3)[(np.arange(cancers) < hits).astype(int)]
    return LabelledPredictions(
        CLASSES, ["malignant"], np.ones(cancers, int), probabilities, np.full(cancers, "ok"), np.arange(cancers)
    )


@pytest.mark.parametrize(("hits", "cancers"), [(5, 5), (0, 25), (3, 7), (40, 42), (200, 200)])
@pytest.mark.slow
def test_a_proportion_of_independent_images_has_the_exact_interval(hits, cancers):
    exact = binomtest(hits, cancers).proportion_ci()
    assert summarise(with_hits(hits, cancers))["intervals"]["sensitivity"] == pytest.approx(exact, abs=0.025)


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(1, 40), st.booleans())
@pytest.mark.slow
def test_every_interval_holds_its_value_and_none_is_a_point(seed, count, perfect):
    predictions = outcomes(seed, count + 3)
    summary = summarise(
        replace(predictions, probabilities=0.01 + 0.97 * np.eye(3)[predictions.labels]) if perfect else predictions
    )
    pairs = [
        (summary, summary["intervals"]),
        *((summary["per_class"][c], summary["intervals"]["per_class"][c]) for c in CLASSES),
    ]
    for values, intervals in pairs:
        for name, interval in intervals:
            if name not in ("per_class", "log_loss") and interval:
                assert interval[0] <= values[name] <= interval[1] > interval[0] + 0.01, name


@pytest.mark.parametrize(("cancers", "sensitivity"), [(5, 0.7), (5, 0.97), (30, 0.9)])
@pytest.mark.slow
def test_intervals_cover_the_truth_when_a_patients_images_fail_together(cancers, sensitivity):
    rng = np.random.default_rng(0)

    def covers():
        groups = np.repeat(np.arange(cancers), rng.integers(1, 9, cancers))
        hits, support = (rng.random(cancers) < sensitivity)[groups], {"x": Support(np.ones(len(groups), bool))}
        low, high = estimate(lambda weights: {"x": weights @ hits / weights.sum()}, groups, support)["x"]["interval"]
        return low <= sensitivity <= high

    assert np.mean([covers() for _ in range(150)]) >= 0.93


@pytest.mark.slow
def test_the_monitor_alerts_on_a_few_cancers_only_if_they_prove_a_fall():
    evaluated = summarise(with_hits(36, 42))
    alerts = [
        performance_drop_checks(summarise(with_hits(*real)).model_dump(), evaluated)["sensitivity"].alert
        for real in ((0, 25), (0, 5), (0, 1), (19, 25))
    ]
    assert alerts == [True, True, False, False]
