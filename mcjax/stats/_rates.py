"""The exponent at which the gap decays."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.stats._estimates import CONFIDENCE, UNRESOLVED, Estimate, as_samples
from mcjax.stats._quantiles import interpolate
from mcjax.stats._resampling import resample, slope, slope_weights
from mcjax.stats._resolution import is_resolved

_NEGLIGIBLE_DRIFT = 0.02


@dataclass(frozen=True)
class Decay:
    """The log-log slope over the last decade of steps, and over each decade.

    Attributes:
        slope: NaN if the runs are too few for the quantile, or the curve has no logarithm.
        decades: The (first, last) step of each window, ending with the last decade.
        by_decade: The slopes in those windows, with intervals that hold at once.
        settled: False if the slope is still changing, or there is no earlier decade to tell.
        note: Why it is not settled.
    """

    slope: float
    low: float
    high: float
    decades: tuple[tuple[int, int], ...]
    by_decade: Estimate
    settled: bool
    note: str


def decay(
    steps: ArrayLike,
    samples: ArrayLike,
    *,
    of: Literal["mean"] | float = "mean",
    confidence: float = CONFIDENCE,
) -> Decay:
    """Fit the exponent p with which the mean or a quantile goes as $k^p$, in each decade of steps.

    Args:
        steps: The recorded steps, as in `result.steps`.
        samples: The values as (runs, recorded steps), as in `result["gap"]`.
        of: "mean", or the level of a quantile.
        confidence: That of the intervals, which resample whole runs.

    Returns:
        The slope of the last decade with its interval, and those of the decades before.

    Examples:
        >>> steps = np.unique(np.geomspace(1, 1000, 30).round())
        >>> samples = np.linspace(1, 2, 100)[:, None] / steps
        >>> round(decay(steps, samples).slope, 6)
        -1.0
    """
    steps = checks.finite_array("steps", steps, 1)
    samples = as_samples(samples)
    if samples.ndim != 2 or samples.shape[1] != len(steps):
        raise InputError(f"samples must be (runs, {len(steps)} steps); got {samples.shape}.")
    level = None if of == "mean" else np.array(checks.share("of (or 'mean')", of))
    windows = _decades(steps)
    decades = tuple((int(steps[window][0]), int(steps[window][-1])) for window in windows)
    if level is not None and not is_resolved(1 - float(level), len(samples), "limits"):
        by_decade = Estimate(*(np.full(len(windows), part) for part in UNRESOLVED))
        note = f"There is no slope: {len(samples):,} runs do not resolve the {of:g} quantile."
        return Decay(*UNRESOLVED, decades, by_decade, settled=False, note=note)

    by_run = np.ascontiguousarray(samples)  # each resample then copies whole rows
    fits = [slope_weights(np.log(steps[window])) for window in windows]

    def curve_of(rows: np.ndarray) -> np.ndarray:
        if level is None and len(rows) == len(by_run):  # a bootstrap, which then copies no runs
            return np.bincount(rows, minlength=len(rows)) @ by_run / len(rows)
        chosen = by_run.take(rows, axis=0)
        return chosen.mean(axis=0) if level is None else interpolate(np.sort(chosen, 0), level)

    def slopes_and_drift(rows: np.ndarray) -> np.ndarray:
        log_curve = np.log(curve_of(rows))
        slopes = [weights @ log_curve[window] for weights, window in zip(fits, windows)]
        drift = slopes[-1] - slopes[-2] if len(slopes) > 1 else np.nan
        return np.array([*slopes, drift])

    estimator = resample(slopes_and_drift, len(samples))
    # Its intervals are simultaneous over all entries; undo that for a single one.
    singly = estimator(max(1 - (1 - confidence) * (len(windows) + 1), 0.5))
    *_, last, drift = (Estimate(*map(float, entry)) for entry in zip(*singly))
    note = _why_unsettled(last, drift)
    return Decay(
        slope=last.value,
        low=last.low,
        high=last.high,
        decades=decades,
        by_decade=Estimate(*(part[: len(windows)] for part in estimator(confidence))),
        settled=not note,
        note=note,
    )


def exponent_within(xs: np.ndarray, band: Estimate) -> Estimate:
    """The fitted exponent, with the least and the most that any curve within the band has."""
    log_xs = np.log(xs)
    is_late = log_xs > log_xs.mean()
    flattest = np.where(is_late, band.low, band.high)
    steepest = np.where(is_late, band.high, band.low)
    with np.errstate(divide="ignore", invalid="ignore"):
        value, low, high = (slope(log_xs, np.log(y)) for y in (band.value, flattest, steepest))
    if not np.isfinite([value, low, high]).all():
        return UNRESOLVED
    return Estimate(value, low, high)


def _why_unsettled(last: Estimate, drift: Estimate) -> str:
    """`drift` is the last decade's slope less that of the decade before."""
    if not np.isfinite(last.value):
        return "There is no slope: the curve is zero, negative or infinite in the last decade."
    if not np.isfinite(drift.value):
        return "There is no earlier decade to tell whether the slope has settled."
    is_significant = drift.low > 0 or drift.high < 0
    if is_significant and abs(drift.value) > _NEGLIGIBLE_DRIFT:
        return (
            f"Not yet asymptotic: the slope moved from {last.value - drift.value:.3f} to "
            f"{last.value:.3f} over the last two decades. Run more steps."
        )
    return ""


def _decades(steps: np.ndarray) -> list[np.ndarray]:
    """Masks of the steps in each decade, counted back from the last while each has two."""
    windows = []
    top = steps.max()
    while top >= 2:
        window = (max(top // 10, 1) <= steps) & (steps <= top)
        if window.sum() < 2:
            break
        windows.insert(0, window)
        top //= 10
    if not windows:
        raise InputError("A slope needs two recorded steps in the last decade. Record more steps.")
    return windows
