"""How many of the examples a chain shows to the method."""

import jax
import numpy as np

from mcjax._util.jax_helpers import on_host
from mcjax.chains import FiniteChain

_PATHS = 64
_BLOCK = 1024  # of steps that are walked at once


def visited_states(chain: FiniteChain, steps: int) -> float:
    """The mean number of distinct states in a path of this length, estimated from a few."""

    def step(states: jax.Array, keys: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(chain.step)(keys, states), states

    @jax.jit
    def walk(key: jax.Array, states: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.lax.scan(step, states, jax.random.split(key, (_BLOCK, _PATHS)))

    is_visited = np.zeros((_PATHS, chain.n), bool)
    with on_host():
        first_key, key = jax.random.split(jax.random.key(0, impl="threefry2x32"))
        states = jax.jit(jax.vmap(chain.init))(jax.random.split(first_key, _PATHS))
        for done in range(0, steps, _BLOCK):
            states, block = walk(jax.random.fold_in(key, done), states)
            is_visited[np.arange(_PATHS), np.asarray(block)[: steps - done]] = True
            if is_visited.all():
                break
    return float(is_visited.sum() / _PATHS)
