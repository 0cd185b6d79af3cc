"""Small JAX helpers for the layers that use JAX."""

import functools
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from mcjax._util.checks import is_traced
from mcjax._util.errors import InputError

PyTree = Any
_Returned = TypeVar("_Returned")

# A trace holds this, since it would take two copies of one array for two arrays.
NUMPY_COPIES_LOCK = threading.RLock()


def namespace(*arrays: Any) -> Any:
    """NumPy, unless an array is traced."""
    return jnp if any(map(is_traced, arrays)) else np


@contextmanager
def on_host() -> Iterator[None]:
    """Compute in float64, and on the CPU unless JAX_PLATFORMS leaves it out."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = None
    copies = nullcontext() if is_under_transformation() else fresh_numpy_copies()
    with jax.enable_x64(True), jax.default_device(device), own_settings(), copies:
        yield


@contextmanager
def own_settings() -> Iterator[None]:
    """Set aside those of the user's JAX settings that are not meant for mcjax's own arrays."""
    with (
        jax.transfer_guard("allow"),
        jax.threefry_partitionable(True),
        nullcontext() if is_under_transformation() else jax.set_mesh(None),
    ):
        yield


@contextmanager
def fresh_numpy_copies() -> Iterator[None]:
    """Make JAX read NumPy arrays anew, on entering and again on leaving.

    JAX converts an array once, and reuses that copy for as long as any trace holds it: also after
    the array has changed, and in the other precision. Traces and compiled code keep their copies.
    """
    _forget_numpy_copies()
    try:
        yield
    finally:
        _forget_numpy_copies()


def _forget_numpy_copies() -> None:
    """JAX's table of copies has no `clear`. An entry goes when its weak reference calls back."""
    with NUMPY_COPIES_LOCK:
        for reference in gc.get_referents(*_tables_of_numpy_copies()):
            is_of_array = isinstance(reference, weakref.ref) and isinstance(reference(), np.ndarray)
            if is_of_array and reference.__callback__ is not None:
                reference.__callback__(reference)


@functools.cache
def _tables_of_numpy_copies() -> list[object]:
    """Whatever in jaxlib refers to an array that JAX has just converted."""
    array = np.zeros(2)
    _holds_the_copy = jax.make_jaxpr(lambda: array)()

    def tables() -> list[object]:
        holders = gc.get_referrers(*weakref.getweakrefs(array))
        return [holder for holder in holders if type(holder).__name__ == "WeakKeyWeakValueCache"]

    found = tables()
    if not found and gc.get_freeze_count():  # `gc.freeze` hides objects from the search
        gc.unfreeze()
        found = tables()
        gc.freeze()
    return found


def in_this_setting(function: Callable[..., _Returned]) -> Callable[..., _Returned]:
    """The function for another thread, which would not inherit the precision and the device."""
    x64 = jax.config.jax_enable_x64  # pyright: ignore[reportAttributeAccessIssue]
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]

    def call(*arguments: Any) -> _Returned:
        with jax.enable_x64(x64), jax.default_device(device), own_settings():
            return function(*arguments)

    return call


def is_under_transformation() -> bool:
    """Whether `jit`, `vmap` or `grad` surrounds this call."""
    with jax.core.eval_context():
        outermost = core.get_opaque_trace_state()
    return core.get_opaque_trace_state() != outermost


def as_float(tree: PyTree) -> PyTree:
    """Every leaf as an array of the float type that JAX's x64 switch selects."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype=float), tree)


def as_pytree(function: Any) -> Any:
    """A callable that can cross `jax.jit` as part of an argument."""
    is_leaf = function is not None and jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_leaf else function


def look_up(table: Any, row: jax.Array) -> jax.Array:
    """table[row] for a row known to be in range, which spares the test for negative indices."""
    row = jnp.asarray(row).astype(jnp.uint32)
    return jax.lax.dynamic_index_in_dim(jnp.asarray(table), row, keepdims=False)


def look_up_each(table: jax.Array, rows: jax.Array) -> jax.Array:
    """table[rows] for rows known to be in range."""
    return table.at[rows.astype(jnp.uint32)].get(mode="promise_in_bounds")


def as_data(number: float) -> jax.Array:
    """The number as an argument of the traced program, which then serves other values too."""
    return jnp.asarray(np.array([number]))[0]  # a scalar would be written into the program


def inner(left: PyTree, right: PyTree) -> jax.Array:
    products = jax.tree.leaves(jax.tree.map(lambda a, b: jnp.sum(a * b), left, right))
    return functools.reduce(jnp.add, products)


@jax.jit  # so that it is traced once
def any_non_finite(tree: PyTree) -> jax.Array:
    found = jnp.asarray(False)
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(leaf.dtype, jnp.inexact):
            found |= ~jnp.isfinite(leaf).all()
    return found


def outline(tree: PyTree) -> str:
    """The structure, types and shapes of a pytree, for an error message."""

    def describe(leaf: jax.Array) -> str:
        return f"{jax.typeof(leaf).dtype}{list(jax.typeof(leaf).shape)}"

    return str(jax.tree.map(describe, tree)).replace("'", "")


@contextmanager
def tracing(what: str) -> Iterator[None]:
    """Explain the usual mistakes in a user's function as it is traced."""
    try:
        yield
    except (jax.errors.TracerArrayConversionError, jax.errors.TracerIntegerConversionError) as e:
        raise InputError(
            f"{what} hands a traced value to NumPy or to a list, usually by indexing a NumPy "
            "array with the chain's state. Convert the array first (table = jnp.asarray(table)) "
            "and use jax.numpy functions in place of numpy's."
        ) from e
    except jax.errors.ConcretizationTypeError as e:
        raise InputError(
            f"{what} needs the value of a traced array, as `if`, float() and math.log do. "
            "Use jnp.where, jax.lax.cond and jax.numpy functions instead."
        ) from e
