"""The exponent at which the gap decays."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mcjax import _checks
from mcjax._errors import InputError
from mcjax.stats._estimates import CONFIDENCE, Estimate, as_samples
from mcjax.stats._quantiles import interpolate
from mcjax.stats._resampling import resample, slope

_NEGLIGIBLE_DRIFT = 0.02


@dataclass(frozen=True)
class Decay:
    """The log-log slope over the last decade of steps, and over each decade.

    Attributes:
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
    steps: Any,
    samples: Any,
    *,
    of: Literal["mean"] | float = "mean",
    confidence: float = CONFIDENCE,
) -> Decay:
    """Fit the exponent of the mean, or of the quantile at level `of`, by decade.

    `steps` is `result.steps` and `samples` is `result["gap"]`. Intervals resample whole runs.
    """
    steps, samples = _checks.finite_array("steps", steps, 1), as_samples(samples)
    if samples.ndim != 2 or samples.shape[1] != len(steps):
        raise InputError(f"samples must be (runs, {len(steps)} steps); got {samples.shape}.")
    level = None if of == "mean" else np.array(_checks.share("of (or 'mean')", of))
    windows = _decades(steps)

    def slopes(rows: np.ndarray) -> np.ndarray:
        chosen = samples[rows]
        curve = chosen.mean(axis=0) if level is None else interpolate(np.sort(chosen, 0), level)
        fits = [slope(np.log(steps[window]), np.log(curve[window])) for window in windows]
        return np.array([*fits, fits[-1] - fits[-2] if len(fits) > 1 else np.nan])

    estimate = resample(slopes, len(samples))
    # `estimate` is simultaneous over all its entries; undo that for a single one.
    singly = estimate(max(1 - (1 - confidence) * (len(windows) + 1), 0.5))
    last, drift = (Estimate(*(float(part[index]) for part in singly)) for index in (-2, -1))
    note = ""
    if not np.isfinite(last.value):
        note = "There is no slope: the curve is zero, negative or infinite in the last decade."
    elif not np.isfinite(drift.value):
        note = "There is no earlier decade to tell whether the slope has settled."
    elif (drift.low > 0 or drift.high < 0) and abs(drift.value) > _NEGLIGIBLE_DRIFT:
        note = (
            f"Not yet asymptotic: the slope moved from {last.value - drift.value:.3f} to "
            f"{last.value:.3f} over the last two decades. Run more steps."
        )
    decades = tuple((int(steps[window][0]), int(steps[window][-1])) for window in windows)
    by_decade = Estimate(*(part[:-1] for part in estimate(confidence)))
    return Decay(*last, decades, by_decade, not note, note)


def _decades(steps: np.ndarray) -> list[np.ndarray]:
    windows, top = [], steps.max()
    while top >= 2 and (window := (max(top // 10, 1) <= steps) & (steps <= top)).sum() >= 2:
        windows.insert(0, window)
        top //= 10
    if not windows:
        raise InputError("A slope needs two recorded steps in the last decade. Record more steps.")
    return windows
