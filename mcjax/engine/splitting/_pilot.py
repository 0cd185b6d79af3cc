"""A few ensembles, run ahead and thrown away, which set the pace, the effort and the levels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcjax.engine.splitting._ensembles import LEAST_SIZE, MOST_ENSEMBLES, MOST_SIZE, Counts, Design
from mcjax.engine.splitting._levels import Levels

GROUP = 16  # ensembles
NUMBERS = range(MOST_ENSEMBLES - GROUP, MOST_ENSEMBLES)

# Of one ensemble's estimate, relative to its square. The first two give 64 ensembles a 99% interval
# whose ends differ by factors of 1.35 and 1.75. Beyond the third, a pilot's few cannot measure it.
_WANTED_VARIANCE = 0.15
_TOLERABLE_VARIANCE = 0.5
_MEASURABLE_VARIANCE = 2.0
_STEPS_PER_STRETCH = 10  # that cost as much as one resampling
_CHEAP = 2.5e7  # an ensemble's steps times its numbers; beyond that, a tolerable variance will do
_OF_FEW_PASSAGES = 2.2  # times the variance that their number alone would give
_SHORTER = 0.4  # the pace of a second pilot
_GROWTH = 4  # of the size, from each later pilot to the next
_FEW_STRETCHES = 32  # with which even the largest ensembles take only seconds
_LEAST_GAIN = 30  # in the probability that is reached, which makes that growth worth its time

_Run = Callable[[Design, range], list[Counts]]


class _Pilot(NamedTuple):
    """What a pilot found.

    Attributes:
        reach: The least probability that it resolves, or 0 if it resolves all that it found.
        variance: The largest on the way there.
    """

    design: Design
    reach: float
    variance: float

    @property
    def cost(self) -> int:
        """Of one run, in steps."""
        return int(self.design.edges[-1]) + _STEPS_PER_STRETCH * len(self.design.edges)


def design(run: _Run, down_to: float, after: int, coordinates: int) -> Design:
    """Take shorter stretches and then larger ensembles until they do, or help no more.

    Args:
        coordinates: How many numbers of a run's state are followed.
    """
    best = _pilot(run, LEAST_SIZE, 1.0, down_to)
    edges = best.design.edges
    # A window within the last stretch counts each run only once, so more runs serve it better.
    is_noisy = best.variance > _TOLERABLE_VARIANCE and np.sum(edges > after) > 1
    if len(edges) < edges[-1] and (best.reach > 0 or is_noisy):
        shorter = _pilot(run, LEAST_SIZE, _SHORTER, down_to)
        if best.reach > 0 or shorter.variance * shorter.cost < best.variance * best.cost:
            best = shorter
    while best.reach > 0 and best.design.size < MOST_SIZE:
        larger = _pilot(run, _GROWTH * best.design.size, best.design.pace, down_to)
        is_hopeless = larger.reach > max(best.reach / _LEAST_GAIN, _LEAST_GAIN * down_to)
        is_cheap = len(larger.design.edges) <= _FEW_STRETCHES
        if is_hopeless and not is_cheap:
            return best.design
        best = larger
    return best.design._replace(size=_large_enough(best, max(coordinates, 1)))


def _large_enough(pilot: _Pilot, coordinates: int) -> int:
    size, variance = pilot.design.size, pilot.variance
    while size < MOST_SIZE:
        is_cheap = 2 * size * coordinates * pilot.cost <= _CHEAP
        if variance <= (_WANTED_VARIANCE if is_cheap else _TOLERABLE_VARIANCE):
            break
        size, variance = 2 * size, variance / 2
    return size


def _pilot(run: _Run, size: int, pace: float, down_to: float) -> _Pilot:
    coarse = Levels.coarse()
    batches = run(Design(size, np.zeros(0, int), coarse, math.inf, pace), NUMBERS)
    levels = coarse.values()
    weights, squares = np.concatenate([batch.totals[:, : len(levels)] for batch in batches]).T
    probabilities = weights.mean(axis=1)
    fine = _fine_levels(levels, probabilities, down_to)
    found = slice(np.count_nonzero(probabilities))
    if not found.stop:
        return _Pilot(Design(size, batches[0].edges, fine, math.inf, pace), 0.0, 0.0)

    means = probabilities[found]
    of_passages = _OF_FEW_PASSAGES * squares[found].mean(axis=1) / means / means
    variances = np.maximum(np.var(weights[found] / means[:, None], axis=1, ddof=1), of_passages)
    # Levels lie far apart, so what holds at `down_to` is interpolated between two of them.
    depths = np.maximum.accumulate(-np.log(means))
    wanted = -math.log(down_to)
    on_the_way = np.r_[variances[depths < wanted], np.interp(wanted, depths, variances)]
    is_noisy = on_the_way > _MEASURABLE_VARIANCE
    reach = max(means[min(is_noisy.argmax(), len(means) - 1)], down_to) if is_noisy.any() else 0.0
    rarest = float(np.interp(wanted, depths, levels[found]))
    variance = min(on_the_way.max(), _MEASURABLE_VARIANCE)
    return _Pilot(Design(size, batches[0].edges, fine, rarest, pace), reach, variance)


def _fine_levels(coarse: np.ndarray, probabilities: np.ndarray, down_to: float) -> Levels:
    """From where the probability begins to fall, to some way beyond `down_to`."""
    of_diverging = probabilities[-1]
    last_sure = np.sum(probabilities > 0.999 * probabilities[0]) - 1
    first_beyond = np.sum(probabilities - of_diverging > down_to / 100) + 2
    lowest, highest = coarse[np.clip([last_sure, first_beyond], 1, len(coarse) - 1)]
    return Levels.fine(min(lowest, highest), highest)
