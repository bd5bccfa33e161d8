"""Fits an SVM, a forest or XGBoost, and turns it into the arrays that an exported model holds."""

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
    """The training set's feature vectors, labels and sample weights. A class may have no samples."""

    vectors: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    classes: int


def fit_classifier(
    recipe: ClassifierRecipe, training_set: TrainingVectors, seed: int
) -> tuple[Linear | Trees, np.ndarray]:
    """The fitted classifier, and its feature importances."""
    if recipe.classifier == "svm":
        return _svm(recipe, training_set, seed)
    return (_forest if recipe.classifier == "forest" else _xgboost)(recipe, training_set, seed)


def _svm(recipe: ClassifierRecipe, training_set: TrainingVectors, seed: int) -> tuple[Linear, np.ndarray]:
    """A one-vs-rest linear SVM on standardised features. Importance is the L1 norm of a feature's weights."""
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    scaler, present = StandardScaler(), np.unique(training_set.labels)
    standardised = scaler.fit_transform(training_set.vectors.astype(np.float64))
    weight, bias = np.zeros((training_set.classes, standardised.shape[1])), np.full(training_set.classes, -1.0)
    if len(present) == 1:
        bias[present] = 1
    else:
        with warnings.catch_warnings(action="ignore"):  # Stopping short of convergence changes no prediction.
            svm = LinearSVC(C=recipe.cost, random_state=seed).fit(
                standardised, training_set.labels, training_set.weights
            )
        signs = np.array([-1, 1]) if len(present) == 2 else np.ones(len(present))
        weight[present], bias[present] = signs[:, None] * svm.coef_, signs * svm.intercept_
    unscaled_weight = weight / scaler.scale_
    return Linear(unscaled_weight, bias - unscaled_weight @ scaler.mean_), np.abs(weight).sum(axis=0)


def _forest(recipe: ClassifierRecipe, training_set: TrainingVectors, seed: int) -> tuple[Trees, np.ndarray]:
    """A random forest. Importance is the mean decrease in impurity."""
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(recipe.trees, max_depth=recipe.depth, n_jobs=CORES, random_state=seed)
    forest.fit(training_set.vectors, training_set.labels, training_set.weights)
    trees = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        value = np.zeros((tree.node_count, training_set.classes))
        value[:, forest.classes_] = tree.value[:, 0]
        trees.append((tree.children_left, tree.children_right, tree.feature, tree.threshold, value))
    return _concatenate_trees(trees, votes=True), forest.feature_importances_


def _xgboost(recipe: ClassifierRecipe, training_set: TrainingVectors, seed: int) -> tuple[Trees, np.ndarray]:
    """Gradient-boosted trees. Importance is the total gain."""
    import xgboost

    settings = {"objective": "multi:softprob", "num_class": training_set.classes, "base_score": 0.5, "seed": seed}
    settings |= {"max_depth": recipe.depth or _XGBOOST_DEPTH, "learning_rate": recipe.learning_rate}
    booster = xgboost.train(
        settings, xgboost.DMatrix(training_set.vectors, training_set.labels, weight=training_set.weights), recipe.trees
    )
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    trees = []
    for tree, label in zip(model["trees"], model["tree_info"], strict=True):
        split_conditions = np.array(tree["split_conditions"], np.float32)  # For a leaf, this is its value.
        value = np.outer(split_conditions, np.arange(training_set.classes) == label)
        # XGBoost branches left on `<`, and `Trees` on `<=`.
        threshold = np.nextafter(split_conditions, np.float32(-np.inf))
        trees.append((tree["left_children"], tree["right_children"], tree["split_indices"], threshold, value))
    gains = booster.get_score(importance_type="total_gain")
    return _concatenate_trees(trees, votes=False), np.array(
        [gains.get(f"f{feature}", 0) for feature in range(training_set.vectors.shape[1])]
    )


def _concatenate_trees(trees: Sequence[tuple], *, votes: bool) -> Trees:
    """Concatenate the trees' node arrays. In the input, a leaf has negative child indices."""
    sizes = [len(tree[0]) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    left, right, feature, threshold, value = (np.concatenate(parts) for parts in zip(*trees, strict=True))
    is_leaf, node_indices, offsets = left < 0, np.arange(len(left)), roots.repeat(sizes)
    left, right = (np.where(is_leaf, node_indices, child + offsets) for child in (left, right))
    return Trees(roots, left, right, feature.clip(min=0), threshold, value, np.array([votes]))
