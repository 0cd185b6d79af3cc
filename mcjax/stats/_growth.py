"""How a quantile c grows as its delta falls: as a + b log(1/delta)^p, or as a + b delta^-q.

An exponent fits if some curve of its family stays within the quantiles' simultaneous band. The
true one then fits whenever the band holds, however the levels depend on one another.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcjax.stats._estimates import Estimate

LEAST_LEVELS = 4  # a family has three numbers

_SLACK = 0.05  # in log(1/delta), since real tails have a slowly varying factor in front
_LOG_POWERS = np.arange(-3.995, 16, 0.01)  # without 0, whose curve is flat
_DELTA_POWERS = np.geomspace(1e-3, 10, 2000)

Family = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of exponents and logs; rising in logs


class GrowthClass(enum.StrEnum):
    SLOWER = "More slowly than log(1/delta)"
    LOGARITHM = "Like log(1/delta)"
    HIGHER_POWER = "Like a higher power of log(1/delta)"
    POWER_OF_DELTA = "Like a power of 1/delta"
    UNDECIDED = "Cannot tell"


class Growth(NamedTuple):
    """The exponents p and q, each None if none fits, and the logs on which they were fitted."""

    log_power: Estimate | None
    delta_power: Estimate | None
    logs: np.ndarray

    @property
    def growth_class(self) -> GrowthClass:
        """A range of deltas cannot tell p = 1 from 1.1, so a class covers the powers near it."""
        p = self.log_power
        q = self.delta_power
        if p is None:
            # Otherwise the slope changes less than e-fold, and the curve is all but a line.
            is_curved = q is not None and q.low * np.ptp(self.logs) >= 1
            return GrowthClass.POWER_OF_DELTA if is_curved else GrowthClass.UNDECIDED
        if p.high < 0.75:
            return GrowthClass.SLOWER
        if p.low > 1.25:
            return GrowthClass.HIGHER_POWER if q is None else GrowthClass.UNDECIDED
        return GrowthClass.LOGARITHM if p.low > 0.5 and p.high < 1.5 else GrowthClass.UNDECIDED


def growth(logs: np.ndarray, band: Estimate) -> Growth:
    """The growth of finite quantiles at increasing values of log(1/delta).

    The growth is that of the far tail, so the shallowest levels are left out until a family fits.
    """
    for first in range(len(logs) - LEAST_LEVELS + 1):
        deeper = Estimate(*(part[first:] for part in band))
        log_power = _exponent(_power_of_log, _LOG_POWERS, logs[first:], deeper)
        delta_power = _exponent(_power_of_delta, _DELTA_POWERS, logs[first:], deeper)
        if log_power is not None or delta_power is not None:
            return Growth(log_power, delta_power, logs[first:])
    return Growth(None, None, logs)


def _power_of_log(p: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return np.sign(p) * logs**p


def _power_of_delta(q: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(q * logs, 300))  # its square is still a float


def _exponent(
    family: Family, exponents: np.ndarray, logs: np.ndarray, band: Estimate
) -> Estimate | None:
    """The range of those that fit and, if it is bounded, the best of them."""
    lowest = family(exponents[:, None], np.maximum(logs - _SLACK, logs / 2))
    highest = family(exponents[:, None], logs + _SLACK)
    fitting = np.flatnonzero(_can_pass_through(lowest, highest, band))
    if not fitting.size:
        return None
    neighbours = np.r_[-np.inf, exponents, np.inf]
    low = float(neighbours[fitting[0]])
    high = float(neighbours[fitting[-1] + 2])
    if np.isinf(high - low):
        return Estimate(np.nan, low, high)
    widths = band.high - band.low + _SLACK * np.abs(np.gradient(band.value, logs))
    widths = np.maximum(widths, 1e-9 * np.ptp(band.value))
    misfits = _misfits(family(exponents[fitting, None], logs), band.value, widths**-2)
    return Estimate(float(exponents[fitting[np.argmin(misfits)]]), low, high)


def _can_pass_through(lowest: np.ndarray, highest: np.ndarray, band: Estimate) -> np.ndarray:
    """For each row, whether some a and b >= 0 give a + b highest >= low and a + b lowest <= high.

    An a exists just if every pair of levels has b (highest_i - lowest_j) >= low_i - high_j.
    """
    run = highest[:, :, None] - lowest[:, None, :]
    rise = band.low[:, None] - band.high
    with np.errstate(all="ignore"):
        slopes = rise / run
    least = slopes.max(axis=(1, 2), where=run >= 0, initial=0)
    most = slopes.min(axis=(1, 2), where=run < 0, initial=np.inf)
    return (least <= most) & (least < np.inf)


def _misfits(shapes: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the weighted sum of squares that the best a + b shape leaves."""
    weights = weights / weights.sum()
    shapes = shapes - (shapes @ weights)[:, None]
    values = values - values @ weights
    slopes = (shapes * values) @ weights / (shapes**2 @ weights)
    return (values - slopes[:, None] * shapes) ** 2 @ weights
