"""How a sampler tells splitting where, among its random bits, its rare outcomes lie.

A sampler divides the 64-bit numbers into 2^t slots, and each slot at a cut. A rare outcome is a
short piece at one end of a slot. The *depth* of a number is how often its distance from the nearer
end can be doubled within half a slot.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching
from jax.typing import ArrayLike

_LEAST_RARE_DEPTH = 4  # plain draws find the longer pieces
_ALL = np.uint32(2**32 - 1)

_is_marking = jax.make_user_context(default_value=False)


class Depths(NamedTuple):
    """Rare outcomes lie at the depths from `least` to `most` in 2^slot_bits slots, all uint32."""

    slot_bits: ArrayLike
    least: ArrayLike
    most: ArrayLike


NONE_RARE = Depths(np.uint32(0), np.uint32(0), np.uint32(0))

mark_p = Primitive("rare_outcomes")
mark_p.def_abstract_eval(
    lambda high, *depths: high.update(
        shape=np.broadcast_shapes(*(a.shape for a in (high, *depths)))
    )
)
batching.defbroadcasting(mark_p)


@contextmanager
def marking() -> Iterator[None]:
    """Make `marked` leave an equation in the trace, which the caller must take out again."""
    with _is_marking(True):
        yield


def marked(high: jax.Array, find: Callable[[], Depths] = lambda: NONE_RARE) -> jax.Array:
    """The high word of a draw, unchanged. `find` is called only while splitting traces."""
    if not _is_marking.value:
        return high
    return mark_p.bind(high, *(jnp.broadcast_to(part, jnp.shape(high)) for part in find()))


def depths_of_cuts(
    high: ArrayLike, low: ArrayLike, slot_bits: ArrayLike, counts: ArrayLike = True
) -> Depths:
    """The depths of the short pieces that these cuts leave, of those that count."""
    slot_bits = jnp.asarray(slot_bits, jnp.uint32)
    depths = depth(jnp.asarray(high), jnp.asarray(low), slot_bits)
    is_rare = (depths >= _LEAST_RARE_DEPTH) & (depths < 63 - slot_bits) & counts
    most = jnp.max(jnp.where(is_rare, depths, 0))
    return Depths(slot_bits, jnp.min(jnp.where(is_rare, depths, most)), most)


def depth(high: jax.Array, low: jax.Array, slot_bits: jax.Array) -> jax.Array:
    """At least r for a share 2^-r of all numbers."""
    _, high, low = _from_nearer_end(high, low, slot_bits)
    return jnp.where(high == 0, 32 + lax.clz(low), lax.clz(high)) - slot_bits - 1


def deepened(
    high: jax.Array, low: jax.Array, slot_bits: jax.Array, by: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A uniform number, turned into one that is uniform among those of a depth of at least `by`."""
    flip, far_high, far_low = _from_nearer_end(high, low, slot_bits)
    # A shift by 32 or more, such as by a difference that has wrapped, gives 0.
    near_low = (far_low >> by) | (far_high << (32 - by)) | (far_high >> (by - 32))
    within = _ALL >> slot_bits
    return (high & ~within) | (((far_high >> by) ^ flip) & within), near_low ^ flip


def _from_nearer_end(
    high: jax.Array, low: jax.Array, slot_bits: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """All ones if that end is the upper, and the two words of the distance from it."""
    flip = jnp.where((high << slot_bits) >> 31 == 1, _ALL, np.uint32(0))
    return flip, (high ^ flip) & (_ALL >> slot_bits), low ^ flip
