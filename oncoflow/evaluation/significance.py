"""Significance tests for metrics that were measured on the same folds.

The training sets of folds overlap, so their scores are not independent, and a plain t-test or ANOVA finds
differences that are not there. Both tests here widen the variance as Nadeau and Bengio's corrected t-test does.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def _variance_inflation(folds: int) -> float:
    """The variance correction: a mean over folds has (1 / folds + n_test / n_train) of a fold's, not 1 / folds."""
    return 1 + folds / (folds - 1)


def anova(scores: np.ndarray) -> tuple[float, float] | None:
    """F and p for any difference among variants × folds scores, with folds as blocks. None if there are too few."""
    scores = scores[:, np.isfinite(scores).all(axis=0)]
    variants, folds = scores.shape
    if variants < 2 or folds < 2:
        return None
    centred = scores - scores.mean(axis=0)
    effects = centred.mean(axis=1, keepdims=True)
    between = folds * np.square(effects).sum() / (variants - 1)
    within = np.square(centred - effects).sum() / ((variants - 1) * (folds - 1))
    statistic = float(between / (max(within, 1e-12) * _variance_inflation(folds)))
    return statistic, float(stats.f.sf(statistic, variants - 1, (variants - 1) * (folds - 1)))


def paired_p(first: np.ndarray, second: np.ndarray) -> float | None:
    """The two-sided p of the corrected paired t-test. Its t is the square root of the F of two variants."""
    result = anova(np.stack([first, second]))
    return result[1] if result else None


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Holm's adjustment: the probability of any false positive among the tests stays under the chosen level."""
    from statsmodels.stats.multitest import multipletests

    tested = [p for p in values if p is not None]
    adjusted = iter(multipletests(tested, method="holm")[1].tolist() if tested else [])
    return [None if p is None else next(adjusted) for p in values]
