"""What a confidence interval from one run must offer, and those that need only the iterates."""

import abc
import functools
import math
from typing import ClassVar, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from scipy import special

from mcjax._util.jax_helpers import PyTree, look_up
from mcjax.core import Oracle
from mcjax.methods import CompensatedSum

Counts = TypeVar("Counts", jax.Array, np.ndarray)


class Step(NamedTuple):
    """What an interval is told of one step. `Interval.update` explains the fields."""

    n: jax.Array
    value: jax.Array
    mean: jax.Array
    x: PyTree
    k: jax.Array
    oracle: Oracle
    key: jax.Array
    method_key: jax.Array  # which replicas of the method share with it


class Interval(eqx.Module):
    """A confidence interval for u'x* from one run, centred on the average of u'x.

    Subclass it and pass an instance in the `intervals` of `coverage`. Declare its fields as in a
    dataclass, and write `init`, `update` and `half_width` as pure JAX functions for one run. Its
    finding is called by its attribute `name`, or else by its class.

    Examples:
        >>> import jax, jax.numpy as jnp, mcjax
        >>> class Range(mcjax.studies.Interval):
        ...     def init(self, x0, oracle):
        ...         return jnp.inf, -jnp.inf
        ...
        ...     def update(self, state, step):
        ...         return jnp.minimum(state[0], step.value), jnp.maximum(state[1], step.value)
        ...
        ...     def half_width(self, state, n, level):
        ...         return state[1] - state[0]
        >>> problem = mcjax.problems.linear(mcjax.chains.iid(2), A=[1, 1], b=[1, -1])
        >>> method = mcjax.sgd(0.5, average="uniform")
        >>> options = dict(key=jax.random.key(0), runs=100, steps=100)
        >>> mcjax.studies.coverage(problem, method, **options, intervals=[Range()])["Range"].value
        1.0
    """

    # True if `update` is also called during the burn-in, where it gets n = 1.
    sees_burn_in: ClassVar[bool] = False

    @abc.abstractmethod
    def init(self, x0: PyTree, oracle: Oracle) -> PyTree:
        """Set up a run.

        Args:
            x0: The problem's first iterate.
            oracle: The problem at k = 0.

        Returns:
            The state before any iterate is averaged, as any pytree of arrays.
        """

    @abc.abstractmethod
    def update(self, state: PyTree, step: Step) -> PyTree:
        """Take in one iterate after the burn-in.

        Args:
            state: The state so far.
            step: `step.x` is the new iterate, and `step.value` is u'x. `step.mean` is the average
                of the `step.n` values so far, with this one; n is a float. The step `step.k`,
                counted from 0, made x from the sample of `step.oracle`. `step.key` is the
                interval's own randomness.

        Returns:
            The new state, with the same structure, shapes and types.
        """

    @abc.abstractmethod
    def half_width(self, state: PyTree, n: jax.Array, level: float) -> ArrayLike:
        """How far the interval reaches to each side of the average.

        Args:
            state: The state at a recorded step.
            n: How many iterates have been averaged, as a float.
            level: The coverage to aim at, as a Python float.

        Returns:
            One number. If it is NaN or negative, the interval covers nothing.
        """


def name_of(interval: Interval) -> str:
    return getattr(interval, "name", type(interval).__name__)


class TrueCovariance(Interval):
    """The normal interval from the limit of n Var(u'x̄_n), which no single run knows."""

    variance: float

    name: ClassVar[str] = "true covariance"

    def init(self, x0: PyTree, oracle: Oracle) -> None:
        return None

    def update(self, state: None, step: Step) -> None:
        return None

    def half_width(self, state: None, n: jax.Array, level: float) -> jax.Array:
        return self.exact_half_width(n, level)

    def exact_half_width(self, n: Counts, level: float) -> Counts:
        return float(special.ndtri((1 + level) / 2)) * (self.variance / n) ** 0.5


