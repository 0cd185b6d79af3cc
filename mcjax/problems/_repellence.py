"""A problem whose finite chain is made self-repellent."""

import dataclasses
from collections.abc import Callable

import jax

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.chains import Walker, check_finite, self_repellent
from mcjax.core import Problem
from mcjax.problems._facts import Facts, mixing_facts
from mcjax.problems._ready import CatalogueProblem, ReadyProblem
from mcjax.stats import Hypothesis

Function = Callable[..., PyTree]


def with_repellence(problem: Problem, strength: float) -> Problem:
    """The same problem, fed by `chains.self_repellent(problem.chain, strength)`.

    Args:
        problem: One on a reversible finite chain, such as a token problem.
        strength: At least 0. The larger it is, the more evenly the nodes are visited.

    Returns:
        A problem with the same objective, optimum and gap, whose functions still get the node
        alone. A ready problem stays one, but the exact answers go, and no theorem about a fixed
        chain applies.

    Examples:
        >>> from mcjax import chains, problems
        >>> problem = problems.quadratic(chains.lazy_cycle(3), [1, 1, 1], [0, 1, 5])
        >>> problems.with_repellence(problem, strength=2).x_star.round(6)
        array([2.])
    """
    if not isinstance(problem, Problem) or problem.is_saddle:
        raise InputError(
            f"with_repellence takes a Problem that minimises; got {type(problem).__name__}. For "
            "anything else, use chains.self_repellent, and read the node as z.node."
        )
    walk = self_repellent(check_finite(problem.chain), strength)
    if not isinstance(problem, ReadyProblem):
        return Problem(
            walk,
            x0=problem.x0,
            loss=_at_node(problem.loss),
            grad=_at_node(problem.grad),
            gap=problem.gap,
            metrics=problem.metrics,
            data=problem.data,
        )

    def grad(x: PyTree, z: Walker, key: jax.Array) -> PyTree:
        return problem.sampled_field(x, z.node, key)

    assert problem.gap is not None
    facts = _without_the_chain(problem)
    return CatalogueProblem(
        walk, facts, x0=problem.x0, grad=grad, gap=problem.gap, metrics=problem.metrics
    )


def _at_node(function: Function | None) -> Function | None:
    if function is None:
        return None
    return lambda x, z, *rest: function(x, z.node, *rest)


def _without_the_chain(problem: ReadyProblem) -> Facts:
    """The facts that rest only on the stationary distribution, and so no exact answer."""
    own = problem.facts
    mixing = mixing_facts(check_finite(problem.chain))
    fixed = Hypothesis("a fixed chain (this walk is steered by its visits)", "failed")
    return Facts(
        x_star=own.x_star,
        f_star=own.f_star,
        mu=own.mu,
        largest_curvature=own.largest_curvature,
        find_mean_square_curvature=own.find_mean_square_curvature,
        find_conditioning_remedy=own.find_conditioning_remedy,
        local_mu=own.local_mu,
        find_constants=lambda: dataclasses.replace(own.constants, t=None),
        is_certified=own.is_certified,
        hypotheses=(*(other for other in own.hypotheses if other != mixing.hypothesis), fixed),
        cautions=own.cautions,
        has_bounded_noise=own.has_bounded_noise,
        sure_gap=own.sure_gap,
        field=_at_node(own.field),
        mean_matrix=own.mean_matrix,
    )
