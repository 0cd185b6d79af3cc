"""Fields H_z (x - x*) + r_z on a finite chain."""

from collections.abc import Callable

import jax
import numpy as np

from mcjax._util.jax_helpers import look_up
from mcjax.problems._facts import Field, Linearization
from mcjax.theory import LinearRecursion


def affine_field(table: np.ndarray, x_star: np.ndarray) -> Field:
    """The field whose [H_z, r_z] stand in an (n, d, d + 1) table."""

    def field(x: jax.Array, z: jax.Array) -> jax.Array:
        entry = look_up(table, z)
        return entry[:, :-1] @ (x - x_star) + entry[:, -1]

    return field


def without_noise(field: Field) -> Callable[[jax.Array, jax.Array, jax.Array], jax.Array]:
    """The field as a problem's `grad`, which draws nothing from its key."""

    def grad(x: jax.Array, z: jax.Array, key: jax.Array) -> jax.Array:
        return field(x, z)

    return grad


def linearization(recursion: LinearRecursion) -> Linearization:
    """What the recursion's limit law needs."""
    return Linearization(recursion.hessian, recursion.long_run_covariance())
