"""The tail of the gap without simulation, for scalar affine fields on finite chains."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from mcjax._util import checks
from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.functions_of_k import at_steps
from mcjax._util.jax_helpers import tracing
from mcjax.core import Method, Problem, Process
from mcjax.problems._plain_sgd import plain_sgd
from mcjax.problems._ready import ReadyProblem, step_sizes
from mcjax.stats import Estimate
from mcjax.theory import Crossing, LinearRecursion, ScalarField, crossing

_NODE_STEPS = 2e8  # in one recursion, over all states, unless the user chooses the points
_MOST_NODE_STEPS = 4e9
_POINTS = 2**12, 2**17  # the fewest and the most by default
_STATES_AT_HALF_SPEED = 64  # the product with the transition matrix grows like their square
_MOST_STATES = 1024
_BEYOND_BLUR = 0.01  # more than the share of a path's roundings that exceed it
_COARSER = 4
_ROUNDING = 1e-12  # of the edges, and of the probabilities' sums
_LARGEST_BLUR = 0.2
_STEEPEST = 1e4  # a larger ratio of the limits means that the grid's errors carry the estimate
_LOG_RANGE = 690  # that of the floats


@dataclass(frozen=True, eq=False, repr=False)
class ExactTail:
    """What `exact_tail` returns. Its limits allow for the grid's error, and are no intervals.

    Attributes:
        points: The size of the grid.

    Examples:
        >>> import mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
        >>> method = mcjax.sgd(lambda k: 1 / (k + 1))  # x is the mean of k random signs
        >>> tail = mcjax.exact_tail(problem, method, steps=10, after=9, envelope=lambda k: 0.5)
        >>> round(tail.constant(0.01).value, 2)  # 9 of the 10 agree with probability 0.02
        0.64
    """

    _field: ScalarField
    _unit_edges: np.ndarray  # the |x_k - x*| beyond which S > 1
    points: int

    def survival(self, c: ArrayLike) -> Estimate:
        """P(S > c). Each c takes about three recursions.

        Args:
            c: One or several positive multiples of the envelope.

        Returns:
            The probability that a run ever exceeds c * envelope, and its limits, shaped like c.
        """
        return _for_each(lambda each: self._survival(checks.real("c", each, above=0)), "c", c)

    def constant(self, delta: ArrayLike) -> Estimate:
        """The least c with P(S > c) <= delta. Each delta takes about five recursions.

        Args:
            delta: One or several probabilities that a run may ever exceed c * envelope.

        Returns:
            c with its limits, in the shape of delta.
        """
        return _for_each(lambda each: self._constant(checks.share("delta", each)), "delta", delta)

    def __repr__(self) -> str:
        return f"ExactTail({len(self._unit_edges):,} steps, {self.points:,} points)"

    def _crossing(self, c: float, points: int) -> Crossing:
        return crossing(self._field, self._unit_edges * math.sqrt(c), points // 2)

    def _survival(self, c: float) -> Estimate:
        value, blur = self._crossing(c, self.points)
        if blur > _LARGEST_BLUR:
            return Estimate(value, 0.0, 1.0)
        low, high = (
            self._crossing(c * (1 + sign * (blur + _ROUNDING)) ** 2, self.points).probability
            for sign in (1, -1)
        )
        # Steps that expand can magnify an error beyond the blur. A coarser grid shows that.
        moved = abs(self._crossing(c, self.points // _COARSER).probability - value)
        allowance = _COARSER * moved * self._field.expands + _ROUNDING * value
        allowance += _BEYOND_BLUR * abs(high - low)
        low = min(low, value) if high < _STEEPEST * low else 0.0
        return Estimate(value, max(low - allowance, 0.0), min(max(high, value) + allowance, 1.0))

    def _constant(self, delta: float) -> Estimate:
        rough = self._root(delta, self.points // (2 * _COARSER), near=0.0, stride=1.0)
        root = self._root(delta, self.points, near=rough, stride=0.01)
        if abs(root) >= _LOG_RANGE:
            value = math.inf if root > 0 else 0.0
            return Estimate(value, value, value)
        c = math.exp(root)
        blur = self._crossing(c * (1 - _tolerance(self.points)), self.points).blur
        blur += _tolerance(self.points) + min(abs(root - rough), 1) * self._field.expands
        if blur > _LARGEST_BLUR:
            return Estimate(c, 0.0, math.inf)
        return Estimate(c, c / (1 + blur) ** 2, c / (1 - blur) ** 2)

    def _root(self, delta: float, points: int, near: float, stride: float) -> float:
        """The log c at which the probability falls to delta, or the end of the floats."""

        @functools.cache
        def excess(log_c: float) -> float:
            """Nearly a straight line, so that few recursions are needed."""
            found = self._crossing(math.exp(log_c), points).probability
            return math.log(math.log(delta) / math.log(np.clip(found, 1e-300, 1 - 1e-15)))

        is_below = excess(near) > 0
        while True:
            far = float(np.clip(near + (stride if is_below else -stride), -_LOG_RANGE, _LOG_RANGE))
            if (excess(far) > 0) != is_below:
                return optimize.brentq(excess, near, far, xtol=_tolerance(points) / 2)  # pyright: ignore[reportReturnType]
            if abs(far) == _LOG_RANGE:
                return far
            near, stride = far, 3 * stride


def exact_tail(
    problem: Problem | Process,
    method: Method | None = None,
    *,
    steps: int,
    envelope: Callable[[jax.Array], ArrayLike],
    after: int = 0,
    points: int | None = None,
) -> ExactTail:
    r"""How likely the gap is to ever cross an envelope, without simulation, in one dimension.

    $$P(S > c), \qquad S = \max_{\mathrm{after} < k \le \mathrm{steps}}
    \frac{\mathrm{gap}_k}{\mathrm{envelope}(k)}.$$

    A backward recursion on a grid of iterates follows every path of the chain, so it misses no
    route and works at any depth. It can confirm a bound, which `deep_tail` cannot.

    Args:
        problem: A ready problem with one weight and an affine field on a finite chain, without
            further noise, such as `problems.quadratic` or `problems.linear` make.
        method: SGD without transform, projection or average; by default the problem's own.
        steps: The horizon.
        envelope: A positive function of k, which arrives as a float.
        after: The steps up to this one do not count.
        points: The size of the grid, which is rounded up to a power of two. The limits narrow and
            the time grows in proportion. By default a recursion takes about half a second.

    Returns:
        The tail of S, with `survival(c)` and `constant(delta)`. Their limits allow for three
        standard deviations of what the grid adds to an iterate. If some step moves iterates apart,
        they also allow for four times the difference from a coarser grid.

    Examples:
        >>> import mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
        >>> method = mcjax.sgd(lambda k: 1 / (k + 1))  # x is the mean of k random signs
        >>> tail = exact_tail(problem, method, steps=40, after=39, envelope=lambda k: 0.5)
        >>> round(tail.survival(0.95).value * 2**39, 9)  # all 40 agree
        1.0
    """
    steps = checks.count("steps", steps)
    after = checks.count("after", after, least=0, most=steps - 1)
    checks.function("envelope", envelope, "lambda k: 1 / (k + 100)")
    recursion = _scalar_recursion(problem)
    assert isinstance(problem, ReadyProblem)
    plain = plain_sgd(problem.default_method() if method is None else method)
    if plain is None or plain.average is not None:
        raise InputError(
            "The exact tail is for SGD without transform, projection or average, as "
            "mcjax.sgd(schedule) makes it. Use deep_tail for any other method."
        )
    points = _points(points, recursion.chain.n, steps)
    sizes = step_sizes(plain.schedule, np.arange(steps))
    field = ScalarField(
        matrix=recursion.chain.matrix.toarray(),
        start=recursion.start,
        slopes=recursion.hessians.ravel(),
        offsets=recursion.residuals.ravel(),
        y0=recursion.y0.item(),
        sizes=checks.finite_array("The step sizes", np.broadcast_to(sizes, steps)),
    )
    levels = np.r_[np.full(after, np.inf), _levels(envelope, after, steps)]
    edges = np.where(levels < 0, -1, np.sqrt(2 * np.abs(levels) / recursion.hessian.item()))
    return ExactTail(field, edges, points)


def _scalar_recursion(problem: Problem | Process) -> LinearRecursion:
    has_recursion = isinstance(problem, ReadyProblem) and problem.facts.find_recursion is not None
    is_scalar = has_recursion and np.size(problem.x_star) == 1  # pyright: ignore[reportAttributeAccessIssue]
    if not is_scalar or problem.recursion.noise is not None:  # pyright: ignore[reportAttributeAccessIssue]
        raise InputError(
            "The exact tail is for problems.quadratic, problems.linear and their like, with one "
            "weight and no noise but the chain's. Use deep_tail for any other problem."
        )
    return problem.recursion  # pyright: ignore[reportAttributeAccessIssue]


def _points(asked: int | None, states: int, steps: int) -> int:
    per_point = steps * states * (1 + states / _STATES_AT_HALF_SPEED)
    if asked is None:
        asked = int(np.clip(_NODE_STEPS / per_point / 1.5, *_POINTS))
        if states > _MOST_STATES or asked * per_point > _MOST_NODE_STEPS:
            raise TooLargeError(
                f"The exact tail of {steps:,} steps on {states:,} states would take minutes. "
                "Give `points` to have it all the same, or use deep_tail."
            )
    points = 1 << (checks.count("points", asked, least=64, most=2**26) - 1).bit_length()
    checks.fits_in_memory("The grid", 8.0 * states * (4 * points + states), "Take fewer points.")
    return points


def _levels(envelope: Callable[[jax.Array], ArrayLike], after: int, steps: int) -> np.ndarray:
    with tracing("The envelope"):
        levels = at_steps(envelope, np.arange(after + 1, steps + 1))
    if levels.ndim != 1:
        raise InputError(f"The envelope must give one number; got shape {levels.shape[1:]}.")
    if np.isnan(levels).any():
        raise InputError(
            f"The envelope is NaN at step {after + 1 + np.isnan(levels).argmax():,}. It must be a "
            "number at every k > after: return jnp.inf where it claims nothing."
        )
    return levels


def _tolerance(points: int) -> float:
    """Of log c, at about the width of a cell."""
    return 8 / points


def _for_each(find: Callable[[float], Estimate], name: str, given: ArrayLike) -> Estimate:
    array = checks.finite_array(name, given)
    found = np.array([find(each) for each in array.ravel().tolist()]).reshape(*array.shape, 3)
    return Estimate(
        *(part.item() if part.ndim == 0 else part for part in np.moveaxis(found, -1, 0))
    )
