"""One trajectory of a decision process, under a fixed policy or one that follows Q."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from mcjax._util.bits import bits64, is_below
from mcjax._util.jax_helpers import look_up
from mcjax.chains import AliasTable, Distribution
from mcjax.core import Chain, ControlledChain
from mcjax.problems.approximation import MDP

# Each draw of a step hashes its own counter.
_FOR_START, _FOR_ACTION, _FOR_OUTCOME, _FOR_EXPLORING = range(4)


class Experience(NamedTuple):
    state: jax.Array
    action: jax.Array
    reward: jax.Array
    following: jax.Array  # the next state


def action_values(q: jax.Array, state: jax.Array, allowed: np.ndarray | None) -> jax.Array:
    """A state's row of the table, with -inf for forbidden actions. None allows all."""
    row = look_up(q, state)
    return row if allowed is None else jnp.where(look_up(allowed, state), row, -jnp.inf)


class FixedPolicy(Chain):
    """The chain of experiences. An outcome is a triple (s, a, s') that can occur."""

    start: Distribution
    policy: AliasTable  # from a state to an action
    outcomes: AliasTable  # from state * actions + action to the number of an outcome
    rewards: np.ndarray  # of each outcome
    followers: np.ndarray  # the next state of each outcome
    actions: int
    is_terminal: np.ndarray | None  # None if no state is

    def __init__(
        self, mdp: MDP, policy: np.ndarray, start: np.ndarray, is_terminal: np.ndarray
    ) -> None:
        states, self.actions = policy.shape
        probabilities = sparse.csr_array(mdp.transitions.reshape(-1, states))
        numbered = sparse.csr_array(
            (probabilities.data, np.arange(probabilities.nnz), probabilities.indptr)
        )
        self.start = Distribution(start)
        self.policy = AliasTable(sparse.csr_array(policy))
        self.outcomes = AliasTable(numbered)
        rewards = mdp.rewards[np.nonzero(mdp.transitions)]
        self.rewards = np.where(np.isneginf(rewards), 0, rewards)  # those are never drawn
        self.followers = probabilities.indices.astype(np.int32)
        self.is_terminal = is_terminal if is_terminal.any() else None

    def init(self, key: jax.Array) -> Experience:
        state = self.start.draw(*bits64(key, _FOR_START))
        return self.act(key, state, self.choose(key, state))

    def step(self, key: jax.Array, z: Experience) -> Experience:
        state = self.next_state(key, z)
        return self.act(key, state, self.choose(key, state))

    def next_state(self, key: jax.Array, z: Experience) -> jax.Array:
        """The state that z led to, or the first of a new episode if that one is terminal."""
        if self.is_terminal is None:
            return z.following
        first = self.start.draw(*bits64(key, _FOR_START))
        return jnp.where(look_up(self.is_terminal, z.following), first, z.following)

    def choose(self, key: jax.Array, state: jax.Array) -> jax.Array:
        return self.policy.draw(state, *bits64(key, _FOR_ACTION))

    def act(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Experience:
        outcome = self.outcomes.draw(state * self.actions + action, *bits64(key, _FOR_OUTCOME))
        reward = look_up(self.rewards, outcome)
        return Experience(state, action, reward, look_up(self.followers, outcome))


class EpsilonGreedy(ControlledChain):
    """Follow a fixed policy with probability epsilon; otherwise take the first action of best Q."""

    fixed: FixedPolicy
    explore_below: np.ndarray  # the cut that 64 random bits are below with probability epsilon
    allowed: np.ndarray | None  # as for `action_values`

    def init(self, key: jax.Array) -> Experience:
        return self.fixed.init(key)

    def step(self, key: jax.Array, z: Experience, x: jax.Array) -> Experience:
        state = self.fixed.next_state(key, z)
        explores = is_below(*bits64(key, _FOR_EXPLORING), *self.explore_below)
        best = jnp.argmax(action_values(x, state, self.allowed)).astype(jnp.int32)
        return self.fixed.act(key, state, jnp.where(explores, self.fixed.choose(key, state), best))
