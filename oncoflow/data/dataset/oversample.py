"""Oversamples the minority classes. It sees only a fit's training rows, after the validation rows are split off."""

import math
from contextlib import suppress

import numpy as np

from oncoflow.study.inputs import Oversample


def target_counts(counts: np.ndarray, settings: Oversample) -> np.ndarray:
    """How many rows each class has after oversampling. An absent class stays absent."""
    return counts if settings.method in ("none", "weights") else _balanced_counts(counts, settings)


def oversample(train: np.ndarray, labels: np.ndarray, settings: Oversample, rng: np.random.Generator) -> np.ndarray:
    """The indices in `train`, followed by repeats. No row is repeated again until all rows of its class have been."""
    counts = np.bincount(labels[train])
    missing = target_counts(counts, settings) - counts
    repeats = [np.resize(rng.permutation(train[labels[train] == label]), extra) for label, extra in enumerate(missing)]
    return np.concatenate([train, *repeats])


def class_weights(labels: np.ndarray, classes: int, settings: Oversample) -> np.ndarray:
    """Each class's weight in the loss, given the training rows' labels. The rows' mean weight is 1."""
    if settings.method != "weights":
        return np.ones(classes, np.float32)
    counts = np.bincount(labels, minlength=classes)
    weights = _balanced_counts(counts, settings) / counts.clip(min=1)
    return (weights / weights[labels].mean()).astype(np.float32)


def training_vectors(
    views: np.ndarray, labels: np.ndarray, settings: Oversample, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The oversampled feature vectors and labels to fit a classifier on.

    `views` has the shape (training rows, views, features). View 0 is not augmented.
    """
    count, view_count, _ = views.shape
    if settings.synthesises:
        return _synthesise(views.reshape(count * view_count, -1), labels.repeat(view_count), settings, rng)
    rows = oversample(np.arange(count), labels, settings, rng)
    if settings.method == "augment":
        return np.concatenate(
            [views[:, 0], views[rows[count:], rng.integers(1, view_count, len(rows) - count)]]
        ), labels[rows]
    return views[rows].reshape(len(rows) * view_count, -1), labels[rows].repeat(view_count)


def _balanced_counts(counts: np.ndarray, settings: Oversample) -> np.ndarray:
    return np.where(counts > 0, np.maximum(counts, math.ceil(settings.ratio * counts.max())), 0)


def _synthesise(
    vectors: np.ndarray, labels: np.ndarray, settings: Oversample, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    from imblearn.over_sampling import ADASYN, SMOTE

    mean, std = vectors.mean(axis=0), vectors.std(axis=0) + 1e-6  # Neighbours must not depend on units.
    standardised, counts = (vectors - mean) / std, np.bincount(labels)
    all_vectors, all_labels = [vectors], [labels]
    for label, target in enumerate(_balanced_counts(counts, settings)):
        if target == counts[label]:
            continue
        options = {"sampling_strategy": {label: target}, "random_state": int(rng.integers(2**31))}
        if (neighbours := min(settings.neighbours, counts[label] - 1)) == 0:  # A class of one row has no neighbours.
            synthetic = standardised[labels == label].repeat(target - 1, axis=0)
        else:
            synthetic = SMOTE(k_neighbors=neighbours, **options).fit_resample(standardised, labels)[0][len(labels) :]
            if settings.method == "adasyn":
                # ADASYN favours rows near other classes, and raises if there are none. SMOTE's rows are then used.
                with suppress(RuntimeError, ValueError):
                    synthetic = ADASYN(n_neighbors=neighbours, **options).fit_resample(standardised, labels)[0][
                        len(labels) :
                    ]
        all_vectors.append(synthetic * std + mean)
        all_labels.append(np.full(len(synthetic), label))
    return np.concatenate(all_vectors), np.concatenate(all_labels)
