"""Rings in a run's carry, which keep values from inside the loop until the engine reads them.

The n-th value that a ring is given lies at the place n modulo its span. So the loop must stop, and
the ring be read, whenever n reaches a multiple of the span.
"""

import itertools

import jax
import jax.numpy as jnp
from jax import lax

_SHORTEST_SPAN = 32  # the compiler would keep a shorter ring in registers


def span_near(length: int, longest: int) -> int:
    """A good span for about so many values. Rings of an even span would share their cache sets."""
    return min(max(length, _SHORTEST_SPAN), longest) | 1


def put(ring: jax.Array, number: jax.Array, value: jax.Array) -> jax.Array:
    """The ring with the value that has this number."""
    place = (number % len(ring)).astype(jnp.uint32)
    return lax.dynamic_update_index_in_dim(ring, value, place, axis=0)


def turns(numbers: range, span: int) -> list[range]:
    """The numbers in groups that a ring holds at once, side by side."""
    first_end = numbers.start - numbers.start % span + span
    ends = [numbers.start, *range(first_end, numbers.stop, span), numbers.stop]
    return list(itertools.starmap(range, itertools.pairwise(ends)))


def places(turn: range, span: int) -> slice:
    """Where the values of one turn lie."""
    first = turn.start % span
    return slice(first, first + len(turn))
