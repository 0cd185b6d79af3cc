"""The key of run r at step k.

The user's key is hashed once into two words (a, b). Run r at step k gets the Threefry key
(a + r, b + k). Distinct keys of a block cipher give independent streams, just as the seeds 0, 1,
2, ... do. So no two draws of a simulation share a key, and a step pays for no hash but its own.

Steps use k < 2^31 - 1. Their siblings use k + 2^31, and k = 2^32 - 1 starts the run.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax._util import checks, threefry
from mcjax._util.errors import InputError

MOST_STEPS = 2**31 - 1
MOST_RUNS = 2**32 - 1
_SALT = np.uint32(0x6D636A78)  # a counter that no split and no draw of a user reaches


def check(key: jax.Array) -> jax.Array:
    if getattr(key, "dtype", None) == np.uint32 and key.shape == (2,):
        key = jax.random.wrap_key_data(key, impl=threefry.IMPL)
    if not (isinstance(key, jax.Array) and key.shape == () and threefry.is_threefry(key)):
        raise InputError(
            "key must be one Threefry key, such as jax.random.key(0, impl='threefry2x32'); "
            f"got {key!r}. Other generators do not keep their draws under vmap."
        )
    return key


def origin(key: jax.Array) -> np.ndarray | jax.Array:
    """The words (a, b). NumPy hashes a concrete key, which saves a compilation."""
    words = jax.random.key_data(key)
    if checks.is_traced(words):
        return jnp.stack(threefry.encrypt(key, _SALT))
    first, second = np.asarray(words)[:, None]
    return np.concatenate(threefry.rounds(first, second, np.uint32(0), _SALT))


@jax.jit  # so that it is traced once
def at_step(origin: jax.Array, run: jax.Array, k: ArrayLike) -> jax.Array:
    a, b = jnp.asarray(origin)
    return threefry.as_key(a + run, b + jnp.asarray(k).astype(jnp.uint32))


@jax.jit
def at_start(origin: jax.Array, run: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The keys for the run's data and for its first state."""
    key = at_step(origin, run, np.uint32(2**32 - 1))
    return jax.random.fold_in(key, _SALT), key


@jax.jit
def sibling(key: jax.Array) -> jax.Array:
    """A second key for the same step, at the cost of no hash."""
    a, b = jax.random.key_data(key)
    return threefry.as_key(a, b + np.uint32(2**31))


@jax.jit
def for_method(key: jax.Array) -> jax.Array:
    """A third key for the same step. Its hash is only paid for if the method draws."""
    return jax.random.fold_in(key, _SALT + np.uint32(1))


@jax.jit
def for_first_oracle(key: jax.Array) -> jax.Array:
    """The key of the oracle that starts a method. The start key's sibling has drawn x_0."""
    return jax.random.fold_in(key, _SALT + np.uint32(2))


def for_agents(key: jax.Array, count: int) -> jax.Array:
    """A key for each agent. One hash serves them all, as it serves all the runs."""
    a, b = threefry.encrypt(key, _SALT + np.uint32(4))
    return threefry.as_key(a + jnp.arange(count, dtype=jnp.uint32), jnp.broadcast_to(b, count))


def from_seed(seed: int) -> jax.Array:
    """`jax.random.key(seed)`, for seeds that give the same key in both precisions."""
    words = np.array([0, checks.count("seed", seed, least=0, most=2**32 - 1)], np.uint32)
    with jax.transfer_guard("allow"):
        return jax.random.wrap_key_data(jnp.asarray(words), impl=threefry.IMPL)


def for_splitting(key: jax.Array) -> jax.Array:
    """The key of a deep tail's ensembles, or of the choice of a start's rare draw."""
    return jax.random.fold_in(key, _SALT + np.uint32(3))


def for_resampling(origin: Any, streams: Any, k: Any) -> Any:
    """Four uniform numbers for each stream at the step k, apart from all that its run draws.

    The arrays may be NumPy's or JAX's.
    """
    a, b = origin[:, None, None]
    words = a + streams[:, None], b + k.astype(np.uint32)
    bits, _ = threefry.rounds(*words, np.arange(1, 5, dtype=np.uint32)[None], _SALT)
    dropped = max(31 - jnp.finfo(float).nmant, 0)  # so that none is rounded up to 1
    return (bits >> dropped).astype(float) * 2.0 ** (dropped - 32)
