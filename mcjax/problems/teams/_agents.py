"""Joining the problems of many agents into one."""

from collections.abc import Iterable, Sequence

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import Partial

from mcjax._util import checks, prng
from mcjax._util.errors import InputError, warn
from mcjax._util.jax_helpers import PyTree, outline, own_settings
from mcjax.core import (
    ControlledChain,
    IndependentChains,
    MeanField,
    Members,
    Problem,
    checked_start,
    consensus,
    is_sampler,
)
from mcjax.problems._ready import (
    CatalogueProblem,
    Function,
    ReadyProblem,
    check_minimiser,
    iterate_shapes,
)
from mcjax.problems.approximation import half_squared_distance
from mcjax.problems.teams._pooling import joint_facts, pooled, unproved

_MOST_COPIES = 10**6
_MANY_KINDS = 12  # of agents, each of which is compiled by itself


class Team(Problem):
    """Agents of which not all are ready problems."""

    x_star: PyTree

    def __init__(self, x_star: PyTree, **parts: PyTree) -> None:
        super().__init__(**parts)
        self.x_star = x_star


def agents(
    problems: Problem | Sequence[Problem],
    *,
    copies: int = 1,
    gap: Function | None = None,
    x_star: PyTree = None,
    x0: PyTree = None,
) -> Problem:
    r"""Many agents, each with its own problem and chain, who minimise the mean of their objectives.

    $$\min_x \; \frac{f_1(x) + \dots + f_N(x)}{N}$$

    Their chains and noises are independent, and a step takes one sample for each agent. Under a
    plain method they share one iterate, and it sees the mean of their fields. Under `methods.local`
    and `methods.gossip` each has its own, and the gap is that of their mean.

    The joint optimum is worked out if the agents are all from `linear` and `td`, all quadratics or
    least squares, all from `token_learning` with one loss, or ready problems with one optimum.

    Args:
        problems: One for each agent. Their iterates must have one shape, and so must their samples.
            Their own metrics are not recorded.
        copies: Take the problems so many times over, as `[problem] * 10` does. Each copy has draws
            of its own.
        gap: The error at the mean iterate. It is needed where the joint optimum is not known.
        x_star: The joint optimum, if you know it. Without `gap`, the gap is |x - x*|^2 / 2.
        x0: A start for all. By default each begins at its own, and a plain method at their mean. A
            random start is drawn once for all the agents of a run.

    Returns:
        A problem that also records "consensus", the agents' mean squared distance from their mean
        iterate. It is ready if they all are. Affine agents on finite chains have the `limit_law` of
        SGD on the shared iterate, and its `exact_mean` and `bias` if their joint states are few.

    Examples:
        >>> from mcjax import chains, problems
        >>> first = problems.linear(chains.sticky(2, 0.5), A=[1, 3], b=[0, 2])
        >>> second = problems.linear(chains.iid(2), A=[1, 1], b=[4, 6])
        >>> team = problems.agents([first, second])
        >>> first.x_star, second.x_star, team.x_star
        (array([0.5]), array([5.]), array([2.]))
    """
    members = _checked([problems] if isinstance(problems, Problem) else problems)
    members *= checks.count("copies", copies, most=_MOST_COPIES)
    shapes = iterate_shapes(members[0])
    start, offsets = _starts(members, x0)
    x_star = None if x_star is None else check_minimiser(x_star, shapes)
    if gap is None and x_star is not None:
        gap = Partial(half_squared_distance, x_star)
    ready = [member for member in members if isinstance(member, ReadyProblem)]
    is_ready = len(ready) == len(members)
    if gap is not None and not is_ready:
        return Team(x_star, gap=gap, x0=start, **parts_of(members, offsets))
    whole = unproved(ready, gap, x_star) if gap is not None else pooled(ready) if is_ready else None
    if whole is None:
        raise InputError(
            "The joint optimum of these agents cannot be worked out, and the mean of their own "
            "gaps is no gap. Give gap=lambda x: f(x) - f_star for the mean f of their objectives, "
            "or x_star= to measure the distance from it."
        )
    facts = joint_facts(ready, whole, start)
    return CatalogueProblem(facts=facts, x0=start, gap=whole.gap, **parts_of(members, offsets))


