"""`Histogram.of` for many columns at once, on the device that holds the samples.

A bucket is a float64's sign, exponent and first 7 further bits. Counters for all 2^19 would
outweigh the samples. So one pass finds the binades (a sign and an exponent) that each column meets,
and a second counts in those alone. All is done in integers, since a device may lack float64 or
flush subnormals to 0.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax.backends import Array
from mcjax.stats import Histogram

_FRACTION_BITS = 7
_BINADE_BUCKETS = 2**_FRACTION_BITS
_BINADES = 2**12
_NEGATIVE = _BINADES // 2 * _BINADE_BUCKETS  # the sign's bit in a bucket
_INFINITE = _NEGATIVE - _BINADE_BUCKETS  # the bucket of +inf


def signed_buckets(samples: Array) -> jax.Array:
    """Each float's bucket, in the order of the floats: that of -x is the complement of that of x.

    As in `Histogram.of`, -0 counts as 0 and NaN as +inf.
    """
    floats = np.finfo(samples.dtype)
    integers = np.dtype(f"int{floats.bits}")
    bits = lax.bitcast_convert_type(samples, integers)
    magnitude = bits & np.iinfo(integers).max
    infinity = np.array(np.inf, floats.dtype).view(integers)

    # float64 has further exponents, so it shifts a narrower float's subnormals up to a leading 1.
    further_exponents = np.finfo(np.float64).maxexp - floats.maxexp
    shift = jnp.clip(lax.clz(magnitude) - floats.nexp, 0, further_exponents)
    leading_bits = (magnitude << shift) >> (floats.nmant - _FRACTION_BITS)
    bucket = leading_bits + (further_exponents - shift) * _BINADE_BUCKETS

    bucket = jnp.where(magnitude == 0, 0, bucket)
    bucket = jnp.where(magnitude >= infinity, _INFINITE, bucket)
    is_negative = (bits < 0) & (magnitude > 0) & (magnitude <= infinity)
    return jnp.where(is_negative, ~bucket, bucket).astype(jnp.int32)


def histograms(signed: jax.Array) -> list[Histogram]:
    """The histogram of each column of signed buckets, of shape (runs, columns)."""
    if signed.shape[1] == 0:
        return []
    is_met = _binades_met(signed)
    columns, binades = np.nonzero(np.asarray(is_met))
    room = 1 << len(binades).bit_length()  # a power of two, as each size is compiled
    counts = np.asarray(_counts_by_binade(signed, is_met, room))[: len(binades)]
    buckets = binades[:, None] * _BINADE_BUCKETS + np.arange(_BINADE_BUCKETS)

    starts = np.flatnonzero(np.diff(columns)) + 1
    return [
        Histogram(own_buckets[own_counts > 0], own_counts[own_counts > 0].astype(np.int64))
        for own_buckets, own_counts in zip(np.split(buckets, starts), np.split(counts, starts))
    ]


@jax.jit
def _binades_met(signed: jax.Array) -> jax.Array:
    """Whether a sample lies there, over (columns, binades)."""
    columns = signed.shape[1]
    counts = _bincount(_binade_places(signed), columns * _BINADES)
    return counts.reshape(columns, _BINADES) > 0


@functools.partial(jax.jit, static_argnames="room")
def _counts_by_binade(signed: jax.Array, is_met: jax.Array, room: int) -> jax.Array:
    """A row of counts for each binade that is met, in their order, and zeros up to `room` rows."""
    rows = jnp.cumsum(is_met.ravel().astype(jnp.int32)) - 1
    places = rows[_binade_places(signed)] * _BINADE_BUCKETS + _unsigned(signed) % _BINADE_BUCKETS
    return _bincount(places, room * _BINADE_BUCKETS).reshape(room, _BINADE_BUCKETS)


def _unsigned(signed: jax.Array) -> jax.Array:
    """The buckets as a `Histogram` numbers them."""
    return jnp.where(signed < 0, ~signed + _NEGATIVE, signed)


def _binade_places(signed: jax.Array) -> jax.Array:
    """Each sample's place in a flat array over (columns, binades)."""
    column = lax.broadcasted_iota(jnp.int32, signed.shape, 1)
    return column * _BINADES + _unsigned(signed) // _BINADE_BUCKETS


def _bincount(places: jax.Array, length: int) -> jax.Array:
    """How often each place below `length` occurs."""
    return jnp.zeros(length, jnp.int32).at[places].add(1)
