"""Calling users' functions once, so that a mistake shows where they are handed over."""

import functools
import inspect
from collections.abc import Callable
from typing import cast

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
        if accepts(function, len(arguments) + len(data)):
            raise
        parameters += ", data" if data else ""
        raise InputError(f"{name} must take ({parameters}): {error}") from error


def accepts(function: Callable[..., PyTree], positional: int, *keywords: str) -> bool:
    """Whether the signature allows so many positional arguments and these keywords."""
    if isinstance(function, functools.partial) and hasattr(function.func, "keywords"):
        # JAX's `Partial` hides the signature of a `functools.partial` that it wraps.
        inner = cast(functools.partial, function.func)
        bound = inner.keywords | function.keywords
        function = functools.partial(inner.func, *inner.args, *function.args, **bound)
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return True
    try:
        signature.bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def takes_state(metric: Callable[..., PyTree], positional: int) -> bool:
    """Whether a metric needs the keyword `state` beside so many positional arguments."""
    return not accepts(metric, positional) and accepts(metric, positional, "state")


def check_scalar(name: str, value: PyTree) -> None:
    is_scalar = np.isscalar(value) or getattr(value, "shape", None) == ()
    if not is_scalar or jnp.iscomplexobj(value):
        raise InputError(f"{name} must return one real number; got {outline(value)}. Sum it.")
