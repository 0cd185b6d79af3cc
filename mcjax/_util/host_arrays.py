"""Arrays between JAX and NumPy, which has no type for keys."""

from typing import Any

import jax
import numpy as np


def is_key(dtype: Any) -> bool:
    return not isinstance(dtype, np.dtype) and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def as_words(array: Any) -> Any:
    """The array itself, or the words of its keys."""
    return jax.random.key_data(array) if is_key(array.dtype) else array


def to_host(array: Any) -> np.ndarray:
    """An array in NumPy; keys become their words."""
    return np.asarray(as_words(array))


def from_host(array: Any, dtype: Any) -> Any:
    return jax.random.wrap_key_data(array, dtype=dtype) if is_key(dtype) else array
