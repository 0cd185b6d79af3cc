"""The optimum and the gap of many agents: those of their kind of problem, built on them all."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Members
from mcjax.problems._facts import Facts
from mcjax.problems._least_squares import LeastSquares, parts_of_gap, quadratic_gap
from mcjax.problems._ready import Function, ReadyProblem, dimension
from mcjax.problems.approximation import half_squared_distance, stable_root, stiffness
from mcjax.problems.teams import _exact
from mcjax.problems.tokens import mean_objective
from mcjax.theory.pl import Constants


class Pooled(NamedTuple):
    """What is known of the agents' mean objective, or of their mean field.

    Attributes:
        mu: As in `Facts`.
        is_pl: Whether mu is a proved PL constant of the objective.
        curvature: What the mean field itself asks of a step size, beyond the agents' own.
        hessian: That of the gap, if the mean field is affine.
        jacobian: That of the mean field, if it is affine and not the gap's gradient.
    """

    gap: Function
    x_star: PyTree
    f_star: float | None
    mu: float
    is_pl: bool = False
    is_certified: bool = True
    curvature: float = 0.0
    hessian: np.ndarray | None = None
    jacobian: np.ndarray | None = None


def pooled(members: Sequence[ReadyProblem]) -> Pooled | None:
    """None if the joint optimum cannot be worked out."""
    for pool in (_linear, _quadratic, _convex, _of_one_optimum):
        if (whole := pool(members)) is not None:
            return whole
    return None


def unproved(members: Sequence[ReadyProblem], gap: Function, x_star: PyTree) -> Pooled:
    """The user's own gap, of which the agents' facts say nothing."""
    return Pooled(gap, x_star, None, min(each.facts.mu for each in members), is_certified=False)


def joint_facts(members: Sequence[ReadyProblem], whole: Pooled, x0: PyTree) -> Facts:
    """What is known of the team. The largest curvature is that of any agent's own steps."""
    own = [member.facts for member in members]
    constants = Constants(mu=whole.mu if whole.is_pl else None, d=dimension(members[0]))
    facts = Facts(
        x_star=whole.x_star,
        f_star=whole.f_star,
        mu=whole.mu,
        local_mu=None if whole.hessian is None else whole.mu,
        largest_curvature=max(whole.curvature, *(each.largest_curvature for each in own)),
        find_mean_square_curvature=lambda: max(each.safe_curvature for each in own),
        find_constants=lambda: constants,
        is_certified=whole.is_certified and all(each.is_certified for each in own),
        hypotheses=tuple(dict.fromkeys(one for each in own for one in each.hypotheses)),
        cautions=tuple(dict.fromkeys(one for each in own for one in each.cautions)),
        has_bounded_noise=all(each.has_bounded_noise for each in own),
    )
    hessian = whole.hessian
    if hessian is None or any(each.find_recursion is None for each in own):
        return facts
    facts.find_limit = lambda: _exact.linearization(own, whole.x_star, hessian, whole.jacobian)
    if not callable(x0):
        facts.find_recursion = lambda: _exact.recursion(own, whole.x_star, hessian, x0)
    return facts


def _linear(members: Sequence[ReadyProblem]) -> Pooled | None:
    matrices = [member.facts.mean_matrix for member in members]
    if any(matrix is None for matrix in matrices):
        return None
    matrices = np.array(matrices)
    optima = np.array([member.x_star for member in members])
    try:
        root = stable_root(
            matrices.mean(axis=0),
            np.einsum("ijk,ik->j", matrices, optima - optima[0]) / len(members),
            find_remedy=lambda: "Each agent's is stable, but their mean is not.",
        )
    except InputError as error:
        raise InputError(f"{error} To run these agents all the same, give gap=.") from None
    x_star = optima[0] + root.x_star  # which is exact if the agents agree
    return Pooled(
        Partial(half_squared_distance, x_star),
        x_star,
        f_star=0.0,
        mu=float(np.real(root.eigenvalues).min()),
        curvature=stiffness(root),
        hessian=np.eye(len(x_star)),
        jacobian=root.mean_matrix,
    )


def _quadratic(members: Sequence[ReadyProblem]) -> Pooled | None:
    """The mean of the gaps |R_i (x - x_i*)|^2 / 2 is a least-squares objective in their rows."""
    gaps = [parts for member in members if (parts := parts_of_gap(member.gap)) is not None]
    if len(gaps) < len(members):
        return None
    rows = np.vstack([root for root, _ in gaps])
    targets = np.concatenate([root @ optimum for root, optimum in gaps])
    fit = LeastSquares(rows, targets, weight=len(rows) / len(members))
    least = _mean_least_value(members)
    f_star = None if least is None else least + fit.f_star
    gap = quadratic_gap(fit.root, fit.x_star)
    return Pooled(gap, fit.x_star, f_star, fit.mu, is_pl=True, hessian=fit.root.T @ fit.root)


def _convex(members: Sequence[ReadyProblem]) -> Pooled | None:
    objective = mean_objective([member.facts for member in members])
    if objective is None:
        return None
    return Pooled(objective.gap, objective.x_star, objective.f_star, objective.ridge, is_pl=True)


def _of_one_optimum(members: Sequence[ReadyProblem]) -> Pooled | None:
    """Where every gap is 0 at one point, their mean is the mean objective less its least value."""
    x_star = members[0].x_star

    def agrees(member: ReadyProblem) -> bool:
        return member.x_star is not None and jax.tree.all(
            jax.tree.map(np.array_equal, member.x_star, x_star)
        )

    if not (all(map(agrees, members)) or all(member is members[0] for member in members)):
        return None
    gap = Partial(_mean_gap, Members([member.gap for member in members]))
    return Pooled(gap, x_star, _mean_least_value(members), min(each.facts.mu for each in members))


def _mean_gap(gaps: Members, x: PyTree) -> jax.Array:
    return gaps.map(lambda gap: gap(x)).mean()


def _mean_least_value(members: Sequence[ReadyProblem]) -> float | None:
    values = [member.f_star for member in members if member.f_star is not None]
    return float(np.mean(values)) if len(values) == len(members) else None
