"""Problems that know their optimum and their constants."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import equinox as eqx
import jax
import jax.core
import numpy as np
from numpy.typing import ArrayLike

from mcjax import methods, theory
from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax._util.functions_of_k import at_steps
from mcjax._util.jax_helpers import PyTree, outline, own_settings, tracing
from mcjax.chains import FiniteChain
from mcjax.core import Chain, ControlledChain, Method, OnHost, Problem, Schedule
from mcjax.problems._cautions import step_size_cautions
from mcjax.problems._facts import Facts, Linearization, mixing_facts, summed_distance
from mcjax.problems._plain_sgd import plain_sgd
from mcjax.stats import Hypothesis
from mcjax.theory import LimitLaw, LinearRecursion
from mcjax.theory.pl import Constants

Function = Callable[..., PyTree]

_FACTS = "What a ready problem knows, such as its constants,"


class ReadyProblem(Problem):
    """A problem that knows its constants, and so has a default method, cautions and verdicts.

    The catalogue's functions return one. Construct one to give your own problem the same. The exact
    answers (`exact_mean`, `limit_law`, `averaged_covariance`, `bias` and `recursion`) are for the
    catalogue's problems that say so; others raise `InputError`.

    Args:
        chain, x0, loss, grad, gap, metrics: As for `Problem`, but `gap` is needed.
        constants: A `theory.pl.Constants`. `mu` and one of `L` and `Lg` are needed. If left out,
            `d` is taken from x0, and `t` from a finite chain.
        x_star: The minimiser, if you know it.
        f_star: The least value of the objective, if you know it.
        hypotheses: Further conditions on which your constants rest, each with whether it holds
            here. One that fails makes the theorems `not applicable`.
        bounded_noise: False if A, B and C bound the squared gradient only in the mean, as with
            Gaussian noise. The high-probability theorems then do not apply.
        certified: Say that you have proved all this, and that the gradients are unbiased in the
            long run. Otherwise reports call it declared. `studies.pathwise` tests the constants.

    Attributes:
        chain: The samples. A finite chain has its stationary distribution and mixing time in
            `chain.analysis`.
        x0: The start.
        gap: The error as a function of the iterate: `problem.gap(problem.x0)` is the first gap,
            which the bounds of `theory.pl` take as `gap0`.
        x_star: The minimiser; in the catalogue, the one of least norm. None if it is not known.
        f_star: The least value of the objective. The catalogue's problems all know it.

    Examples:
        >>> import jax.numpy as jnp, mcjax
        >>> shifts = jnp.array([-1.0, 1.0])
        >>> problem = mcjax.problems.ReadyProblem(
        ...     mcjax.chains.sticky(2, stay=0.8),
        ...     x0=1.0,
        ...     loss=lambda x, z: (x - shifts[z]) ** 2 / 2,
        ...     gap=lambda x: x**2 / 2,
        ...     constants=mcjax.theory.pl.Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2),
        ... )
        >>> problem.constants.d, round(problem.constants.t, 6)
        (1, 2.5)
    """

    x_star: PyTree
    f_star: float | None
    _default_step_size: tuple[float, float]  # a and k0
    _facts: OnHost[tuple[Facts, list]]  # with the leaves of the problem that they are about

    def __init__(
        self,
        chain: Chain | ControlledChain,
        *,
        x0: PyTree,
        loss: Function | None = None,
        grad: Function | None = None,
        gap: Function,
        metrics: Mapping[str, Function] | None = None,
        constants: Constants,
        x_star: PyTree = None,
        f_star: float | None = None,
        hypotheses: Mapping[str, bool] | None = None,
        bounded_noise: bool = True,
        certified: bool = False,
    ) -> None:
        checks.function("gap", gap, "lambda x: f(x) - f_star")
        super().__init__(
            chain, x0=x0, loss=loss, grad=grad, gap=gap, metrics=metrics, constants=constants
        )
        mu, largest_curvature = _curvatures(constants)
        certified = _check_boolean("certified", certified)
        all_hypotheses = _given_hypotheses(hypotheses or {}, certified)
        cautions = ()
        if isinstance(chain, FiniteChain):
            mixing = mixing_facts(chain)
            all_hypotheses.append(mixing.hypothesis)
            cautions = mixing.cautions
        elif isinstance(chain, ControlledChain):
            all_hypotheses.append(Hypothesis("a chain that no iterate controls", "failed"))
        x_shapes = iterate_shapes(self)

        def find_constants() -> Constants:
            t = constants.t
            if t is None and isinstance(chain, FiniteChain):
                t = summed_distance(chain)
            return dataclasses.replace(constants, d=constants.d or _size(x_shapes), t=t)

        facts = Facts(
            x_star=None if x_star is None else check_minimiser(x_star, x_shapes),
            f_star=None if f_star is None else checks.real("f_star", f_star),
            mu=mu,
            largest_curvature=largest_curvature,
            find_constants=find_constants,
            is_certified=certified,
            hypotheses=tuple(all_hypotheses),
            cautions=cautions,
            has_bounded_noise=_check_boolean("bounded_noise", bounded_noise),
            field=None if loss is None else jax.grad(loss),
        )
        self._set_facts(facts)

    def _set_facts(self, facts: Facts) -> None:
        """Keep the facts on the host, and as leaves those that a traced problem needs."""
        self._facts = OnHost((facts, self._defining_leaves()))
        self.x_star = facts.x_star
        self.f_star = facts.f_star
        a = 2 / facts.mu
        self._default_step_size = float(a), float(a * facts.largest_curvature)

    def _defining_leaves(self) -> list:
        return jax.tree.leaves((self.chain, self.x0, self.loss, self.grad, self.gap))

    def _is_as_built(self) -> bool:
        """False once `eqx.tree_at` or `jax.tree.map` has changed what the facts are about."""
        built, leaves = self._facts.get(_FACTS)[1], self._defining_leaves()
        return len(built) == len(leaves) and all(map(_is_same_leaf, built, leaves))

    @property
    def facts(self) -> Facts:
        if not self._is_as_built():
            raise InputError(
                "This ready problem was changed after it was built, so its constants and exact "
                "answers would be those of another problem. Build it again with the new start, "
                "chain or data."
            )
        return self._facts.get(_FACTS)[0]

    @property
    def constants(self) -> Constants:
        """The constants of the PL theorems."""
        return self.facts.constants

    @property
    def recursion(self) -> LinearRecursion:
        """The linear recursion behind the exact answers, for an affine field on a finite chain."""
        return self.facts.recursion

    def default_method(self) -> Method:
        """The method that `simulate` and the studies use when they are given none.

        Returns:
            SGD with the step size a / (k + k0), where a = 2 / mu, and k0 is a times the largest
            curvature, so that no step overshoots.
        """
        return methods.sgd(methods.harmonic(*self._default_step_size))

    def exact_mean(self, method: Method | None = None, *, steps: ArrayLike) -> np.ndarray:
        """The mean gap without simulation, for an affine field on a finite chain.

        It takes time in proportion to the last step: under a second for 1e5 on a small problem.

        Args:
            method: SGD without transform or projection; by default the problem's own. It may
                average, by `sgd(average=...)` or by `methods.averaged` with any start.
            steps: The steps at which the mean is wanted.

        Returns:
            E[gap] after each of `steps`; inf where it overflows.

        Examples:
            >>> import mcjax
            >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
            >>> problem.exact_mean(mcjax.sgd(lambda k: 1 / (k + 1)), steps=[1, 10, 100])
            array([0.5  , 0.05 , 0.005])
        """
        plain = plain_sgd(self.default_method() if method is None else method)
        if plain is None:
            raise InputError(
                "The exact mean is for SGD without transform or projection, as mcjax.sgd(schedule) "
                "makes it, and for its average. Simulate any other method."
            )
        sizes = functools.partial(step_sizes, plain.schedule)
        return self.recursion.mean_gap(sizes, steps, plain.average)

    def limit_law(self, method: Method | None = None) -> LimitLaw:
        """The distribution that the scaled gap tends to, by the central limit theorem.

        Args:
            method: SGD without transform or projection, with the step size a / (k + k0)^b; by
                default the problem's own. It needs 1/2 < b <= 1, and a mu > 1/2 if b = 1. It may
                average with equal weights if b < 1.

        Returns:
            The limit of (k + k0)^b gap_k. If the method averages, it is the limit of
            (k - start) gap_k: see `averaged_covariance`.

        Examples:
            >>> import mcjax
            >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
            >>> round(problem.limit_law(mcjax.sgd(mcjax.schedules.harmonic(1, 1))).mean, 6)
            0.5
        """
        plain = plain_sgd(self.default_method() if method is None else method)
        sizes = None if plain is None else methods.power_law(plain.schedule)
        if plain is None or sizes is None:
            raise InputError(
                "The limit law is known under plain SGD with a harmonic or power schedule."
            )
        hessian, covariance, jacobian = _linearization(self.facts)
        if plain.average is not None:
            _check_polyak_ruppert(plain.average, sizes)
            return theory.law_of_gap(hessian, self.averaged_covariance)
        mu = self.facts.mu
        if jacobian is None:
            return theory.limit_law(hessian, covariance, mu=mu, a=sizes.a, b=sizes.b)
        of_last = theory.last_covariance(jacobian, covariance, mu=mu, a=sizes.a, b=sizes.b)
        return theory.law_of_gap(hessian, of_last)

    @property
    def averaged_covariance(self) -> np.ndarray:
        """Polyak and Ruppert's limit of k Cov(mean of x_1..x_k), which is A^-1 S A^-T.

        A is the mean field's matrix, and S the covariance of the field at x*, summed over all
        lags. It is the limit under every step size a / (k + k0)^b with 1/2 < b < 1.
        An iterate that is a matrix counts as its `ravel()`.
        """
        hessian, covariance, jacobian = _linearization(self.facts)
        return theory.averaged_covariance(hessian if jacobian is None else jacobian, covariance)

    def bias(self, size: float) -> np.ndarray:
        """How far from the optimum SGD settles with a constant step size, for an affine field.

        It is zero for independent samples, and otherwise of the order of `size`. That of
        `methods.richardson_romberg(size)` is 2 bias(size) - bias(2 size).

        Args:
            size: The step size. One at which the mean diverges is refused. The variance can diverge
                at a smaller one, which `exact_mean` shows.

        Returns:
            The limit of E[x_k] - x*.

        Examples:
            >>> import mcjax
            >>> problem = mcjax.problems.linear(mcjax.chains.sticky(2, 0.5), A=[1, 3], b=[0, 2])
            >>> problem.bias(0.1).round(4), problem.bias(0.01).round(4)
            (array([-0.0217]), array([-0.0025]))
        """
        return theory.stationary_bias(self.recursion, checks.real("size", size, above=0))

    def cautions(self, method: Method, steps: int) -> list[str]:
        if not (self._facts.is_available and self._is_as_built()):
            return []
        facts, _ = self._facts.get(_FACTS)
        return [*facts.cautions, *step_size_cautions(facts, method, steps)]


class CatalogueProblem(ReadyProblem):
    """A ready problem whose facts mcjax has worked out, exact answers among them."""

    def __init__(
        self,
        chain: Chain | ControlledChain,
        facts: Facts,
        *,
        x0: PyTree,
        grad: Function,
        gap: Function,
        metrics: Mapping[str, Function] | None = None,
    ) -> None:
        Problem.__init__(self, chain, x0=x0, grad=grad, gap=gap, metrics=metrics)
        self._set_facts(facts)


def dimension(problem: Problem) -> int:
    """How many numbers an iterate holds."""
    return _size(iterate_shapes(problem))


def step_sizes(schedule: Schedule, steps: np.ndarray) -> np.ndarray:
    """The step size at each step, in float64. A user's schedule gets one step at a time."""
    steps = np.asarray(steps, np.float64)
    if methods.power_law(schedule) is not None:
        return np.asarray(schedule(steps))
    with jax.core.eval_context(), tracing("The schedule"):
        return at_steps(functools.partial(methods.size_at, schedule), steps)


