"""Exact draws from 64 random bits. They are held as two uint32, so both precisions agree."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mcjax import _threefry


def bits64(key: jax.Array, counter: Any = 0) -> tuple[jax.Array, jax.Array]:
    """The (high, low) words for a key and each counter, from one hash."""
    if not _threefry.is_threefry(key):
        key = _threefry.as_key(*jax.random.bits(key, (2,), jnp.uint32))
    return _threefry.encrypt(key, counter)


def threshold(probability: float) -> np.ndarray:
    """The (high, low) cut that the bits are below with the given probability."""
    return np.array(divmod(min(int(probability * 2**64), 2**64 - 1), 2**32), np.uint32)


def is_below(high: Any, low: Any, cut_high: Any, cut_low: Any) -> jax.Array:
    tie = high == cut_high
    return jnp.where(tie, low, high) < jnp.where(tie, cut_low, cut_high)


def scale_bits(high: jax.Array, low: jax.Array, n: Any) -> jax.Array:
    """floor(n * bits / 2^64): uniform on range(n), each probability right to 2^-64."""
    if isinstance(n, int) and n & (n - 1) == 0:
        return ((high >> 1) >> (32 - n.bit_length())).astype(jnp.int32)
    n = jnp.asarray(n, jnp.uint32)
    carry = high * n > ~_multiply_high(low, n)
    return (_multiply_high(high, n) + carry.astype(jnp.uint32)).astype(jnp.int32)


def _multiply_high(a: jax.Array, b: jax.Array) -> jax.Array:
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a_high * b_low + ((a_low * b_low) >> 16)
    return a_high * b_high + (middle >> 16) + ((a_low * b_high + (middle & 0xFFFF)) >> 16)
