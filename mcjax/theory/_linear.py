"""Exact answers for SGD on an affine field whose coefficients follow a finite chain.

With y = x - x*, the field in state z is H_z y + r_z and the gap is y'Hy / 2. For a quadratic,
H_z is symmetric and H is its mean. The recursions need neither.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.theory._moments import STEPS_PER_CALL, MomentRecursion
from mcjax.theory.markov import Analysis

StepSizes = Callable[[np.ndarray], ArrayLike]  # of an array of steps

_CANCELLED = 1e-10  # a long-run variance, relative to that at the lag 0


class Average(NamedTuple):
    """The mean of the iterates start + 1, ..., k. Up to step `start` it is the last iterate."""

    start: int = 0
    is_weighted: bool = False  # each iterate by the step size that produced it


@dataclass(frozen=True, eq=False)
class LinearRecursion:
    r"""SGD on an affine field, as a ready problem's `recursion` describes it.

    $$y_{k+1} = y_k - \alpha_k (H_{Z_k} y_k + r_{Z_k} + M_k), \qquad
    \mathrm{gap} = y^\top H y / 2$$

    Here y is x less the minimiser, $\alpha_k$ is the step size, and $M_k$ is noise whose mean given
    the past is 0. The chain has n states, and y has d entries.

    Attributes:
        chain: The analysis of the chain.
        start: The distribution of Z_0.
        hessians: H_z, as (n, d, d).
        residuals: r_z, as (n, d).
        hessian: H, which measures the gap.
        y0: The start, less the minimiser.
        noise: Maps E[v v' 1{Z = z}], for v = (y, 1), to E[M M' 1{Z = z}]; None without noise.

    Examples:
        >>> import mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.sticky(2, 0.5), [1, 1], [1, -1])
        >>> problem.recursion.long_run_covariance().round(6)  # (1 + stay) / (1 - stay)
        array([[3.]])
    """

    chain: Analysis
    start: np.ndarray
    hessians: np.ndarray
    residuals: np.ndarray
    hessian: np.ndarray
    y0: np.ndarray
    noise: Callable[[np.ndarray], np.ndarray] | None = None
    x_size: float = 1.0

    def mean_gap(
        self,
        schedule: Callable[[np.ndarray], ArrayLike],
        steps: ArrayLike,
        average: Average | None = None,
    ) -> np.ndarray:
        """The exact mean gap, by the recursion of the second moments in each state.

        Args:
            schedule: The step sizes, as a function of a NumPy array of steps.
            steps: The steps at which the mean is wanted.
            average: Leave it out for the last iterate. For an average of the iterates, call
                `ReadyProblem.exact_mean`, which fills it in from the method.

        Returns:
            E[gap] after each of `steps`; inf where it overflows.
        """
        wanted = np.array([checks.count("A step", k, least=0) for k in np.ravel(steps)], int)
        means = np.empty(len(wanted))
        first = 0
        chunks = _sizes_and_weights(schedule, wanted.max(initial=0), average)
        for gaps in _mean_gaps(self, chunks, average, inflated=False):
            is_here = (first <= wanted) & (wanted < first + len(gaps))
            means[is_here] = gaps[wanted[is_here] - first]
            first += len(gaps)
        return means

    def poisson(self, y: ArrayLike) -> np.ndarray:
        """Solve the Poisson equation V - PV = field - mean field (Lemma 4.1 of the PL paper).

        V(y, z) adds up the field's expected errors at y over all steps of a chain that starts in z.

        Args:
            y: A point, less the minimiser.

        Returns:
            V(y, z) for each state z, as (n, d).
        """
        return self.chain.poisson(self.hessians @ np.asarray(y) + self.residuals)

    def long_run_covariance(self) -> np.ndarray:
        """The size of the noise that the central limit theorem sees.

        Returns:
            The sum over all lags of the covariances of the field at the optimum, as (d, d).
        """
        stationary = self.chain.stationary
        residuals = self.residuals
        mean_matrix = np.tensordot(stationary, self.hessians, 1)
        size = np.abs(residuals).max() + np.abs(mean_matrix).max() * self.x_size * 1e-6
        if np.abs(stationary @ residuals).max() > 1e-8 * size:
            raise InputError("The field's stationary mean does not vanish at the optimum.")
        optimum = np.zeros(len(self.y0))
        covariance = long_run_covariance(self.chain, residuals)
        if self.noise is None:
            return covariance
        moments_at_optimum = stationary[:, None, None] * np.diag(np.r_[optimum, 1])
        return covariance + self.noise(moments_at_optimum).sum(axis=0)

    @property
    def seconds_per_step(self) -> float:
        """A rough cost of `mean_gap`, for deciding how far to take it."""
        return self._moments.seconds_per_step

    @cached_property
    def _moments(self) -> MomentRecursion:
        fields = np.concatenate([self.hessians, self.residuals[..., None]], axis=2)
        square = np.pad(fields, [(0, 0), (0, 1), (0, 0)])  # maps (y, 1) to (H_z y + r_z, 0)
        return MomentRecursion(self.chain, self.start, square, self.noise, self.hessian, self.y0)


def mean_at_every_step(
    recursion: LinearRecursion, schedule: StepSizes, horizon: int, average: Average | None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean gap after 0, 1, ..., horizon steps, and a bound on its rounding error."""
    chunks = list(_sizes_and_weights(schedule, horizon, average))
    passes = [_mean_gaps(recursion, chunks, average, inflated=each) for each in (False, True)]
    with ThreadPoolExecutor() as threads:
        # A step that is too large to compile would take twice its memory on two threads.
        over = threads.map if recursion._moments.is_compiled else map
        mean, above = over(lambda gaps: np.concatenate([*gaps]), passes)
    with np.errstate(invalid="ignore"):
        return mean, np.where(np.isinf(mean), 0, np.abs(above - mean))


def long_run_covariance(chain: Analysis, values: np.ndarray) -> np.ndarray:
    """The sum over all lags of the covariances of `values[Z]`, which are centred and (n, d)."""
    weighted = values.T * chain.stationary
    over_later_steps = weighted @ chain.poisson(values)  # lags 0, 1, 2, ...
    at_lag_zero = weighted @ values
    total = over_later_steps + over_later_steps.T - at_lag_zero
    # Round a fixed cycle the lags cancel, and what rounding leaves would pass for a variance.
    cancels = np.all(np.abs(np.diag(total)) <= _CANCELLED * np.diag(at_lag_zero))
    return np.zeros_like(total) if cancels else total


def _sizes_and_weights(
    schedule: StepSizes, horizon: int, average: Average | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each step's size and its weight in the average, in chunks."""
    start, is_weighted = average or Average()
    for first in range(0, horizon, STEPS_PER_CALL):
        steps = np.arange(first, min(first + STEPS_PER_CALL, horizon), dtype=np.float64)
        sizes = np.broadcast_to(np.asarray(schedule(steps), np.float64), steps.shape)
        yield sizes, np.where(steps >= start, sizes if is_weighted else 1.0, 0.0)


def _mean_gaps(
    recursion: LinearRecursion,
    chunks: Iterable[tuple[np.ndarray, np.ndarray]],
    average: Average | None,
    *,
    inflated: bool,
) -> Iterator[np.ndarray]:
    """The mean gap at the start and after each chunk's steps; inf where it overflows."""
    moments = recursion._moments
    yield np.array([moments.first_gap])
    for gaps in moments.gaps(chunks, averages=average is not None, inflated=inflated):
        yield np.where(np.isfinite(gaps), gaps, np.inf)
