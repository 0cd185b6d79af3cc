"""Threefry-2x32, the cipher behind JAX's default keys.

Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p
from jax.typing import ArrayLike

Word = Any  # NumPy's or JAX's uint32, or the compiler's symbol for one

IMPL = "threefry2x32"
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def rounds(key0: Word, key1: Word, x0: Word, x1: Word) -> tuple[Word, Word]:
    """The twenty rounds as straight-line code, on anything that computes like uint32."""
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    x0 = x0 + keys[0]
    x1 = x1 + keys[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = _rotate_left(x1, bits) ^ x0
        x0 = x0 + keys[group % 3]
        x1 = x1 + (keys[(group + 1) % 3] + np.uint32(group))
    return x0, x1


def _rotate_left(word: Word, bits: int) -> Word:
    return (word << np.uint32(bits)) | (word >> np.uint32(32 - bits))


def is_threefry(key: jax.Array) -> bool:
    """Whether this is a typed key of this cipher, and not raw words or another generator's."""
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    return is_typed and str(jax.random.key_impl(key)) == IMPL


def encrypt(key: jax.Array, counter: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The two words for each pair of a key and a 32-bit counter, as `jax.random` lays them out."""
    return _encrypt(key, np.uint32(counter) if isinstance(counter, int) else counter)


@jax.jit  # so that it is traced once
def _encrypt(key: jax.Array, counter: ArrayLike) -> tuple[jax.Array, jax.Array]:
    data = jax.random.key_data(key)
    counter = jnp.asarray(counter, jnp.uint32)
    words = jnp.broadcast_arrays(data[..., 0], data[..., 1], jnp.uint32(0), counter)
    return tuple(threefry2x32_p.bind(*words))


def as_key(word0: jax.Array, word1: jax.Array) -> jax.Array:
    """The typed key that holds these two words."""
    return jax.random.wrap_key_data(jnp.stack([word0, word1], axis=-1), impl=IMPL)