def _is_same_leaf(built: PyTree, leaf: PyTree) -> bool:
    """Whether the leaf is the one that was built, or its copy on a device or in another dtype."""
    if leaf is built:
        return True
    if checks.is_traced(leaf) or not eqx.is_array_like(leaf) or not eqx.is_array_like(built):
        return False
    leaf = np.asarray(leaf)
    return np.array_equal(np.asarray(built).astype(leaf.dtype), leaf)


def _linearization(facts: Facts) -> Linearization:
    if facts.find_limit is None:
        raise InputError(
            "The limit law is known for quadratics on a finite chain, system identification, "
            "problems.linear, problems.td and problems.token_learning."
        )
    return facts.find_limit()


def _check_polyak_ruppert(average: theory.Average, sizes: methods.PowerLaw) -> None:
    if average.is_weighted:
        raise InputError('The limit law of an average needs equal weights: use average="uniform".')
    if not 0.5 < sizes.b < 1:
        raise InputError(
            "The limit law of an average needs the step size a / (k + k0)^b with 1/2 < b < 1; "
            f"got b = {sizes.b:g}. Use schedules.power."
        )


def iterate_shapes(problem: Problem) -> PyTree:
    with own_settings():
        return jax.eval_shape(lambda: problem.first_iterate(prng.from_seed(0)))


