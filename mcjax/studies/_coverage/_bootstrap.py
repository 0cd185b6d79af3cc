"""The multiplier bootstrap: replicas of a run that meet its samples with random weights."""

import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.bits import bits64
from mcjax._util.jax_helpers import PyTree, as_float
from mcjax.core import Method, Oracle, Schedule
from mcjax.studies._coverage._intervals import Interval, Step

_WORD = 32


class _Replicas(NamedTuple):
    states: PyTree  # the method's, with a leading axis
    coins: jax.Array  # a bit for each replica, in words
    steps_left: jax.Array  # in the block
    mean: jax.Array  # of the run itself


class Bootstrap(Interval):
    """The quantile of the distance between a replica's average and the run's own.

    For a whole block of steps, a replica's field is multiplied by 0 or by 2. Such a weight has
    mean 1 and variance 1, never reverses a step, and costs one random bit.

    Attributes:
        method: That of the run, whose output is the average of u'x.
        block: The length of the block that begins at step k.
    """

    name: str = eqx.field(static=True)
    method: Method
    replicas: int = eqx.field(static=True)
    block: Schedule

    sees_burn_in: ClassVar[bool] = True

    def init(self, x0: PyTree, oracle: Oracle) -> _Replicas:
        return self.copies_of(self.method.init(x0, oracle))

    def copies_of(self, first: PyTree) -> _Replicas:
        """Replicas that begin with this state of the method, and so with any keys in it."""

        def copies(leaf: jax.Array) -> jax.Array:
            return jnp.broadcast_to(leaf, (self.replicas, *jnp.shape(leaf)))

        states = jax.tree.map(copies, first)
        coins = jnp.zeros(2 * math.ceil(self.replicas / (2 * _WORD)), jnp.uint32)
        return _Replicas(states, coins, steps_left=jnp.zeros(()), mean=jnp.zeros(()))

    def update(self, state: _Replicas, step: Step) -> _Replicas:
        def moved(replica: PyTree, weight: jax.Array) -> PyTree:
            return self.method.step(step.method_key, step.k, replica, step.oracle.tilted(weight))

        begins = state.steps_left < 1
        fresh = jnp.concatenate(bits64(step.key, np.arange(len(state.coins) // 2)))
        coins = jnp.where(begins, fresh, state.coins)
        length = jnp.where(begins, as_float(self.block(as_float(step.k))), state.steps_left)
        bits = (coins[:, None] >> np.arange(_WORD, dtype=np.uint32)[None]) & 1
        weights = 2 * as_float(bits.ravel()[: self.replicas])
        return _Replicas(jax.vmap(moved)(state.states, weights), coins, length - 1, step.mean)

    def half_width(self, state: _Replicas, n: jax.Array, level: float) -> jax.Array:
        """The distance of rank level (B + 1), which covers exactly if the run is like a replica."""
        distances = jnp.abs(jax.vmap(self.method.output)(state.states) - state.mean)
        ordered = jnp.sort(jnp.where(jnp.isnan(distances), jnp.inf, distances))
        rank = round(level * (self.replicas + 1), 9)
        below = ordered[math.floor(rank) - 1]
        above = ordered[math.ceil(rank) - 1]
        return jnp.where(above == jnp.inf, above, below + rank % 1 * (above - below))


def fewest_replicas(level: float) -> int:
    """So many that the rank level (B + 1) lies between 1 and B."""
    return math.ceil(round(1 / min(level, 1 - level), 6)) - 1
