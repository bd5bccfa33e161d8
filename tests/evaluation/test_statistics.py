import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from oncoflow.artifacts.table import Row
from oncoflow.evaluation.comparison import compare
from oncoflow.evaluation.metrics import LabelledPredictions
from oncoflow.evaluation.readers import compare_with_reader
from oncoflow.evaluation.significance import anova, holm, paired_p
from oncoflow.evaluation.subgroups import by_subgroup
from oncoflow.reports.pages import render
from oncoflow.study.analysis import Reader
from oncoflow.study.load import load_study
from oncoflow.study.variants import Variant

CLASSES = ["benign", "malignant", "normal"]
LABELS = np.random.default_rng(0).integers(3, size=150)


def outcomes(skill, seed=1, repeats=1):
    probabilities = np.random.default_rng(seed).dirichlet([1, 1, 1], 150) + skill * np.eye(3)[LABELS]
    arrays = LABELS, probabilities / (1 + skill), np.full(150, "ok"), np.arange(150)
    return LabelledPredictions(CLASSES, ["malignant"], *(array.repeat(repeats, axis=0) for array in arrays))


def test_kappa_and_index_errors_agree_with_scikit_learn():
    predictions, weights = outcomes(0.3), np.random.default_rng(2).integers(0, 3, 150)
    functions = {
        "kappa": metrics.cohen_kappa_score,
        "index_mae": metrics.mean_absolute_error,
        "index_mse": metrics.mean_squared_error,
        "index_rmse": metrics.root_mean_squared_error,
    }
    for name, function in functions.items():
        assert predictions.metrics(weights)[name] == pytest.approx(
            function(LABELS, predictions.predicted, sample_weight=weights)
        )


def test_the_paired_test_is_scipys_with_the_variance_widened():
    first, second = np.random.default_rng(0).normal([[0.8], [0.7]], 0.05, (2, 5))
    t = stats.ttest_rel(first, second).statistic * np.sqrt((1 / 5) / (1 / 5 + 1 / 4))
    assert paired_p(first, second) == pytest.approx(2 * stats.t.sf(abs(t), 4))
    assert paired_p(first, first) == 1
    assert paired_p(first, np.array([0.5, *[np.nan] * 4])) is None


def test_the_anova_is_scipys_on_scores_less_their_folds_mean():
    scores = np.random.default_rng(0).normal([[0.8], [0.7], [0.75]], 0.05, (3, 5)) + np.linspace(0, 0.2, 5)
    # Blocks take four of the twelve degrees of freedom of the error.
    expected = stats.f_oneway(*(scores - scores.mean(0))).statistic * 8 / 12 / (1 + 5 / 4)
    assert anova(scores) == pytest.approx((expected, stats.f.sf(expected, 2, 8)))


def test_correlated_folds_fool_the_plain_test_and_not_ours():
    rng = np.random.default_rng(0)
    differences = 0.2**0.5 * rng.normal(size=(1000, 1)) + 0.8**0.5 * rng.normal(size=(1000, 5))
    assert (stats.ttest_1samp(differences, 0, axis=1).pvalue < 0.05).mean() > 0.11
    assert np.mean(
        [paired_p(fold_differences, np.zeros(5)) < 0.05 for fold_differences in differences]
    ) == pytest.approx(0.05, abs=0.02)


def test_holm():
    assert holm([0.04, None, 0.01, 0.03, 0.9]) == pytest.approx([0.09, None, 0.04, 0.09, 0.9])


@pytest.mark.slow
def test_a_comparison_finds_a_real_gap_and_duplicates_add_no_evidence():
    variants = [Variant("study", "study", []), *(Variant(name, "candidate", []) for name in ("good", "twin", "poor"))]
    skills = {"study": 0.6, "good": 0.6, "twin": 0.6, "poor": 0}

    def compared(repeats):
        runs = {name: [outcomes(skill, index, repeats)] for index, (name, skill) in enumerate(skills.items())}
        return compare(variants, runs, (np.arange(150) % 5).repeat(repeats), "accuracy")

    comparison = compared(1)
    assert {(pair["first"], pair["second"]) for pair in comparison["pairs"] if pair["p_holm"] < 0.05} == {
        ("good", "poor"),
        ("twin", "poor"),
    }
    assert comparison["anova"]["p"] < 0.01
    for repeated, pair in zip(compared(4)["pairs"], comparison["pairs"], strict=True):
        assert repeated == {name: pytest.approx(value) for name, value in pair.items()}
    page = render(
        "comparison.html",
        results=comparison | {"includes_test_groups": True},
        study=load_study("demo"),
        table=None,
        show_private=True,
        chart="",
    )
    assert all(text in page for text in ("2 of 3 difference(s)", "ANOVA across the 3 candidates", "too hopeful"))


def test_a_graded_reader():
    predictions, scale = outcomes(0.3), ["2", "3", "4a", "4b", "5"]
    grades = (np.random.default_rng(3).integers(0, 4, 150) + (LABELS == 1)).tolist()
    cells = ["", "unsure", *(f" {scale[grade].upper()}" for grade in grades[2:])]
    rows = [Row(path="", extra={"birads": cell}) for cell in cells]
    result = compare_with_reader(rows, predictions, Reader(column="birads", scale=scale, cancer_from="4a"))
    positive, reader_labels, model_labels = LABELS[2:] == 1, np.array(grades[2:]) >= 2, predictions.predicted[2:] == 1
    expected = {
        "agreement": metrics.cohen_kappa_score(reader_labels, model_labels),
        "reader/auc": metrics.roc_auc_score(positive, grades[2:]),
        "model/auc": metrics.roc_auc_score(positive, predictions.probabilities[2:, 1]),
        "reader/kappa": metrics.cohen_kappa_score(positive, reader_labels),
        "difference/sensitivity": metrics.recall_score(positive, model_labels)
        - metrics.recall_score(positive, reader_labels),
    }
    assert (result["images"], result["unread"]) == (148, 2)
    assert {name: result["figures"][name]["value"] for name in expected} == pytest.approx(expected)


def test_a_reader_who_names_classes():
    predictions, reader_labels = outcomes(0.3), outcomes(0.5, 9).predicted
    rows = [Row(path="", extra={"read": CLASSES[index].title()}) for index in reader_labels]
    agreement = compare_with_reader(rows, predictions, Reader(column="read"))["figures"]["agreement"]
    assert agreement["value"] == pytest.approx(metrics.cohen_kappa_score(reader_labels, predictions.predicted))
    assert "figures" not in compare_with_reader(rows, predictions, Reader(column="absent"))


@pytest.mark.slow
def test_subgroups():
    predictions, ages = outcomes(0.3), ["not available", "44,9", "45", "nan", "71"] * 30
    rows = [
        Row(path="", site=("North", "north ", "South")[index % 3], extra={"age": age}) for index, age in enumerate(ages)
    ]
    parts = by_subgroup(rows, predictions, {"age": [60, 45], "source": []})
    assert {column: {name: part["images"] for name, part in each.items()} for column, each in parts.items()} == {
        "site": {"north": 100, "south": 50},
        "age": {"under 45": 30, "45 to under 60": 30, "60 and over": 30, "not given": 60},
    }
    assert parts["site"]["south"]["figures"]["accuracy"]["value"] == (predictions.predicted == LABELS)[2::3].mean()
