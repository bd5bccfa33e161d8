"""Tops up the smaller classes. It is given a fit's training rows, after that fit's own split, and nothing else."""

import math
from contextlib import suppress

import numpy as np

from oncoflow.study.inputs import Oversample


def target_counts(counts: np.ndarray, settings: Oversample) -> np.ndarray:
    """How many rows each class has after oversampling. An absent class stays absent."""
    return counts if settings.method in ("none", "weights") else _wanted(counts, settings)


def oversample(train: np.ndarray, labels: np.ndarray, settings: Oversample, rng: np.random.Generator) -> np.ndarray:
    """`train`, then repeats of its rows. No row is repeated again until all of its class have been."""
    counts = np.bincount(labels[train])
    missing = target_counts(counts, settings) - counts
    repeats = [np.resize(rng.permutation(train[labels[train] == label]), more) for label, more in enumerate(missing)]
    return np.concatenate([train, *repeats])


def class_weights(labels: np.ndarray, classes: int, settings: Oversample) -> np.ndarray:
    """Each class's weight in the loss, given the training rows' labels. The rows' mean weight is 1."""
    if settings.method != "weights":
        return np.ones(classes, np.float32)
    counts = np.bincount(labels, minlength=classes)
    weights = _wanted(counts, settings) / counts.clip(min=1)
    return (weights / weights[labels].mean()).astype(np.float32)


def training_vectors(
    views: np.ndarray, labels: np.ndarray, settings: Oversample, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """What a classifier is fitted on, given the training rows' rows × views × features. View 0 is unaltered."""
    count, each, _ = views.shape
    if settings.synthesises:
        return _synthesised(views.reshape(count * each, -1), labels.repeat(each), settings, rng)
    rows = oversample(np.arange(count), labels, settings, rng)
    if settings.method == "augment":
        return np.concatenate([views[:, 0], views[rows[count:], rng.integers(1, each, len(rows) - count)]]), labels[
            rows
        ]
    return views[rows].reshape(len(rows) * each, -1), labels[rows].repeat(each)


def _wanted(counts: np.ndarray, settings: Oversample) -> np.ndarray:
    return np.where(counts > 0, np.maximum(counts, math.ceil(settings.ratio * counts.max())), 0)


def _synthesised(
    vectors: np.ndarray, labels: np.ndarray, settings: Oversample, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    from imblearn.over_sampling import ADASYN, SMOTE

    mean, spread = vectors.mean(axis=0), vectors.std(axis=0) + 1e-6  # Neighbours must not depend on units.
    standard, counts = (vectors - mean) / spread, np.bincount(labels)
    made, their_labels = [vectors], [labels]
    for label, wanted in enumerate(_wanted(counts, settings)):
        if wanted == counts[label]:
            continue
        options = {"sampling_strategy": {label: wanted}, "random_state": int(rng.integers(2**31))}
        if (neighbours := min(settings.neighbours, counts[label] - 1)) == 0:  # One row has no neighbour but itself.
            new = standard[labels == label].repeat(wanted - 1, axis=0)
        else:
            new = SMOTE(k_neighbors=neighbours, **options).fit_resample(standard, labels)[0][len(labels) :]
            if settings.method == "adasyn":
                # It favours rows near other classes, and raises if there are none. SMOTE's rows then stand.
                with suppress(RuntimeError, ValueError):
                    new = ADASYN(n_neighbors=neighbours, **options).fit_resample(standard, labels)[0][len(labels) :]
        made.append(new * spread + mean)
        their_labels.append(np.full(len(new), label))
    return np.concatenate(made), np.concatenate(their_labels)
