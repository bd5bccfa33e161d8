import numpy as np
import pytest
from scipy import stats

from oncoflow.evaluation.metrics import LabelledPredictions
from oncoflow.evaluation.paired import differences


def outcomes(labels, right, repeats=1):
    arrays = labels, np.eye(2)[np.where(right, labels, 1 - labels)], np.full(len(labels), "ok"), np.arange(len(labels))
    return LabelledPredictions(["well", "sick"], ["sick"], *(array.repeat(repeats, axis=0) for array in arrays))


@pytest.mark.parametrize(("cancers", "lost"), [(5, 0), (59, 0), (200, 4)])
def test_with_losses_alone_the_bound_is_the_exact_binomial_one_and_duplicates_add_nothing(cancers, lost):
    labels = np.repeat([1, 0], cancers)
    exact = stats.binomtest(lost, cancers, alternative="less").proportion_ci().high
    for repeats in (1, 3):
        by_metric = differences(*(outcomes(labels, np.arange(2 * cancers) >= n, repeats) for n in (lost, 0)))
        assert by_metric["sensitivity"].lower == pytest.approx(-exact, rel=0.06)
        assert (by_metric["balanced_accuracy"].candidate, by_metric["sensitivity"].champion) == (
            1 - lost / cancers / 2,
            1,
        )


@pytest.mark.parametrize(("cancers", "wins"), [(20, 0), (60, 0.02), (150, 0.08)])
@pytest.mark.slow
def test_a_model_that_is_worse_by_the_margin_seldom_passes(cancers, wins):
    rng, labels, passed = np.random.default_rng(0), np.repeat([1, 0], cancers), []
    for _ in range(300):
        outcome = rng.choice(3, 2 * cancers, p=[wins + 0.05, wins, 0.95 - 2 * wins])
        by_metric = differences(outcomes(labels, outcome != 0), outcomes(labels, outcome != 1))
        passed.append([difference.lower > -0.05 for difference in by_metric.values()])
    assert np.mean(passed, axis=0).max() <= 0.06


def test_the_order_of_classes_does_not_matter():
    predictions = outcomes(np.array([0, 1, 1]), np.array([True, True, False]))
    assert predictions.in_order(["sick", "well"]).metrics() == pytest.approx(predictions.metrics())
