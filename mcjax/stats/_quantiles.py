"""Quantiles, with intervals from order statistics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from mcjax import _checks
from mcjax._errors import InputError
from mcjax.stats._estimates import CONFIDENCE, Estimate, as_samples, tail


def check_levels(levels: Any) -> np.ndarray:
    levels = _checks.finite_array("levels", levels)
    if levels.ndim > 1 or levels.min() < 0 or levels.max() > 1:
        raise InputError(f"levels must be a list from 0 to 1, such as [0.5, 0.99]; got {levels}.")
    return levels


def interpolate(ordered: Any, levels: np.ndarray, xp: Any = np) -> Any:
    """NumPy's default quantile of sorted values, without its NaN next to an infinity."""
    position = levels * (len(ordered) - 1)
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    weight = (position % 1).reshape(levels.shape + (1,) * (ordered.ndim - 1))
    with np.errstate(invalid="ignore"):
        between = (1 - weight) * below + weight * above
    return xp.where((below == above) | (above == np.inf), above, between)[()]


def upper_rank(runs: int, level: float, side: float) -> int:
    """The first index of the sorted runs that is below the quantile with probability <= side.

    It is `runs`, past the end, when there are too few.
    """
    low, high = -1, runs
    while high - low > 1:
        middle = (low + high) // 2
        more_below = special.betainc(middle + 1, runs - middle, level)  # P(Binomial > middle)
        low, high = (low, middle) if more_below <= side else (middle, high)
    return high


def limits(
    runs: int, levels: np.ndarray, side: float, order_statistic: Callable[[int], Any]
) -> tuple[Any, Any]:
    """The confidence limits of quantiles, from the function that gives the sorted runs."""
    shape = levels.shape + np.shape(order_statistic(0))

    def at(rank: int) -> Any:
        if 0 <= rank < runs:
            return order_statistic(rank)
        return np.full(shape[levels.ndim :], np.inf if rank > 0 else -np.inf)

    low = [at(runs - 1 - upper_rank(runs, 1 - level, side)) for level in levels.flat]
    high = [at(upper_rank(runs, level, side)) for level in levels.flat]
    return np.reshape(low, shape)[()], np.reshape(high, shape)[()]


def quantiles(samples: Any, levels: Any, *, confidence: float = CONFIDENCE) -> Estimate:
    """Quantiles over runs, as (levels, ...), with intervals that all hold at once.

    The intervals assume nothing of the law. A limit is infinite when the runs are too few for it.

    >>> quantiles([1, 2, 3, np.inf, np.nan], [0.5, 0.9]).value
    array([ 3., inf])
    """
    ordered, levels = np.sort(as_samples(samples), axis=0), check_levels(levels)
    side = tail(confidence, levels.size * ordered[0].size)
    low, high = limits(len(ordered), levels, side, ordered.__getitem__)
    return Estimate(interpolate(ordered, levels), low, high)
