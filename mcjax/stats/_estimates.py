"""Estimates with confidence intervals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from mcjax._util import checks
from mcjax._util.errors import InputError

CONFIDENCE = 0.99

Numbers = Any  # a float or an array of them, as the shape of the samples decides


class Estimate(NamedTuple):
    """A measurement with its confidence interval: three numbers, or three arrays of one shape.

    Attributes:
        value: The measurement. It is NaN where the runs do not resolve it.
        low: The lower confidence limit, or -inf if the runs give none.
        high: The upper confidence limit, or +inf if the runs give none.

    Examples:
        >>> value, low, high = Estimate(2.0, 1.5, 3.0)
        >>> high - low
        1.5
    """

    value: Numbers
    low: Numbers
    high: Numbers


UNRESOLVED = Estimate(np.nan, -np.inf, np.inf)

Estimator = Callable[[float], Estimate]  # a measurement as a function of the confidence


def as_samples(samples: ArrayLike) -> np.ndarray:
    """The samples in float64, with NaN as +inf: a failed run is never dropped."""
    samples = checks.real_array("samples", samples)
    if samples.ndim == 0 or samples.size == 0:
        raise InputError(f"Statistics need a value for each run; got shape {samples.shape}.")
    # A sum depends on its order, and so on the layout. Here the runs are always neighbours.
    return np.asfortranarray(np.where(np.isnan(samples), np.inf, samples))


def confidence_of_each(intervals: int, confidence: float = CONFIDENCE) -> float:
    """The confidence that each of several intervals needs for all to hold at once (Bonferroni)."""
    return 1 - (1 - confidence) / intervals


def error_per_side(confidence: float, intervals: int = 1) -> float:
    """The probability of a miss on each side of each interval, by `confidence_of_each`'s rule."""
    return (1 - checks.share("confidence", confidence)) / (2 * intervals)


def student_interval(value: Numbers, error: Numbers, freedom: Numbers, side: float) -> Estimate:
    """The interval of a nearly normal estimate; unbounded where its standard error is unknown."""
    with np.errstate(invalid="ignore"):
        half_width = -special.stdtrit(np.maximum(freedom, 1), side) * error
        is_known = np.isfinite(half_width) & np.isfinite(value)
        low_if_unknown = np.where(value == np.inf, np.inf, -np.inf)
        low = np.where(is_known, value - half_width, low_if_unknown)
        high = np.where(is_known, value + half_width, np.inf)
    return Estimate(value, low[()], high[()])


def standard_error(samples: ArrayLike) -> Numbers:
    """The standard error of the mean over runs; infinite where the runs cannot give one."""
    samples = as_samples(samples)
    if len(samples) < 2:
        return np.full(samples.shape[1:], np.inf)[()]
    with np.errstate(invalid="ignore", over="ignore"):
        error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    return np.where(np.isnan(error), np.inf, error)[()]