class BatchMeans(Interval):
    """Student's interval from the means of equal batches, whose lengths differ by at most 1.

    A run keeps its running mean wherever a batch ends, for each n that is recorded.

    Attributes:
        counts: The recorded n.
        ends: The n at which any of their batches ends, in order.
        places: For each of the counts, where the ends of its batches lie in `ends`.
    """

    counts: np.ndarray
    ends: np.ndarray
    places: np.ndarray

    name: ClassVar[str] = "batch means"
    sees_burn_in: ClassVar[bool] = True  # what it keeps of that is overwritten

    def __init__(self, batches: int, counts: np.ndarray) -> None:
        ends = np.outer(counts, np.arange(1, batches + 1)) // batches
        self.counts = counts.astype(float)
        self.ends = np.unique(ends).astype(float)
        self.places = np.searchsorted(self.ends, ends).astype(np.int32)

    def init(self, x0: PyTree, oracle: Oracle) -> jax.Array:
        return jnp.zeros(len(self.ends))

    def update(self, state: jax.Array, step: Step) -> jax.Array:
        # Unlike a pointer in the state, this place is the same in all runs, so they branch as one.
        place = _first_not_below(self.ends, step.n)
        return lax.cond(
            look_up(self.ends, place) == step.n,
            lambda: lax.dynamic_update_index_in_dim(state, step.mean, place, axis=0),
            lambda: state,
        )

    def half_width(self, state: jax.Array, n: jax.Array, level: float) -> jax.Array:
        places = look_up(self.places, _first_not_below(self.counts, n))
        ends = jnp.asarray(self.ends)[places]
        means = state[places]
        deviations = jnp.diff(ends * (means - means[-1]), prepend=0.0)  # summed over each batch
        freedom = len(places) - 1
        variance = jnp.sum(deviations**2 / jnp.diff(ends, prepend=0.0)) / freedom
        return float(special.stdtrit(freedom, (1 + level) / 2)) * jnp.sqrt(variance / n)


def _first_not_below(ordered: np.ndarray, value: jax.Array) -> jax.Array:
    """The place of that entry, or else the last place, by a binary search without a loop."""
    place = jnp.uint32(0)
    length = len(ordered)
    while length > 1:
        half = length // 2
        place = jnp.where(look_up(ordered, place + (half - 1)) < value, place + half, place)
        length -= half
    return place


class _WeightedMoments(NamedTuple):
    """Those of the running means x̄_s so far, with the weights s^2."""

    centre: CompensatedSum
    squares: CompensatedSum  # the weighted sum, about the centre
    last: jax.Array


class RandomScaling(Interval):
    """The interval from V_n = n^-2 sum_s s^2 (x̄_s - x̄_n)^2, which needs no tuning.

    Expanding the square would cancel most of its digits, so the sum is Welford's.
    """

    name: ClassVar[str] = "random scaling"

    def init(self, x0: PyTree, oracle: Oracle) -> _WeightedMoments:
        zero = jnp.zeros(())
        return _WeightedMoments(CompensatedSum.of(zero), CompensatedSum.of(zero), zero)

    def update(self, state: _WeightedMoments, step: Step) -> _WeightedMoments:
        weight = step.n**2
        share = weight / _sum_of_squares(step.n)
        distance = step.mean - state.centre.total
        squares = state.squares.plus(weight * (1 - share) * distance**2)
        return _WeightedMoments(state.centre.plus(share * distance), squares, step.mean)

    def half_width(self, state: _WeightedMoments, n: jax.Array, level: float) -> jax.Array:
        shift = state.last - state.centre.total
        about_last = state.squares.total + _sum_of_squares(n) * shift**2
        return random_scaling_quantile(level) * jnp.sqrt(about_last / n**3)


def _sum_of_squares(n: jax.Array) -> jax.Array:
    return n * (n + 1) * (2 * n + 1) / 6


@functools.cache
def random_scaling_quantile(level: float) -> float:
    """The t with P(|W(1)| <= t sqrt(Q)) = level, where Q is the integral of (W(r) - r W(1))^2.

    W(1) is independent of Q, and E[exp(-s^2 Q / 2)] = sqrt(s / sinh s). Craig's formula for the
    normal tail then leaves one integral, over an angle.
    """
    from scipy import integrate, optimize  # slow to import

    def transform(angle: float, t: float) -> float:
        s = t / math.sin(angle)
        return math.exp(-s / 2) * math.sqrt(-2 * s / math.expm1(-2 * s))

    def excess(t: float) -> float:
        area, *_ = integrate.quad(transform, 0, math.pi / 2, args=(t,), epsabs=0, epsrel=1e-10)
        return 2 / math.pi * area - (1 - level)

    return float(np.asarray(optimize.brentq(excess, level / 10, 100)))
