"""Quantiles, with intervals from order statistics."""

from collections.abc import Callable
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.stats._estimates import CONFIDENCE, Estimate, Numbers, as_samples, error_per_side


def quantiles(samples: ArrayLike, levels: ArrayLike, *, confidence: float = CONFIDENCE) -> Estimate:
    """Quantiles over runs, with intervals that all hold at once.

    The intervals hold for any distribution. A limit is infinite when the runs are too few for it.

    Args:
        samples: The values, whose first axis counts runs. NaN counts as +inf.
        levels: The quantiles' levels, between 0 and 1.
        confidence: The probability that all the intervals hold.

    Returns:
        The quantiles and their limits, each of shape (levels, ...).

    Examples:
        >>> quantiles([1, 2, 3, np.inf, np.nan], [0.5, 0.9]).value
        array([ 3., inf])
    """
    ordered = np.sort(as_samples(samples), axis=0)
    levels = check_levels(levels)
    side = error_per_side(confidence, levels.size * ordered[0].size)
    low, high = quantile_limits(len(ordered), levels, side, lambda rank: ordered[rank])
    return Estimate(interpolate(ordered, levels), low, high)


def check_levels(levels: ArrayLike) -> np.ndarray:
    """One level or a list of them, each from 0 to 1."""
    levels = checks.finite_array("levels", levels)
    if levels.ndim > 1 or levels.min() < 0 or levels.max() > 1:
        raise InputError(f"levels must be a list from 0 to 1, such as [0.5, 0.99]; got {levels}.")
    return levels


def interpolate(ordered: Numbers, levels: np.ndarray, xp: ModuleType = np) -> Numbers:
    """NumPy's default quantile of sorted values, without its NaN next to an infinity."""
    position = levels * (len(ordered) - 1)
    below = ordered[np.floor(position).astype(int)]
    above = ordered[np.ceil(position).astype(int)]
    weight = (position % 1).reshape(levels.shape + (1,) * (ordered.ndim - 1))
    with np.errstate(invalid="ignore"):
        between = (1 - weight) * below + weight * above
    return xp.where((below == above) | (above == np.inf), above, between)[()]


def upper_rank(runs: int, level: float, side: float) -> int:
    """The first index of the sorted runs that is below the quantile with probability <= side.

    It is `runs`, past the end, when there are too few.
    """
    too_low = -1
    high_enough = runs
    while high_enough - too_low > 1:
        rank = (too_low + high_enough) // 2
        probability_below = special.betainc(rank + 1, runs - rank, level)  # P(Binomial > rank)
        if probability_below <= side:
            high_enough = rank
        else:
            too_low = rank
    return high_enough


def quantile_limits(
    runs: int, levels: np.ndarray, side: float, order_statistic: Callable[[int], Numbers]
) -> tuple[Numbers, Numbers]:
    """The lower and upper confidence limits, from the function that gives the sorted runs."""
    shape_of_run = np.shape(order_statistic(0))

    def at(rank: int) -> Numbers:
        if 0 <= rank < runs:
            return order_statistic(rank)
        return np.full(shape_of_run, np.inf if rank > 0 else -np.inf)

    low = [at(runs - 1 - upper_rank(runs, 1 - level, side)) for level in levels.flat]
    high = [at(upper_rank(runs, level, side)) for level in levels.flat]
    shape = levels.shape + shape_of_run
    return np.reshape(low, shape)[()], np.reshape(high, shape)[()]
