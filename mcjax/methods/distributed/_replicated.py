"""What local steps and gossip share: a copy of a method for each agent, and what they exchange."""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from mcjax._util import prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Agents, Copies, Method, Oracle, Problem, Process, Schedule, mean_over_agents
from mcjax.methods._blocks import Blocks
from mcjax.methods._sgd import SGD
from mcjax.methods._skipping import Skipping
from mcjax.methods._wrapper import Wrapper


class Costs(NamedTuple):
    """What a method spends on a problem.

    Attributes:
        samples: In each step.
        steps: From one round of communication to the next.
        messages: The vectors that are sent in each round.
    """

    samples: int
    steps: int
    messages: int


class Replicated(Wrapper):
    """A method that each agent runs for itself. Its state has the `Copies` as `agents`."""

    @abc.abstractmethod
    def costs(self, agents: int) -> Costs: ...

    def vectors(self, problem: Problem) -> int:
        """How many iterates it takes to hold what an agent sends to another."""

        def sent_and_iterates(key: jax.Array) -> PyTree:
            oracle = problem.oracle(key, problem.chain.init(key))
            copies = self.init(problem.first_iterate(key), oracle).agents
            return self._exchanged(copies.inner)[0], copies.x

        shapes = jax.eval_shape(sent_and_iterates, prng.from_seed(0))
        sent, iterates = (sum(leaf.size for leaf in jax.tree.leaves(part)) for part in shapes)
        return math.ceil(sent / iterates)

    def output(self, state: PyTree) -> PyTree:
        return mean_over_agents(jax.vmap(self.method.output)(state.agents.inner))

    def iterate(self, state: PyTree) -> PyTree:
        return mean_over_agents(state.agents.x)

    def also_recorded(self, state: PyTree) -> dict[str, PyTree]:
        return mean_over_agents(dict(jax.vmap(self.method.also_recorded)(state.agents.inner)))

    def expected_rate(self) -> Schedule | None:
        """That of SGD: the agents are a step size apart, which adds only its square to the gap."""
        return self.method.expected_rate() if isinstance(self.method, SGD) else None

    def _first_states(self, x0: PyTree, oracle: Oracle) -> PyTree:
        def start(own: Oracle, offset: PyTree) -> PyTree:
            first = x0 if offset is None else jax.tree.map(jnp.add, x0, offset)
            return self.method.init(first, own)

        agents = agents_of(oracle)
        return agents.map(start, agents.offsets)

    def _stepped(
        self, key: jax.Array, k: jax.Array, inner: PyTree, oracle: Oracle, variates: PyTree = None
    ) -> PyTree:
        """The states after each agent's own step, with its control variate if there are any."""

        def step(own: Oracle, key: jax.Array, state: PyTree, variate: PyTree) -> PyTree:
            corrected = own if variate is None else own.tilted(less=variate)
            return self.method.step(key, k, state, corrected)

        agents = agents_of(oracle)
        return agents.map(step, prng.for_agents(key, agents.size), inner, variates)

    def _copies(self, inner: PyTree) -> Copies:
        return Copies(jax.vmap(self.method.iterate)(inner), inner)

    def _exchanged(self, inner: PyTree) -> tuple[list[jax.Array], Callable[[PyTree], PyTree]]:
        """The arrays that the agents exchange, and a function that puts others in their place."""
        leaves, structure = jax.tree.flatten(inner)
        places = []

        def find(*own: jax.Array) -> None:
            place_of = {id(leaf): place for place, leaf in enumerate(own)}
            wanted = jax.tree.leaves(self.method.communicated(structure.unflatten(own)))
            places.extend(dict.fromkeys(place_of.get(id(leaf)) for leaf in wanted))

        jax.eval_shape(find, *(jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in leaves))
        if not places or None in places:
            raise InputError(
                f"The agents must exchange their iterates, but {type(self.method).__name__} "
                "computes its iterate from its state. Give it a method communicated(self, state) "
                "that returns the arrays of the state to exchange, as they are."
            )

        def replaced(arrays: list[jax.Array]) -> PyTree:
            new = dict(zip(places, arrays, strict=True))
            return structure.unflatten(new.get(place, leaf) for place, leaf in enumerate(leaves))

        return [leaves[place] for place in places], replaced


def agents_of(oracle: Oracle) -> Agents:
    if oracle.agents is None:
        raise InputError(
            "Local steps and gossip need a problem from problems.agents([problem_1, ...]). Add any "
            "noise to each agent before joining them, and put any delay inside, as in "
            "local(delayed(method, delay=4), every=10)."
        )
    return oracle.agents


def costs_of(problem: Problem | Process, method: Method | None) -> Costs:
    """What the method spends. One chain counts as a token, which is sent on after each step."""
    agents = problem.agent_count if isinstance(problem, Problem) else None
    if agents is None:
        return Costs(samples=1, steps=1, messages=1)
    kinds = Replicated, Blocks, Skipping
    for part in jax.tree.leaves(method, is_leaf=lambda node: isinstance(node, kinds)):
        if isinstance(part, Replicated):
            costs = part.costs(agents)
            return costs._replace(messages=costs.messages * part.vectors(cast(Problem, problem)))
        if isinstance(part, Blocks | Skipping):  # the agents meet only when the iterate moves
            steps = part.length if isinstance(part, Blocks) else part.every
            return Costs(samples=agents, steps=steps, messages=2 * agents)
    return Costs(samples=agents, steps=1, messages=2 * agents)
