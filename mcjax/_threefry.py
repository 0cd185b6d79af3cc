"""Threefry-2x32, the cipher behind JAX's default keys.

Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p

IMPL = "threefry2x32"
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def rounds(key0: Any, key1: Any, x0: Any, x1: Any) -> tuple[Any, Any]:
    """The twenty rounds as straight-line code, on anything that computes like uint32."""
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    x0, x1 = x0 + keys[0], x1 + keys[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << np.uint32(bits) | x1 >> np.uint32(32 - bits)) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + np.uint32(group))
    return x0, x1


def is_threefry(key: Any) -> bool:
    return jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and (
        str(jax.random.key_impl(key)) == IMPL
    )


def encrypt(key: jax.Array, counter: Any) -> tuple[jax.Array, jax.Array]:
    """The two words for each pair of a key and a 32-bit counter, as `jax.random` lays them out."""
    data = jax.random.key_data(key)
    counter = jnp.asarray(counter, jnp.uint32)
    words = jnp.broadcast_arrays(data[..., 0], data[..., 1], jnp.uint32(0), counter)
    return tuple(threefry2x32_p.bind(*words))


def as_key(word0: jax.Array, word1: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(jnp.stack([word0, word1], axis=-1), impl=IMPL)
