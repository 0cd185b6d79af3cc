"""Many agents as one chain and one field, in which a method can still tell them apart."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util import prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, outline
from mcjax.core._chain import Chain
from mcjax.core._stacking import stack

_LEAST_SHARED = 2**11  # entries of an array that agents read in common, if it is one object


class _Group(eqx.Module):
    """Agents of one structure, as one pytree whose leaves are common or have a row for each."""

    members: PyTree
    is_own: tuple[bool, ...] = eqx.field(static=True)  # for each leaf
    places: np.ndarray  # among all the agents

    def __init__(self, members: Sequence[PyTree], places: list[int]) -> None:
        members = [members[place] for place in places]
        are_copies = all(member is members[0] for member in members)
        versions = list(zip(*map(jax.tree.leaves, members)))
        self.is_own = tuple(not (are_copies or _is_common(*leaves)) for leaves in versions)
        self.members = jax.tree.structure(members[0]).unflatten(
            stack(leaves) if is_own else leaves[0] for leaves, is_own in zip(versions, self.is_own)
        )
        self.places = np.array(places, np.int32)

    def map(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(self.members)

        def call(rows: list[jax.Array], *arguments: PyTree) -> PyTree:
            own = iter(rows)
            chosen = (next(own) if is_own else leaf for leaf, is_own in zip(leaves, self.is_own))
            return function(structure.unflatten(chosen), *arguments)

        stacked = list(itertools.compress(leaves, self.is_own))
        return jax.vmap(call, axis_size=len(self.places))(stacked, *arguments)


class Members(eqx.Module):
    """A pytree for each agent. Those of one structure are traced once, however many they are."""

    groups: tuple[_Group, ...]
    order: np.ndarray  # each agent's place, once the groups' results are joined

    def __init__(self, members: Sequence[PyTree]) -> None:
        kinds = []
        places: list[list[int]] = []
        for place, kind in enumerate(map(_kind, members)):
            if kind not in kinds:
                kinds.append(kind)
                places.append([])
            places[kinds.index(kind)].append(place)
        self.groups = tuple(_Group(members, own) for own in places)
        self.order = np.argsort(np.concatenate(places)).astype(np.int32)

    def __len__(self) -> int:
        return self.order.shape[-1]

    def map(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """`function(member, *arguments)`, where arguments and results have a row for each agent."""
        if len(self.groups) == 1:
            return self.groups[0].map(function, *arguments)
        parts = [group.map(function, *_rows(arguments, group.places)) for group in self.groups]
        _check_alike(parts)
        return _rows(jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts), self.order)


class IndependentChains(Chain):
    """The agents' chains. Each leaf of a state has a row for each agent."""

    chains: Members
    count: int | None = eqx.field(static=True)  # the `index_count` that they share

    def __init__(self, chains: Sequence[Chain]) -> None:
        self.chains = Members(chains)
        counts = {chain.index_count() for chain in chains}
        self.count = counts.pop() if len(counts) == 1 else None

    def init(self, key: jax.Array) -> PyTree:
        keys = prng.for_agents(key, len(self.chains))
        return self.chains.map(lambda chain, key: chain.init(key), keys)

    def step(self, key: jax.Array, z: PyTree) -> PyTree:
        keys = prng.for_agents(key, len(self.chains))
        return self.chains.map(lambda chain, key, z: chain.step(key, z), keys, z)

    def index_count(self) -> int | None:
        return self.count


class Agents(NamedTuple):
    """A method's view of each agent's problem at one step.

    Attributes:
        map: `map(function, *arguments)` calls `function(oracle, *arguments)` with each agent's
            oracle. Arguments and results have a row for each agent.
        offsets: Each agent's start less the mean start; None if all start at one point.
        names: Those of agents that have any, such as the sites in a column of a table.
    """

    size: int
    map: Callable[..., PyTree]
    offsets: PyTree
    names: tuple[str, ...] | None = None

    def through(self, change: Callable[[Any], Any]) -> "Agents":
        """The same agents, each with `change(oracle)` for its oracle."""

        def for_each(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
            return self.map(lambda oracle, *own: function(change(oracle), *own), *arguments)

        return self._replace(map=for_each)


class MeanField(eqx.Module):
    """The mean of the agents' fields, as a problem's `grad`.

    The agents live here and not in a subclass of `Problem`, so that they outlast a study's making
    a new problem from the functions of the old one.
    """

    problems: Members
    offsets: PyTree
    names: tuple[str, ...] | None = eqx.field(static=True, default=None)

    def __call__(self, x: PyTree, z: PyTree, key: jax.Array) -> PyTree:
        return mean_over_agents(self.agents(key, z).map(lambda oracle: oracle.field(x)))

    def loss(self, x: PyTree, z: PyTree) -> jax.Array:
        """The mean of the agents' losses, if they all have one."""
        unused = prng.from_seed(0)
        return self.agents(unused, z).map(lambda oracle: oracle.value(x)).mean()

    def agents(self, key: jax.Array, z: PyTree) -> Agents:
        """The agents at the samples z, each with noise of its own from the key."""

        def for_each(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
            def call(problem: Any, key: jax.Array, z: PyTree, *arguments: PyTree) -> PyTree:
                return function(problem.oracle(key, z), *arguments)

            return self.problems.map(call, prng.for_agents(key, len(self.problems)), z, *arguments)

        return Agents(len(self.problems), for_each, self.offsets, self.names)


class Copies(NamedTuple):
    """What each agent keeps of a method, with a row for each agent.

    Attributes:
        x: The iterates.
        inner: The method's states.
    """

    x: PyTree
    inner: PyTree


def mean_over_agents(tree: PyTree) -> PyTree:
    """The mean of the rows, which is exactly their common value if they agree."""
    return jax.tree.map(lambda rows: rows[0] + (rows - rows[:1]).mean(axis=0), tree)


def consensus(x: PyTree, *, state: Any) -> jax.Array:
    """The agents' mean squared distance from their mean iterate; 0 if they share one iterate."""

    def is_copies(node: PyTree) -> bool:
        return isinstance(node, Copies)

    nodes = jax.tree.leaves(state.memory, is_leaf=is_copies)
    iterates = next((node.x for node in nodes if is_copies(node)), None)
    squares = (
        jnp.sum((rows - mean_over_agents(rows)[None]) ** 2) / len(rows)
        for rows in jax.tree.leaves(iterates)
    )
    return functools.reduce(jnp.add, squares, jnp.zeros(()))


def _kind(member: PyTree) -> tuple[object, list[object]]:
    """What agents must have in common to be traced as one."""
    leaves, structure = jax.tree.flatten(member)
    return structure, [np.shape(leaf) if eqx.is_array_like(leaf) else [leaf] for leaf in leaves]


def _is_common(first: Any, *others: Any) -> bool:
    """Whole numbers and flags that agree stay in Python, where they may set a shape."""
    if isinstance(first, int):
        return all(type(other) is type(first) and other == first for other in others)
    if not eqx.is_array_like(first):
        return True
    return np.size(first) >= _LEAST_SHARED and all(other is first for other in others)


def _check_alike(parts: Sequence[PyTree]) -> None:
    """Of the groups' results, only a method's states can differ in shape."""
    one, *others = (outline(jax.tree.map(lambda rows: rows[0], part)) for part in parts)
    if other := next((other for other in others if other != one), None):
        raise InputError(
            f"The method's state must have one shape for all the agents, but is {one} for some and "
            f"{other} for others. A table such as sag's needs chains with equally many states."
        )


def _rows(tree: PyTree, places: np.ndarray) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).at[places].get(mode="clip"), tree)
