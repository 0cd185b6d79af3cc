"""Intervals of any statistic, by resampling whole runs.

The steps of one run are correlated, so a regression's own error bar can be many times too small.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcjax.stats._estimates import Estimate, student, tail

_RESAMPLES = 200
_SECTIONS = 40
_MOST_RESAMPLED = 40_000


def resample(statistic: Callable[[np.ndarray], Any], runs: int) -> Callable[[float], Estimate]:
    """The intervals of `statistic(rows)`, as a function of the confidence.

    The error comes from the bootstrap or, with many runs, from disjoint sections of them.
    """
    everything = np.arange(runs)
    with np.errstate(all="ignore"):
        value = np.asarray(statistic(everything), np.float64)[()]
        if runs <= _MOST_RESAMPLED:
            rng, freedom = np.random.default_rng(0), min(runs, _RESAMPLES) - 1
            copies = [statistic(rng.integers(runs, size=runs)) for _ in range(_RESAMPLES)]
            error = np.std(copies, axis=0, ddof=1) * (runs / np.float64(runs - 1)) ** 0.5
        else:
            copies = [statistic(rows) for rows in np.array_split(everything, _SECTIONS)]
            error, freedom = np.std(copies, axis=0, ddof=1) / _SECTIONS**0.5, _SECTIONS - 1
    return lambda confidence: student(value, error, freedom, tail(confidence, np.size(value)))


def slope(x: np.ndarray, y: np.ndarray) -> Any:
    """The least-squares slope of y against x."""
    centred = x - x.mean()
    return centred @ y / (centred @ centred)
