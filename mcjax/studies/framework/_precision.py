"""The precision in which a study computes, whatever JAX's global switch says."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax import backends
from mcjax._util import checks
from mcjax._util.jax_helpers import PyTree, fresh_numpy_copies
from mcjax.backends import Precision
from mcjax.core import Process


def precision_in_force() -> Precision:
    return "float64" if jax.dtypes.canonicalize_dtype(float) == "float64" else "float32"


@contextmanager
def computing_in(precision: Precision | None) -> Iterator[None]:
    """Compute in this precision, or in the device's widest, from NumPy arrays with all digits."""
    chosen = backends.widest_precision() if precision is None else precision
    is_double = checks.one_of("precision", chosen, ["float32", "float64"]) == "float64"
    with jax.enable_x64(is_double), fresh_numpy_copies():
        yield


class Widened(Process):
    """A process that was made in float32, with its state in the precision in force."""

    process: Process

    @property
    def divergence_lasts(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.process.divergence_lasts

    def data(self, key: jax.Array) -> PyTree:
        return self.process.data(key)

    def init(self, key: jax.Array, *data: PyTree) -> PyTree:
        def widened(leaf: ArrayLike) -> jax.Array:
            array = jnp.asarray(leaf)
            return array.astype(float) if array.dtype == jnp.float32 else array

        return jax.tree.map(widened, self.process.init(key, *data))

    def step(self, key: jax.Array, k: jax.Array, state: PyTree, *data: PyTree) -> PyTree:
        return self.process.step(key, k, state, *data)

    def observe(self, state: PyTree, *data: PyTree) -> Mapping[str, ArrayLike]:
        return self.process.observe(state, *data)

    def diverged(self, state: PyTree) -> jax.Array:
        return self.process.diverged(state)
