"""Fits an SVM, a forest or XGBoost, and turns it into the arrays that a bundle holds."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oncoflow.bundle.classifiers import Linear, Trees
from oncoflow.parallel import CORES
from oncoflow.study.recipe import ClassifierRecipe

_XGBOOST_DEPTH = 6


@dataclass(frozen=True)
class TrainingVectors:
    """Training rows. A class may have none."""

    vectors: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    classes: int


def fit_classifier(recipe: ClassifierRecipe, sample: TrainingVectors, seed: int) -> tuple[Linear | Trees, np.ndarray]:
    """The fitted classifier, and how much each feature counts in it."""
    if recipe.classifier == "svm":
        return _svm(recipe, sample, seed)
    return (_forest if recipe.classifier == "forest" else _xgboost)(recipe, sample, seed)


def _svm(recipe: ClassifierRecipe, sample: TrainingVectors, seed: int) -> tuple[Linear, np.ndarray]:
    """Each class against the rest, on standardised features. Importance is the size of a feature's weights."""
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    scaler, present = StandardScaler(), np.unique(sample.labels)
    standard = scaler.fit_transform(sample.vectors.astype(np.float64))
    weight, bias = np.zeros((sample.classes, standard.shape[1])), np.full(sample.classes, -1.0)
    if len(present) == 1:
        bias[present] = 1
    else:
        with warnings.catch_warnings(action="ignore"):  # The last steps of convergence change no answer.
            svm = LinearSVC(C=recipe.cost, random_state=seed).fit(standard, sample.labels, sample.weights)
        signs = np.array([-1, 1]) if len(present) == 2 else np.ones(len(present))
        weight[present], bias[present] = signs[:, None] * svm.coef_, signs * svm.intercept_
    raw = weight / scaler.scale_
    return Linear(raw, bias - raw @ scaler.mean_), np.abs(weight).sum(axis=0)


def _forest(recipe: ClassifierRecipe, sample: TrainingVectors, seed: int) -> tuple[Trees, np.ndarray]:
    """Importance is the mean fall in impurity."""
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(recipe.trees, max_depth=recipe.depth, n_jobs=CORES, random_state=seed)
    forest.fit(sample.vectors, sample.labels, sample.weights)
    trees = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        value = np.zeros((tree.node_count, sample.classes))
        value[:, forest.classes_] = tree.value[:, 0]
        trees.append((tree.children_left, tree.children_right, tree.feature, tree.threshold, value))
    return _joined(trees, votes=True), forest.feature_importances_


def _xgboost(recipe: ClassifierRecipe, sample: TrainingVectors, seed: int) -> tuple[Trees, np.ndarray]:
    """Importance is the total gain."""
    import xgboost

    settings = {"objective": "multi:softprob", "num_class": sample.classes, "base_score": 0.5, "seed": seed}
    settings |= {"max_depth": recipe.depth or _XGBOOST_DEPTH, "learning_rate": recipe.learning_rate}
    booster = xgboost.train(
        settings, xgboost.DMatrix(sample.vectors, sample.labels, weight=sample.weights), recipe.trees
    )
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    trees = []
    for tree, label in zip(model["trees"], model["tree_info"], strict=True):
        numbers = np.array(tree["split_conditions"], np.float32)  # At a leaf, its value.
        value = np.outer(numbers, np.arange(sample.classes) == label)
        # XGBoost goes left only below a threshold.
        threshold = np.nextafter(numbers, np.float32(-np.inf))
        trees.append((tree["left_children"], tree["right_children"], tree["split_indices"], threshold, value))
    gains = booster.get_score(importance_type="total_gain")
    return _joined(trees, votes=False), np.array([gains.get(f"f{at}", 0) for at in range(sample.vectors.shape[1])])


def _joined(trees: Sequence[tuple], *, votes: bool) -> Trees:
    """One list of nodes from each tree's own, in which a leaf's children are negative."""
    sizes = [len(tree[0]) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    left, right, feature, threshold, value = (np.concatenate(parts) for parts in zip(*trees, strict=True))
    leaf, own, start = left < 0, np.arange(len(left)), roots.repeat(sizes)
    left, right = (np.where(leaf, own, child + start) for child in (left, right))
    return Trees(roots, left, right, feature.clip(min=0), threshold, value, np.array([votes]))
