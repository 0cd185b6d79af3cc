"""The one rule for whether plain runs resolve a quantile, or a small probability."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mcjax.stats._estimates import CONFIDENCE, Estimate, error_per_side
from mcjax.stats._quantiles import upper_rank

Need = Literal["value", "limits", "precise", "paired", "ample"]

# How many runs must be expected beyond the quantile.
LEAST_RUNS_BEYOND: dict[Need, int] = {
    "value": 1,
    "limits": 1,
    "precise": 10,
    "paired": 20,
    "ample": 1000,
}
_SMALL_DELTA = 1e-3
_SLACK = 0.9999  # a delta is often the rounded 1 - level


def is_resolved(delta: float, runs: int, need: Need = "value") -> bool:
    """Whether so many plain runs resolve the 1 - delta quantile well enough for a purpose.

    Args:
        delta: The probability beyond the quantile. 0 and 1 stand for the largest and the least run.
        runs: How many plain runs there are.
        need: "value" to show the quantile beside its limits. "limits" to use it in a ratio or a
            fit, which hides its limits, so that both must be finite. "precise" to rely on the value
            alone, or on the share of runs beyond it. "paired" to compare it with another quantile.
            "ample" if splitting should have nothing to add.
    """
    if need in ("precise", "ample"):
        return bool(runs * delta >= _SLACK * LEAST_RUNS_BEYOND[need])
    rarer = min(delta, 1 - delta)
    if need == "value" and rarer == 0:
        return True
    if runs * rarer < _SLACK * LEAST_RUNS_BEYOND[need] or needs_splitting(rarer, runs):
        return False
    return need != "limits" or upper_rank(runs, 1 - rarer, error_per_side(CONFIDENCE)) < runs


def needs_splitting(delta: float, runs: int) -> bool:
    """Whether the runs are too few for a delta so small that a few more would not help."""
    return bool(0 < delta < _SLACK * _SMALL_DELTA and not is_resolved(delta, runs, "precise"))


def hide_unresolved(
    quantiles: Estimate, deltas: ArrayLike, runs: int, need: Need = "value"
) -> Estimate:
    """The 1 - delta quantiles, with NaN for each unresolved value. The limits stay.

    `deltas` is one number, or one for each place along the quantiles' first axis.
    """
    value = np.array(quantiles.value, float)
    is_hidden = [not is_resolved(delta, runs, need) for delta in np.ravel(deltas)]
    value[np.reshape(is_hidden, np.shape(deltas))] = np.nan
    return quantiles._replace(value=value[()])