def parts_of(
    members: Sequence[Problem], offsets: PyTree = None, names: tuple[str, ...] | None = None
) -> dict[str, PyTree]:
    """The chain, the field and the metrics of the team, as arguments of a `Problem`."""
    distinct = {id(member): member for member in members}
    bare = {number: _sampling_only(member) for number, member in distinct.items()}
    fields = Members([bare[id(member)] for member in members])
    if len(fields.groups) > _MANY_KINDS:
        warn(
            f"These agents are of {len(fields.groups):,} kinds, and each kind is compiled by "
            "itself, which takes long. Agents are of one kind if their arrays have the same shapes "
            "and their functions are the same: define a function once, and give it each agent's "
            "numbers by jax.tree_util.Partial(function, numbers)."
        )
    return {
        "chain": IndependentChains([member.chain for member in members]),  # pyright: ignore[reportArgumentType]
        "grad": MeanField(fields, offsets, names),
        "metrics": {"consensus": consensus},
    }


def _sampling_only(member: Problem) -> Problem:
    """The problem without the parts that the team replaces, in which agents may differ freely."""
    return eqx.tree_at(
        lambda problem: (problem.x0, problem.gap, problem.metrics),
        member,
        (None, None, {}),
        is_leaf=lambda node: node is None,
    )


def _checked(problems: object) -> list[Problem]:
    if not isinstance(problems, Iterable) or not (members := list(problems)):
        raise InputError(
            "agents takes a list with a problem for each agent, as in agents([problem] * 10); "
            f"got {type(problems).__name__}."
        )
    first: dict[str, str] = {}
    seen = set()
    for place, member in enumerate(members):
        if id(member) in seen:
            continue
        seen.add(id(member))
        if (reason := _why_no_agent(member)) is not None:
            raise InputError(f"Agent {place} {reason}")
        with own_settings():
            z = jax.eval_shape(lambda: member.chain.init(prng.from_seed(0)))  # noqa: B023
        for name, shapes in (("iterates", iterate_shapes(member)), ("samples", z)):
            if (own := outline(shapes)) != first.setdefault(name, own):
                raise InputError(
                    f"The agents' {name} must have one shape, but agent 0 has {first[name]} and "
                    f"agent {place} has {own}. Give all the same features and kind of chain."
                )
    return members


def _why_no_agent(member: object) -> str | None:
    if not isinstance(member, Problem) or member.is_saddle:
        return f"must be a mcjax.Problem that minimises; got {type(member).__name__}."
    if member.agent_count is not None:
        return "is itself a team of agents. Join all their problems in one list."
    if isinstance(member.chain, ControlledChain):
        return "has a chain that its iterate steers. Give it a fixed policy, or write a Process."
    if member.data is not None:
        return "draws its data in each run. Give it fixed data, or write a Process."
    return None


def _starts(members: Sequence[Problem], x0: PyTree) -> tuple[PyTree, PyTree]:
    """The mean start, and each agent's offset from it if they differ."""
    if is_sampler(x0):
        return x0, None
    if x0 is not None:
        return check_minimiser(x0, iterate_shapes(members[0]), "The common start"), None
    starts = [member.x0 for member in members]
    if any(map(is_sampler, starts)):
        if not eqx.tree_equal(*starts):
            raise InputError("The agents draw their starts in different ways. Give one as x0=.")
        return starts[0], None
    rows = jax.tree.map(lambda *leaves: np.stack(leaves), *map(checked_start, starts))
    if all((leaf == leaf[:1]).all() for leaf in jax.tree.leaves(rows)):
        return starts[0], None
    mean = jax.tree.map(lambda leaf: leaf.mean(axis=0), rows)
    return mean, jax.tree.map(np.subtract, rows, mean)
