"""The move that all descent methods make."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax._util.jax_helpers import PyTree
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._projections import Projection


def scaled(factor: ArrayLike, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: factor * leaf, tree)


def against(
    x: CompensatedSum, field: PyTree, size: jax.Array, project: Projection | None = None
) -> CompensatedSum:
    """project(x - size * field)."""
    return x.plus(scaled(-size, field), project)


def empty_sum(like: PyTree) -> CompensatedSum:
    return CompensatedSum.of(jax.tree.map(jnp.zeros_like, like))
