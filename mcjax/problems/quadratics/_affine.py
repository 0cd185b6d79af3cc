"""Fields H_z (x - x*) + r_z on a finite chain."""

from collections.abc import Callable

import jax
import numpy as np
from jax.tree_util import Partial

from mcjax._util.jax_helpers import as_pytree, look_up
from mcjax.problems._facts import Field, Linearization
from mcjax.theory import LinearRecursion


def affine_field(table: np.ndarray, x_star: np.ndarray) -> Field:
    """The field whose [H_z, r_z] stand in an (n, d, d + 1) table."""
    return Partial(_affine_field, table, x_star)


def _affine_field(table: np.ndarray, x_star: np.ndarray, x: jax.Array, z: jax.Array) -> jax.Array:
    entry = look_up(table, z)
    return entry[:, :-1] @ (x - x_star) + entry[:, -1]


def without_noise(field: Field) -> Callable[[jax.Array, jax.Array, jax.Array], jax.Array]:
    """The field as a problem's `grad`, which draws nothing from its key."""
    return Partial(_ignoring_key, as_pytree(field))


def _ignoring_key(field: Field, x: jax.Array, z: jax.Array, key: jax.Array) -> jax.Array:
    return field(x, z)


def linearization(recursion: LinearRecursion) -> Linearization:
    """What the recursion's limit law needs."""
    return Linearization(recursion.hessian, recursion.long_run_covariance())