def _size(shapes: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def _curvatures(constants: Constants | None) -> tuple[float, float]:
    """The least and the largest curvature, which set the default step sizes."""
    if constants is None or constants.mu is None or not (constants.L or constants.Lg):
        raise InputError(
            "A ready problem takes its step sizes from its constants, which must give mu and one "
            f"of L and Lg; got {constants}. Without them, use mcjax.Problem."
        )
    return constants.mu, max(constants.L or 0, constants.Lg or 0)


def _given_hypotheses(conditions: Mapping[str, bool], is_certified: bool) -> list[Hypothesis]:
    if not isinstance(conditions, Mapping):
        raise InputError(
            "hypotheses must say of each condition whether it holds, as in "
            f"{{'a discount below 1': discount < 1}}; got {conditions!r}."
        )
    status = "certified" if is_certified else "declared"
    basic = "gradients that are unbiased in the long run"
    hypotheses = [Hypothesis(basic, status)]
    for statement, holds in conditions.items():
        holds = _check_boolean(f"The hypothesis {statement!r}", holds)
        hypotheses.append(Hypothesis(statement, status if holds else "failed"))
    return hypotheses


def _check_boolean(name: str, value: bool) -> bool:
    if np.ndim(value) != 0 or np.asarray(value).dtype != bool:
        raise InputError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_minimiser(x_star: PyTree, x_shapes: PyTree, name: str = "x_star") -> PyTree:
    """x_star in float64, if it is shaped like an iterate."""
    structure = jax.tree.structure(x_shapes)
    refusal = InputError(f"{name} must be shaped like x0, as {outline(x_shapes)}; got {x_star!r}.")
    try:
        leaves = structure.flatten_up_to(x_star)
    except ValueError:
        raise refusal from None
    arrays = [checks.finite_array(name, leaf) for leaf in leaves]
    if [array.shape for array in arrays] != [leaf.shape for leaf in jax.tree.leaves(x_shapes)]:
        raise refusal
    return structure.unflatten(arrays)
