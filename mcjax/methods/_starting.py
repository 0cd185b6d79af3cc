"""Taking a method from a user, and starting it in a run."""

import jax
import numpy as np

from mcjax._util.errors import InputError
from mcjax._util.host_arrays import is_key
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Method, Oracle

_OPTAX_STATE = jax.tree_util.GetAttrKey("optax")


def check_method(method: object) -> Method:
    if isinstance(method, type) and issubclass(method, Method):
        raise InputError(f"method must be an instance: call {method.__name__}(...) first.")
    if not isinstance(method, Method):
        raise InputError(
            f"method must be a mcjax.Method, as sgd and sgda return; got {type(method).__name__}. "
            "Wrap a schedule or an Optax optimiser: mcjax.sgd(optax.adam(1e-2))."
        )
    return method


def first_state(method: Method, x0: PyTree, oracle: Oracle, key: jax.Array) -> PyTree:
    """The method's state at k = 0, in which each key is the run's own, derived from `key`."""
    paths_and_leaves, structure = jax.tree.flatten_with_path(method.init(x0, oracle))

    def own(place: int, path: tuple[object, ...], leaf: PyTree) -> PyTree:
        dtype = getattr(leaf, "dtype", None)
        is_typed = dtype is not None and is_key(dtype)
        # Optax's users also keep keys in the old way, as two words.
        is_of_words = not is_typed and dtype == np.uint32 and leaf.shape[-1:] == (2,)
        is_raw = is_of_words and _OPTAX_STATE in path
        if not (is_typed or is_raw):
            return leaf
        words = jax.random.key_data(leaf) if is_typed else leaf
        words = words ^ jax.random.bits(jax.random.fold_in(key, place), words.shape, np.uint32)
        return jax.random.wrap_key_data(words, dtype=dtype) if is_typed else words

    return structure.unflatten(own(place, *entry) for place, entry in enumerate(paths_and_leaves))
