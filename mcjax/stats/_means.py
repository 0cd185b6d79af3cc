"""Means, with intervals that allow for skew.

A sample that lacks the rare large values shows too little mean, spread and skewness, all at once.
Student's interval then lies wholly below the truth, on the side that favours "holds".
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from mcjax import _checks
from mcjax.stats._estimates import (
    CONFIDENCE,
    Estimate,
    Numbers,
    as_samples,
    error_per_side,
    standard_error,
    student_interval,
)
from mcjax.stats._tail_index import check_tail

_LEAST_SKEWNESS = 1e-3  # Hall's formula divides by it
_FEW_RUNS = 100  # up to which the added run is twice as far out as the farthest; then less


def mean(
    samples: ArrayLike,
    *,
    confidence: float = CONFIDENCE,
    nonnegative: bool = False,
    finite: bool = False,
) -> Estimate:
    """The mean over runs, with intervals that allow for skew and hold for all columns at once.

    Each limit is the farther of Student's and Hall's ("On the removal of skewness by
    transformation"). Hall's is taken with one run added, beyond the farthest on that side.
    No interval can allow for a rare event that no run came near.

    The limits on one side are infinite if the runs show a power law of a low index there, since the
    mean may then not exist. The columns count as one quantity at several steps, so that is decided
    for all of them together. Pass unrelated quantities one at a time.

    Args:
        samples: An array whose first axis counts independent runs. NaN counts as +inf.
        confidence: The chance that all the intervals hold.
        nonnegative: Whether the quantity cannot be negative, so that no limit is. Otherwise that is
            assumed only of a column with too many runs, none negative, to be a coincidence.
        finite: Whether the mean is known to be finite, so that no tail index is looked for.

    Returns:
        The means and their limits, each in the shape of one run.

    Examples:
        >>> value, low, high = mean(np.arange(100) ** 2)
        >>> print(f"{value:.0f} [{low:.0f}, {high:.0f}]")
        3284 [2428, 4351]
    """
    samples = as_samples(samples)
    _checks.one_of("nonnegative", nonnegative, [False, True])
    _checks.one_of("finite", finite, [False, True])
    runs = len(samples)
    side = error_per_side(confidence, samples[0].size)
    least = samples.min(axis=0)
    with np.errstate(all="ignore"):
        value = samples.mean(axis=0)
        spread = np.maximum(samples.max(axis=0) - value, value - least)
        scaled = (samples - value) / spread  # so that no power overflows
        freedom = _degrees_of_freedom(scaled)
        _, low, high = student_interval(value, standard_error(samples), freedom, side)
        low = np.fmin(low, value - spread * _reach_above(-scaled, side))
        high = np.fmax(high, value + spread * _reach_above(scaled, side))
    if not finite and check_tail(-samples).refusal:
        low = np.where(value == np.inf, low, -np.inf)[()]
    if not finite and check_tail(samples).refusal:
        high = np.full_like(high, np.inf)[()]
    has_floor = nonnegative | ((least >= 0) & (0.5**runs <= side))
    floor = np.where(has_floor, np.minimum(least, 0), -np.inf)
    return Estimate(value, np.maximum(low, floor), high)


def mean_of_weights(weights: np.ndarray, side: float) -> Estimate:
    """The mean of splitting's weights, whose upper limit is taken on the log scale."""
    runs = len(weights)
    value = weights.mean(axis=0)
    with np.errstate(all="ignore"):
        scaled = weights / value
        variance = np.var(scaled, axis=0)
        error = np.sqrt(variance / (runs - 1))
        skewness = np.mean((scaled - 1) ** 3, axis=0) / variance**1.5
        high = np.where(error >= 0, value * np.exp(error * _hall(skewness, runs, side)), np.inf)
        low = value * np.fmax(1 - error * _student(runs, side), 0)
    return Estimate(value, low, high)


def _reach_above(centred: np.ndarray, side: float) -> Numbers:
    """Hall's upper limit for samples of mean 0, with one more beyond the largest."""
    unseen = (1 + min(_FEW_RUNS / len(centred), 1)) * centred.max(axis=0, keepdims=True)
    runs = len(centred) + 1
    shift = unseen[0] / runs
    deviations = np.concatenate([centred, unseen]) - shift
    squares = deviations**2
    variance = squares.sum(axis=0) / (runs - 1)
    skewness = np.mean(squares * deviations, axis=0) / variance**1.5
    return shift + _hall(skewness, runs, side) * np.sqrt(variance / runs)


def _hall(skewness: Numbers, runs: int, side: float) -> Numbers:
    """How many standard errors the upper limit lies above the mean; never fewer than Student's."""
    student = _student(runs, side)
    skew = np.fmax(skewness, _LEAST_SKEWNESS) / np.sqrt(runs)
    return np.maximum(3 / skew * (1 - np.cbrt(1 - skew * (student + skew / 6))), student)


def _student(runs: int, side: float) -> float:
    return -special.stdtrit(max(runs - 1, 1), side)


def _degrees_of_freedom(centred: np.ndarray) -> Numbers:
    """Those of the chi-square that varies as much as the sample variance does (Satterthwaite)."""
    squares = centred**2
    kurtosis = np.mean(squares**2, axis=0) / np.mean(squares, axis=0) ** 2
    return np.fmin(2 * len(centred) / np.maximum(kurtosis - 1, 0), len(centred) - 1)
