"""Tests for figures that were measured on the same folds.

The training sets of folds overlap, so their scores are not independent, and a plain t-test or ANOVA finds
differences that are not there. Both tests here widen the variance as Nadeau and Bengio's corrected t-test does.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def _inflation(folds: int) -> float:
    """The variance of a mean over folds is (1 / folds + held out / trained on) times theirs, not 1 / folds times."""
    return 1 + folds / (folds - 1)


def anova(scores: np.ndarray) -> tuple[float, float] | None:
    """F and p for any difference among arms × folds scores, with folds as blocks. None if there are too few."""
    scores = scores[:, np.isfinite(scores).all(axis=0)]
    arms, folds = scores.shape
    if arms < 2 or folds < 2:
        return None
    centred = scores - scores.mean(axis=0)
    effects = centred.mean(axis=1, keepdims=True)
    between = folds * np.square(effects).sum() / (arms - 1)
    within = np.square(centred - effects).sum() / ((arms - 1) * (folds - 1))
    statistic = float(between / (max(within, 1e-12) * _inflation(folds)))
    return statistic, float(stats.f.sf(statistic, arms - 1, (arms - 1) * (folds - 1)))


def paired_p(first: np.ndarray, second: np.ndarray) -> float | None:
    """The two-sided p of the corrected paired t-test. Its t is the root of the F of two arms."""
    found = anova(np.stack([first, second]))
    return found[1] if found else None


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Holm's adjustment: the chance of any false finding among all the tests stays under the level chosen."""
    from statsmodels.stats.multitest import multipletests

    tested = [p for p in values if p is not None]
    adjusted = iter(multipletests(tested, method="holm")[1].tolist() if tested else [])
    return [None if p is None else next(adjusted) for p in values]
