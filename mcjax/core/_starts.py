"""The first iterate, as users give it."""

import equinox as eqx
import jax
import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, as_pytree


def is_sampler(x0: PyTree) -> bool:
    """Whether x0 is a function of a key, and not a callable model whose arrays are the iterate."""
    return callable(x0) and not isinstance(x0, eqx.Module)


def checked_start(x0: PyTree) -> PyTree:
    """x0 with finite float64 arrays as its leaves. A nested list of numbers is one array."""

    def is_numbers(node: PyTree) -> bool:
        return isinstance(node, list) and all(np.isscalar(v) or is_numbers(v) for v in node)

    def check(leaf: PyTree) -> PyTree:
        return leaf if checks.is_traced(leaf) else checks.finite_array("x0", leaf)

    x0 = _functions_set_aside(x0)
    if not jax.tree.leaves(x0):
        raise InputError(f"x0 must hold at least one number; got {x0!r}.")
    return jax.tree.map(check, x0, is_leaf=is_numbers)


def draw_start(x0: PyTree, key: jax.Array) -> PyTree:
    """The first iterate of one run, in the precision in force."""
    return as_float(_functions_set_aside(x0(key)) if is_sampler(x0) else x0)


def _functions_set_aside(model: PyTree) -> PyTree:
    """Functions among the leaves, such as a network's activation, become part of the structure."""
    return jax.tree.map(lambda leaf: as_pytree(leaf) if callable(leaf) else leaf, model)
