"""Exact draws from 64 random bits. They are held as two uint32, so both precisions agree."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax._util import threefry


def bits64(key: jax.Array, counter: ArrayLike = 0) -> tuple[jax.Array, jax.Array]:
    """The (high, low) words for a key and each counter, from one hash."""
    if not threefry.is_threefry(key):
        key = threefry.as_key(*jax.random.bits(key, (2,), jnp.uint32))
    return threefry.encrypt(key, counter)


def threshold(probability: float) -> np.ndarray:
    """The (high, low) cut that the bits are below with the given probability."""
    cut = min(int(probability * 2**64), 2**64 - 1)
    return np.array(divmod(cut, 2**32), np.uint32)


@jax.jit  # so that it is traced once
def is_below(high: jax.Array, low: jax.Array, cut_high: ArrayLike, cut_low: ArrayLike) -> jax.Array:
    """Whether the 64-bit number (high, low) is less than the cut."""
    is_tie = high == cut_high
    return jnp.where(is_tie, low, high) < jnp.where(is_tie, cut_low, cut_high)


def scale_bits(high: jax.Array, low: jax.Array, n: ArrayLike) -> jax.Array:
    """A uniform int32 in range(n): floor(n * bits / 2^64). Each probability is right to 2^-64."""
    if isinstance(n, int) and n & (n - 1) == 0:  # a power of two takes the top bits
        # Two shifts, since for n = 1 a single one would be by the whole word.
        return ((high >> 1) >> (32 - n.bit_length())).astype(jnp.int32)
    return _scaled(high, low, np.uint32(n) if isinstance(n, int) else n)


@jax.jit  # so that it is traced once
def _scaled(high: jax.Array, low: jax.Array, n: ArrayLike) -> jax.Array:
    n = jnp.asarray(n, jnp.uint32)
    carry = high * n > ~_multiply_high(low, n)
    return (_multiply_high(high, n) + carry.astype(jnp.uint32)).astype(jnp.int32)


def _multiply_high(a: jax.Array, b: jax.Array) -> jax.Array:
    """The high word of a * b, from products of 16-bit halves."""
    a_high = a >> 16
    a_low = a & 0xFFFF
    b_high = b >> 16
    b_low = b & 0xFFFF
    middle = a_high * b_low + ((a_low * b_low) >> 16)
    return a_high * b_high + (middle >> 16) + ((a_low * b_high + (middle & 0xFFFF)) >> 16)
