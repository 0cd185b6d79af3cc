"""Martingale noise of ABC type, added to a ready problem."""

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, inner
from mcjax.problems._facts import Linearization
from mcjax.problems._heavy_tails import HeavyTail
from mcjax.problems._ready import CatalogueProblem, Function, ReadyProblem, dimension
from mcjax.stats import Hypothesis
from mcjax.theory import LinearRecursion
from mcjax.theory.pl import Constants

NO_VARIANCE = Hypothesis("noise of finite variance", "failed")


def with_noise(
    problem: ReadyProblem,
    *,
    A: float = 0.0,
    B: float = 0.0,
    C: float = 0.0,
    gaussian: bool = False,
    pareto: float | None = None,
    student: float | None = None,
) -> ReadyProblem:
    r"""Add fresh, centred noise to each gradient of a ready problem.

    The noise M has independent random signs as its entries, scaled so that

    $$|M|^2 = A \, |\nabla f(x)|^2 + B \, \mathrm{gap}(x) + C.$$

    A heavy tail of index p takes the place of the signs at the same scale, and so multiplies the
    mean of $|M|^2$ by p / (p - 2). The constants and exact answers use that true variance. For
    p <= 2 it is infinite: there is then no exact mean and no limit law, and no theorem applies.

    Args:
        problem: Any ready problem.
        A: The part of the noise that grows with the gradient, at least 0.
        B: The part that grows with the gap, at least 0.
        C: The part that stays at the optimum, at least 0.
        gaussian: Draw normal entries in place of the signs. The equality then holds in the mean,
            which is enough for `theory.pl.mean_bound` but not for the high-probability bounds.
        pareto: An index p > 1: draw symmetric entries with P(|entry| > t) = t^-p for t >= 1.
        student: An index p > 1: draw Student's entries with p degrees of freedom.

    Returns:
        The problem with the same chain, start and gap. Its constants and exact answers take the
        noise into account: each of A, B and C becomes twice the sum of its own and the noise's.

    Examples:
        >>> from mcjax import problems
        >>> problems.with_noise(problems.nonconvex_pl(), C=3).constants.C
        6.0
        >>> problems.with_noise(problems.nonconvex_pl(), C=3, student=3).constants.C
        18.0
    """
    if not isinstance(problem, ReadyProblem):
        raise InputError("with_noise takes a ready problem. Your own draws its noise in grad=.")
    A = checks.real("A", A, least=0)
    B = checks.real("B", B, least=0)
    C = checks.real("C", C, least=0)
    facts = problem.facts
    gap = problem.gap
    assert gap is not None
    d = dimension(problem)
    draw = Partial(jax.random.normal if gaussian else _random_signs)
    variance = 1.0
    cautions = ()
    tail = _heavy_tail(gaussian, pareto, student, is_silent=A == B == C == 0)
    if tail is not None:
        draw = Partial(HeavyTail.draw, tail)
        variance = tail.variance
        cautions = tail.cautions()
    has_variance = math.isfinite(variance)
    hypotheses = () if has_variance else (NO_VARIANCE,)

    own_grad = problem.grad or Partial(_gradient_of_loss, problem.loss)
    grad = _NoisyGradient(own_grad, gap, A, B, C, draw, grows=not A == B == 0)

    def find_constants() -> Constants:
        own = facts.constants
        if not has_variance:
            return dataclasses.replace(own, A=None, B=None, C=None)
        return dataclasses.replace(
            own,
            A=_of_sum(own.A, variance * A),
            B=_of_sum(own.B, variance * B),
            C=_of_sum(own.C, variance * C),
        )

    def check_variance() -> None:
        if not has_variance:
            raise InputError(
                "The noise has an infinite variance, so the mean gap is infinite and the limit "
                "is not normal. Exact answers need a tail index above 2."
            )

    def find_recursion() -> LinearRecursion:
        check_variance()
        return _noisy_recursion(facts.recursion, variance * A, variance * B, variance * C)

    def find_limit() -> Linearization:
        assert facts.find_limit is not None
        check_variance()
        own = facts.find_limit()
        return own._replace(covariance=own.covariance + variance * C / d * np.eye(d))

    # By the PL inequality, the noise's variance grows at most like this multiple of |grad f|^2.
    growth = (variance if has_variance else 1) * (A + B / (2 * facts.mu))
    noisy = dataclasses.replace(
        facts,
        find_mean_square_curvature=lambda: facts.safe_curvature + growth * facts.largest_curvature,
        find_constants=find_constants,
        hypotheses=facts.hypotheses + hypotheses,
        cautions=facts.cautions + cautions,
        has_bounded_noise=facts.has_bounded_noise and not gaussian and tail is None,
        find_recursion=None if facts.find_recursion is None else find_recursion,
        find_limit=None if facts.find_limit is None else find_limit,
        sure_gap=math.inf,
    )
    return CatalogueProblem(
        problem.chain, noisy, x0=problem.x0, grad=grad, gap=gap, metrics=problem.metrics
    )


class _NoisyGradient(eqx.Module):
    """A problem's `grad` with the noise that `with_noise` adds."""

    grad: Function
    gap: Function
    A: float
    B: float
    C: float
    draw: Function
    grows: bool = eqx.field(static=True)  # whether A or B is positive

    def __call__(self, x: PyTree, z: PyTree, key: jax.Array) -> PyTree:
        own_key, noise_key = jax.random.split(key)
        power = self.C
        if self.grows:
            value, slope = jax.value_and_grad(self.gap)(x)
            power = self.A * inner(slope, slope) + self.B * value + self.C
        flat, unflatten = ravel_pytree(as_float(self.grad(x, z, own_key)))
        return unflatten(flat + jnp.sqrt(power / len(flat)) * self.draw(noise_key, flat.shape))


def _gradient_of_loss(loss: Function, x: PyTree, z: PyTree, key: jax.Array) -> PyTree:
    return jax.grad(loss)(x, z)


def _heavy_tail(
    gaussian: bool, pareto: float | None, student: float | None, is_silent: bool
) -> HeavyTail | None:
    if pareto is None and student is None:
        return None
    if gaussian or (pareto is not None and student is not None):
        raise InputError(
            "The noise has one distribution: give only one of gaussian, pareto and student."
        )
    if is_silent:
        raise InputError("A, B and C are all 0, so the noise has no size. Give one, such as C=1.")
    if pareto is not None:
        return HeavyTail("pareto", checks.real("The tail index pareto", pareto, above=1))
    return HeavyTail("student", checks.real("The tail index student", student, above=1))


def _of_sum(own: float | None, added: float) -> float | None:
    """A constant of the sum of two terms, by |g + M|^2 <= 2 |g|^2 + 2 |M|^2."""
    return None if own is None else 2 * (own + added)


def _noisy_recursion(own: LinearRecursion, A: float, B: float, C: float) -> LinearRecursion:
    d = len(own.y0)
    # |M|^2 as a quadratic form in (y, 1).
    form = np.pad(A * own.hessian @ own.hessian + B / 2 * own.hessian, (0, 1))
    form[-1, -1] = C

    def noise(moments: np.ndarray) -> np.ndarray:
        added = np.tensordot(moments, form)[:, None, None] * np.eye(d) / d
        return added if own.noise is None else added + own.noise(moments)

    return dataclasses.replace(own, noise=noise)


def _random_signs(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jnp.where(jax.random.bits(key, shape, jnp.uint32) & 1, 1.0, -1.0)
