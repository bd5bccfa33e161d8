"""Tops up the smaller classes. It is given a fit's training rows, after that fit's own split, and nothing else."""

import math

import numpy as np

from oncoflow.study.recipe import Oversample


def target_counts(counts: np.ndarray, settings: Oversample) -> np.ndarray:
    """How many rows each class has after oversampling. An absent class stays absent."""
    if settings.method == "none":
        return counts
    return np.where(counts > 0, np.maximum(counts, math.ceil(settings.ratio * counts.max())), 0)


def oversample(train: np.ndarray, labels: np.ndarray, settings: Oversample, rng: np.random.Generator) -> np.ndarray:
    """`train`, then repeats of its rows. No row is repeated again until all of its class have been."""
    counts = np.bincount(labels[train])
    missing = target_counts(counts, settings) - counts
    repeats = [np.resize(rng.permutation(train[labels[train] == label]), more) for label, more in enumerate(missing)]
    return np.concatenate([train, *repeats])
