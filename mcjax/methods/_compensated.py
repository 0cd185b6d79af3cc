"""Sums that do not stall in float32.

A float32 iterate stops moving once a step is below half a unit in its last place. Kahan's
summation keeps what each addition loses, and adds it to the next.
"""

import jax
import jax.numpy as jnp

from mcjax._jax import PyTree


def no_loss(total: PyTree) -> PyTree:
    """The loss that a sum starts with; None in float64, which needs no compensation."""
    is_double = all(leaf.dtype == jnp.float64 for leaf in jax.tree.leaves(total))
    return None if is_double else jax.tree.map(jnp.zeros_like, total)


def add(total: PyTree, lost: PyTree, increment: PyTree) -> tuple[PyTree, PyTree]:
    """The new total and what rounding lost of it."""
    if lost is None:
        return jax.tree.map(jnp.add, total, increment), None
    increment = jax.tree.map(jnp.add, increment, lost)
    new = jax.tree.map(jnp.add, total, increment)
    return new, jax.tree.map(lambda old, new, step: step - (new - old), total, new, increment)
