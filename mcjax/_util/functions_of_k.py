"""The values of a user's envelope, bound or schedule at many steps."""

from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import retracing
from mcjax._util.jax_helpers import on_host

_FEWEST_STEPS = 256  # fewer are padded, since JAX compiles each operation for each length


def at_steps(function: Callable[[jax.Array], ArrayLike], steps: np.ndarray) -> np.ndarray:
    """In float64 and on the host. The function gets one step at a time, as a float."""
    steps = np.array(steps, np.float64)
    padded = np.resize(steps, _FEWEST_STEPS) if 0 < len(steps) < _FEWEST_STEPS else steps
    with on_host():
        return np.asarray(retracing.call(jax.vmap(function), padded), np.float64)[: len(steps)]
