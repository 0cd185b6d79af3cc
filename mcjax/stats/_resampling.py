"""Intervals of any statistic, by resampling whole runs.

The steps of one run are correlated, so a regression's own error bar can be many times too small.
"""

from collections.abc import Callable

import numpy as np

from mcjax.stats._estimates import Estimate, Estimator, Numbers, error_per_side, student_interval

_RESAMPLES = 200
_SECTIONS = 40
_MOST_RESAMPLED = 40_000


def resample(statistic: Callable[[np.ndarray], Numbers], runs: int) -> Estimator:
    """The intervals of `statistic(rows)`, where `rows` picks runs, simultaneous over its entries.

    The error comes from the bootstrap or, with many runs, from disjoint sections of them.
    """
    every_run = np.arange(runs)
    with np.errstate(all="ignore"):
        value = np.asarray(statistic(every_run), np.float64)[()]
        if runs <= _MOST_RESAMPLED:
            rng = np.random.default_rng(0)
            copies = [statistic(rng.integers(runs, size=runs)) for _ in range(_RESAMPLES)]
            error = np.std(copies, axis=0, ddof=1) * (runs / np.float64(runs - 1)) ** 0.5
            freedom = min(runs, _RESAMPLES) - 1
        else:
            copies = [statistic(rows) for rows in np.array_split(every_run, _SECTIONS)]
            error = np.std(copies, axis=0, ddof=1) / _SECTIONS**0.5
            freedom = _SECTIONS - 1

    def estimate(confidence: float) -> Estimate:
        return student_interval(value, error, freedom, error_per_side(confidence, np.size(value)))

    return estimate


def slope(x: np.ndarray, y: np.ndarray) -> float:
    """The least-squares slope of y against x."""
    return np.float64(slope_weights(x) @ y)


def slope_weights(x: np.ndarray) -> np.ndarray:
    """The weight of each y in that slope."""
    centred = x - x.mean()
    return centred / (centred @ centred)
