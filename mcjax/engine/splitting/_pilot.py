"""A few ensembles, run ahead and thrown away, which set the pace, the effort and the levels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcjax.engine.splitting._ensembles import LEAST_SIZE, MOST_ENSEMBLES, MOST_SIZE, Counts, Design
from mcjax.engine.splitting._levels import Levels

GROUP = 8  # ensembles
NUMBERS = range(MOST_ENSEMBLES - GROUP, MOST_ENSEMBLES)

# Of one ensemble's estimate, relative to its square. The first gives 64 ensembles a 99% interval
# whose ends differ by a factor of 1.5. Beyond the second, a pilot's few cannot measure it.
_WANTED_VARIANCE = 0.35
_MEASURABLE_VARIANCE = 2.0
_GROWTH = 4  # of the size, from one pilot to the next
_LEAST_GAIN = 30  # in the probability that is reached, which makes that growth worth its time


class _Pilot(NamedTuple):
    """What a pilot found.

    Attributes:
        reach: The least probability that it resolves, or 0 if nothing lies beyond that.
        variance: The largest on the way there.
    """

    design: Design
    reach: float
    variance: float


def design(run: Callable[[Design, range], list[Counts]], down_to: float) -> Design:
    """Take larger ensembles until they reach `down_to`, for as long as that helps."""
    best = _pilot(run, LEAST_SIZE, down_to)
    while best.reach > down_to and best.design.size < MOST_SIZE:
        larger = _pilot(run, _GROWTH * best.design.size, down_to)
        if larger.reach > max(best.reach / _LEAST_GAIN, down_to):
            return best.design
        best = larger
    doublings = math.ceil(math.log2(max(best.variance / _WANTED_VARIANCE, 1)))
    return best.design._replace(size=min(best.design.size << doublings, MOST_SIZE))


def _pilot(run: Callable[[Design, range], list[Counts]], size: int, down_to: float) -> _Pilot:
    coarse = Levels.coarse()
    batches = run(Design(size, np.zeros(0, int), coarse, math.inf), NUMBERS)
    levels = coarse.values()
    weights = np.concatenate([batch.totals[:, : len(levels), 0] for batch in batches])
    probabilities = weights.mean(axis=0)
    with np.errstate(invalid="ignore"):
        variances = np.var(weights / probabilities, axis=0, ddof=1)

    # Levels lie far apart, so what holds at `down_to` is interpolated between two of them.
    found = np.count_nonzero(probabilities)
    depths = np.maximum.accumulate(-np.log(probabilities[:found]))
    wanted = -math.log(down_to)
    is_needed = depths < wanted
    is_noisy = is_needed & (variances[:found] > _MEASURABLE_VARIANCE)
    at_wanted = np.interp(wanted, depths, variances[:found]) if found else 0.0
    variance = float(np.max(variances[:found], where=is_needed & ~is_noisy, initial=0))
    if is_noisy.any():
        reach = float(probabilities[is_noisy.argmax()])
    else:
        reach, variance = 0.0, max(variance, min(float(at_wanted), _MEASURABLE_VARIANCE))
    rarest = float(np.interp(wanted, depths, levels[:found])) if found else math.inf
    fine = _fine_levels(levels, probabilities, down_to)
    return _Pilot(Design(size, batches[0].edges, fine, rarest), reach, variance)


def _fine_levels(coarse: np.ndarray, probabilities: np.ndarray, down_to: float) -> Levels:
    """From where the probability begins to fall, to some way beyond `down_to`."""
    of_diverging = probabilities[-1]
    last_sure = np.sum(probabilities > 0.999 * probabilities[0]) - 1
    first_beyond = np.sum(probabilities - of_diverging > down_to / 100) + 2
    lowest, highest = coarse[np.clip([last_sure, first_beyond], 1, len(coarse) - 1)]
    return Levels.fine(min(lowest, highest), highest)
