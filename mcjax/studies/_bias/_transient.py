"""How far the mean iterate may still be from its limit while `bias` averages it.

The mean moves from x_0 to x* + bias, so the transient has the size of both: a start at the optimum
has one too.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from mcjax import stats
from mcjax._util.errors import TooLargeError
from mcjax.chains import FiniteChain
from mcjax.core import Chain, ControlledChain
from mcjax.engine import Result
from mcjax.problems import ReadyProblem

_RELAXATION_TIMES = 20  # that the advice asks for; they leave 2e-9 of the transient
_LEAST_AVERAGED = 0.1  # share of the steps, from which the average shows a rate
_RATIO_MARGIN = 5  # over the root of the runs: about three standard errors of a ratio of variances
_LEAST_DECAY = 0.05  # over all the steps, that can be told from none


class Errors(NamedTuple):
    """Vectors of one job, each as (runs, d).

    Attributes:
        first: x_0 - x*.
        errors: The average of the outputs after `start`, less x*.
        drifts: The last output less that average. Its mean is 0 once the transient is over.
    """

    first: np.ndarray
    errors: np.ndarray
    drifts: np.ndarray

    @staticmethod
    def of(result: Result) -> "Errors":
        first, errors = np.asarray(result["error"]).swapaxes(0, 1)
        last, average = (
            np.hstack([np.reshape(leaf, (len(first), -1)) for leaf in jax.tree.leaves(point)])
            for point in (result.final.x, result.final.average)
        )
        with np.errstate(invalid="ignore"):
            return Errors(first, errors, last - average)


@dataclass(frozen=True, eq=False)
class Transient:
    """SGD's transient at each step size.

    Attributes:
        stated_rates: At which it decays in each step, by the problem's constants.
        rates: Those, or the lower ones that the runs show.
        reach: How far the mean is seen or known to travel.
        scale: That of the iterates, which sets their rounding.
    """

    sizes: np.ndarray
    start: int
    steps: int
    stated_rates: np.ndarray
    rates: np.ndarray
    reach: np.ndarray
    scale: float

    @staticmethod
    def of(
        problem: ReadyProblem, sizes: np.ndarray, of_sgd: Sequence[Errors], start: int, steps: int
    ) -> "Transient":
        facts = problem.facts
        # A chain that is slower than the iterate sets the rate in place of the step size.
        slowness = sizes * facts.largest_curvature * _relaxation_time(problem.chain)
        rates = stated = facts.mu * sizes / (1 + slowness)
        if not (facts.is_certified and isinstance(problem.chain, FiniteChain)):
            rates = np.minimum(stated, [_seen_rate(each, start, steps) for each in of_sgd])
        distance = float(np.linalg.norm(of_sgd[0].first, axis=1).mean())
        reach = np.array([distance + _travelled(each, problem.chain) for each in of_sgd])
        optimum = max(np.abs(leaf).max() for leaf in jax.tree.leaves(problem.x_star))
        return Transient(sizes, start, steps, stated, rates, reach, optimum + distance)

    def remains(self, weights: Mapping[int, int]) -> np.ndarray:
        """The most that is left in a weighted sum of SGD's averages at multiples of each size."""
        share = _share_left(self.rates, self.start, self.steps)
        # The bias grows with the step size, and the runs show only the part that has built up.
        factor = sum(abs(weight) * times for times, weight in weights.items())
        with np.errstate(divide="ignore", invalid="ignore"):
            remains = factor * self.reach * share / (1 - share)
        return np.where(np.isnan(remains), np.inf, remains)

    def start_that_forgets(self, is_wanted: np.ndarray) -> int:
        """A round number of steps after which the transient at these sizes is negligible."""
        # The runs cannot tell rates below 1 / steps apart.
        rates = np.minimum(self.stated_rates, np.maximum(self.rates, 1 / self.steps))
        needed = max(_RELAXATION_TIMES / rates[is_wanted].min(), 2 * self.start, 1)
        unit = 10 ** math.floor(math.log10(needed))
        return math.ceil(needed / unit) * unit


def _share_left(rates: np.ndarray, start: int, steps: int) -> np.ndarray:
    """The mean of exp(-rate k) over the steps that are averaged."""
    spans = rates * (steps - start)
    return np.exp(-rates * start) * -np.expm1(-spans) / spans


def _seen_rate(runs: Errors, start: int, steps: int) -> float:
    """A lower limit on the rate at which the runs forget their past; inf if they do not show it.

    Averaging lowers the variance only over steps that have forgotten each other. This is the rate
    of the Ornstein-Uhlenbeck process whose variance it lowers as much.
    """
    with np.errstate(all="ignore"):
        seen = runs.errors.var(axis=0).sum() / (runs.errors + runs.drifts).var(axis=0).sum()
    if not np.isfinite(seen) or steps - start < _LEAST_AVERAGED * steps:
        return math.inf
    rates = np.geomspace(1, _LEAST_DECAY / steps, 1000)
    spans = rates * (steps - start)
    of_average = 2 * (spans + np.expm1(-spans)) / spans**2 - _share_left(rates, start, steps) ** 2
    of_last = -np.expm1(-2 * rates * steps)
    ratios = of_average / of_last
    most_seen = seen * (1 + _RATIO_MARGIN / math.sqrt(len(runs.errors)))
    # Among the lowest rates the ratio is not monotonic, and the least of them must stand for all.
    return float(np.interp(most_seen, np.minimum(ratios, ratios[-1]), rates))


def _travelled(runs: Errors, chain: Chain | ControlledChain) -> float:
    """How far from x* the mean may have been taken, by the bias or by the chain's own start."""
    with np.errstate(over="ignore", invalid="ignore"):
        _, low, high = stats.mean(runs.errors, finite=True)
        bias = np.linalg.norm(np.maximum(np.abs(low), np.abs(high)))
        if isinstance(chain, FiniteChain) and _starts_stationary(chain):
            return float(bias)
        # One unusual stretch of the chain moves an iterate about as far as the iterates spread.
        spread = np.sqrt(np.mean(np.sum((runs.errors + runs.drifts) ** 2, axis=1)))
        return float(bias + spread)


def _starts_stationary(chain: FiniteChain) -> bool:
    return chain.analysis.mixes and np.allclose(chain.start, chain.analysis.stationary, atol=0)


def _relaxation_time(chain: Chain | ControlledChain) -> float:
    """1 / spectral gap, less the one step of independent draws; 0 where it is not known."""
    if not isinstance(chain, FiniteChain) or not chain.analysis.mixes:
        return 0.0
    try:
        return 1 / max(chain.analysis.spectral_gap, np.finfo(float).eps) - 1
    except TooLargeError:
        return 0.0
