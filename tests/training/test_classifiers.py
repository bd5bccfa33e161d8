"""The arrays in a bundle predict as the libraries that fitted them do."""

import numpy as np
import pytest
import xgboost
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from oncoflow.bundle.classifiers import Classifier, pooled
from oncoflow.study.recipe import HandMade
from oncoflow.training.classifiers import TrainingVectors, fit_classifier

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=120)
# Rounded, so that many values lie exactly on a threshold.
VECTORS = (RNG.normal(size=(120, 6)) + np.outer(LABELS, [0, 0, 2, 0, 0, 0])).round(1).astype(np.float32)
NEW = np.concatenate([VECTORS, RNG.normal(size=(50, 6)).round(1).astype(np.float32)])


def loaded(folder, kind, labels=LABELS):
    recipe = HandMade(family="hand-made", classifier=kind, trees=15)
    fitted, importance = fit_classifier(recipe, TrainingVectors(VECTORS, labels, np.ones(120), 3), 7)
    Classifier([fitted]).save(folder)
    return Classifier.load(folder), importance


def test_xgboost(tmp_path):
    reference = xgboost.XGBClassifier(n_estimators=15, base_score=0.5, random_state=7).fit(VECTORS, LABELS)
    np.testing.assert_allclose(
        softmax(loaded(tmp_path, "xgboost")[0].logits(NEW), 1), reference.predict_proba(NEW), atol=1e-5
    )


def test_forest(tmp_path):
    votes = 15 * RandomForestClassifier(15, random_state=7).fit(VECTORS, LABELS, np.ones(120)).predict_proba(NEW)
    np.testing.assert_allclose(softmax(loaded(tmp_path, "forest")[0].logits(NEW), 1), (votes + 0.5) / 16.5, atol=1e-5)


def test_svm(tmp_path):
    margins = make_pipeline(StandardScaler(), LinearSVC()).fit(VECTORS.astype(float), LABELS).decision_function(NEW)
    np.testing.assert_allclose(
        loaded(tmp_path, "svm")[0].logits(NEW), margins - margins.mean(1, keepdims=True), atol=1e-4
    )


@pytest.mark.parametrize("kind", ["svm", "forest", "xgboost"])
def test_importance_finds_the_one_feature_that_matters_and_absent_classes_are_never_predicted(tmp_path, kind):
    assert loaded(tmp_path, kind)[1].argmax() == 2
    for labels in (np.where(LABELS == 1, 2, LABELS), np.full(120, 2)):
        predicted = loaded(tmp_path, kind, labels)[0].logits(VECTORS).argmax(1)
        assert set(predicted) == set(labels)
        assert (predicted == labels).mean() > 0.8


def test_pooling():
    maps = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4)
    assert pooled(maps, 1).tolist() == [[7.5, 23.5]]
    assert pooled(maps, 2).tolist() == [[2.5, 18.5, 4.5, 20.5, 10.5, 26.5, 12.5, 28.5]]
