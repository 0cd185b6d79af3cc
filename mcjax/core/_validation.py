"""Calling users' functions once, so that a slip shows where they are handed over."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, outline, tracing


def call_checked(
    name: str,
    function: Callable[..., PyTree],
    parameters: str,
    arguments: tuple[PyTree, ...],
    data: tuple[PyTree, ...],
) -> PyTree:
    """`function(*arguments, *data)`, with an error that says which parameters it must take."""
    try:
        with tracing(name):
            return function(*arguments, *data)
    except TypeError as error:
        if "positional argument" not in str(error):
            raise
        parameters += ", data" if data else ""
        raise InputError(f"{name} must take ({parameters}): {error}") from error


def check_scalar(name: str, value: PyTree) -> None:
    is_scalar = np.isscalar(value) or getattr(value, "shape", None) == ()
    if not is_scalar or jnp.iscomplexobj(value):
        raise InputError(f"{name} must return one real number; got {outline(value)}. Sum it.")
