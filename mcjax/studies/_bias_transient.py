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
from mcjax._errors import TooLargeError
from mcjax.chains import FiniteChain
from mcjax.core import Chain, ControlledChain
from mcjax.engine import Result
from mcjax.problems import ReadyProblem

_RELAXATION_TIMES = 20  # that the advice asks for; they leave 2e-9 of the transient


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
    """SGD's transient at each step size, taken to decay at the rate that the problem states.

    Attributes:
        reach: How far the mean is seen or known to travel, at each size.
        scale: That of the iterates, which sets their rounding.
    """

    problem: ReadyProblem
    sizes: np.ndarray
    start: int
    steps: int
    reach: np.ndarray
    scale: float

    @staticmethod
    def of(
        problem: ReadyProblem, sizes: np.ndarray, of_sgd: Sequence[Errors], start: int, steps: int
    ) -> "Transient":
        distance = float(np.linalg.norm(of_sgd[0].first, axis=1).mean())
        reach = [distance + _travelled(each, problem.chain) for each in of_sgd]
        optimum = max(np.abs(leaf).max() for leaf in jax.tree.leaves(problem.x_star))
        return Transient(problem, sizes, start, steps, np.array(reach), optimum + distance)

    def remains(self, weights: Mapping[int, int]) -> np.ndarray:
        """The most that is left in a weighted sum of SGD's averages at multiples of each size."""
        # The runs show only the part of the bias that has built up. It grows with the step size.
        shares = sum(
            abs(weight) * times * self._share_left(times * self.sizes)
            for times, weight in weights.items()
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            remains = shares * self.reach / (1 - self._share_left(self.sizes))
        return np.where(np.isnan(remains), np.inf, remains)

    def start_that_forgets(self, size: float) -> int:
        """A round number of steps after which the transient at this size is negligible."""
        needed = max(_RELAXATION_TIMES / self._rate(np.array(size)), 2 * self.start)
        unit = 10 ** math.floor(math.log10(needed))
        return math.ceil(needed / unit) * unit

    def _share_left(self, sizes: np.ndarray) -> np.ndarray:
        """The mean of exp(-rate k) over the steps that are averaged."""
        rate = self._rate(sizes)
        span = rate * (self.steps - self.start)
        return np.exp(-rate * self.start) * -np.expm1(-span) / span

    def _rate(self, sizes: np.ndarray) -> np.ndarray:
        """mu times the step size, or less if the chain is slower than the iterate."""
        facts = self.problem.facts
        slowness = sizes * facts.largest_curvature * _relaxation_time(self.problem.chain)
        return facts.mu * sizes / (1 + slowness)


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
