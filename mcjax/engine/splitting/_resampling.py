"""Choosing which runs of a weighted ensemble go on, and in how many copies.

A copy's weight is its parent's over the number of copies that the parent could expect, so every
weighted sum keeps its mean, whatever the rule for those numbers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax._util.jax_helpers import look_up_each
from mcjax.engine.splitting._scores import running_sums


class Copies(NamedTuple):
    parents: jax.Array
    weights: jax.Array


def resample(weights: jax.Array, claims: jax.Array, uniform: ArrayLike) -> Copies:
    """Share out the places systematically, in proportion to weight times claim."""
    size = len(weights)
    claimed = running_sums(weights * claims)
    total = jnp.maximum(claimed[-1], jnp.finfo(float).tiny * size)
    ends = (claimed * (size / total) + uniform).astype(jnp.int32)
    # The parent of a place is the number of runs whose copies all lie before it.
    ending = jnp.zeros(size, jnp.float32).at[ends[:-1]].add(1, mode="drop")
    parents = running_sums(ending).astype(jnp.int32)
    return Copies(parents, (claimed[-1] / size) / look_up_each(claims, parents))
