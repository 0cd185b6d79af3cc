"""Means, with intervals that allow for skew.

A sample that lacks the rare large values shows too little mean, spread and skewness, all at once.
Student's interval then lies wholly below the truth, on the side that favours "holds".
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from mcjax._util import checks
from mcjax.stats._estimates import (
    CONFIDENCE,
    Estimate,
    Numbers,
    as_samples,
    error_per_side,
    student_interval,
)
from mcjax.stats._moments import Moments
from mcjax.stats._tail_index import check_tail

_LEAST_SKEWNESS = 1e-3  # Hall's formula divides by it
_UNSEEN_SKEWNESS = 1.0  # weights that lack their largest values show too little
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
        confidence: The probability that all the intervals hold.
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
    checks.one_of("nonnegative", nonnegative, [False, True])
    checks.one_of("finite", finite, [False, True])
    side = error_per_side(confidence, samples[0].size)
    moments = Moments.of(samples)
    value, low, high = mean_of_moments(moments, side)
    if not finite and check_tail(-samples).refusal:
        low = np.where(value == np.inf, low, -np.inf)[()]
    if not finite and check_tail(samples).refusal:
        high = np.full_like(high, np.inf)[()]
    has_floor = nonnegative | ((moments.least >= 0) & (0.5**moments.runs <= side))
    floor = np.where(has_floor, np.minimum(moments.least, 0), -np.inf)
    return Estimate(value, np.maximum(low, floor), high)


def mean_of_moments(moments: Moments, side: float) -> Estimate:
    """The limits of `mean` for a finite mean, each of which misses with the probability `side`."""
    runs, value, least, largest, second, third, fourth = moments
    width = moments.width
    with np.errstate(all="ignore"):
        error = width * np.sqrt(np.divide(second, runs - 1))
        # Those of the chi-square that varies as much as the sample variance does (Satterthwaite).
        freedom = np.fmin(2 * runs / np.maximum(fourth / second**2 - 1, 0), runs - 1)
        _, low, high = student_interval(value, error, freedom, side)
        below = _distance_to_limit((value - least) / width, second, -third, runs, side)
        above = _distance_to_limit((largest - value) / width, second, third, runs, side)
        return Estimate(
            value, np.fmin(low, value - width * below), np.fmax(high, value + width * above)
        )


def mean_of_weights(weights: np.ndarray, side: float) -> Estimate:
    """The mean of splitting's weights, whose upper limit is Johnson's on the log scale.

    Hall's would leap when one large weight is seen, although a limit misses when none is.
    """
    runs = len(weights)
    value = weights.mean(axis=0)
    with np.errstate(all="ignore"):
        scaled = weights / value
        variance = np.var(scaled, axis=0)
        error = np.sqrt(variance / (runs - 1))
        skewness = np.mean((scaled - 1) ** 3, axis=0) / variance**1.5
        student = _student(runs, side)
        for_skew = (np.fmax(skewness, 0) + _UNSEEN_SKEWNESS) * (2 * student**2 + 1) / 6 / runs**0.5
        high = np.where(error >= 0, value * np.exp(error * (student + for_skew)), np.inf)
        low = value * np.fmax(1 - error * student, 0)
    return Estimate(value, low, high)


def least_mean_of_weights(weights: np.ndarray, side: float) -> np.ndarray:
    """A lower limit that holds however skewed they are, since none is negative.

    By Markov's inequality the mean is at least the j-th largest times the probability of so large
    a one, and that has Clopper and Pearson's limit.
    """
    count = len(weights)
    ranks = np.unique(np.ceil(count * np.array([1 / 16, 1 / 4, 1 / 2, 3 / 4, 1])).astype(int))
    shares = special.betaincinv(ranks, count - ranks + 1, side / len(ranks))
    return np.max(np.sort(weights, axis=0)[count - ranks] * shares[:, None], axis=0)


def _distance_to_limit(
    farthest: Numbers, second: Numbers, third: Numbers, runs: int, side: float
) -> Numbers:
    """Hall's upper limit for runs of mean 0 and these moments, with one more run further out."""
    unseen = (1 + min(_FEW_RUNS / runs, 1)) * farthest
    shift = unseen / (runs + 1)
    squares = runs * (second + shift**2) + (unseen - shift) ** 2
    cubes = runs * (third - 3 * second * shift - shift**3) + (unseen - shift) ** 3
    variance = squares / runs
    skewness = cubes / (runs + 1) / variance**1.5
    return shift + _hall(skewness, runs + 1, side) * np.sqrt(variance / (runs + 1))


def _hall(skewness: Numbers, runs: int, side: float) -> Numbers:
    """How many standard errors the upper limit lies above the mean; never fewer than Student's."""
    student = _student(runs, side)
    skew = np.fmax(skewness, _LEAST_SKEWNESS) / np.sqrt(runs)
    return np.maximum(3 / skew * (1 - np.cbrt(1 - skew * (student + skew / 6))), student)


def _student(runs: int, side: float) -> float:
    return -special.stdtrit(max(runs - 1, 1), side)
