from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numba
import numpy as np

parallel = numba.njit(parallel=True, fastmath=True)


@dataclass
class Workload:
    """The peers return the final gap and the largest ratio of gap to envelope."""

    problem: Any
    method: Any
    envelopes: dict[str, Callable[[Any], Any]]
    jax_run: Callable[[jax.Array, int], Any]  # (key, steps), for one run
    numba_runs: Callable[[int, int], Any]  # (runs, steps)
    runs: int = 4096


def in_precision(*arrays: Any) -> list[np.ndarray]:
    """The arrays in the precision that is being timed."""
    return [np.ascontiguousarray(a, jax.dtypes.canonicalize_dtype(float)) for a in arrays]
