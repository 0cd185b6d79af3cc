"""Projections on a ball and on a box."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_pytree, inner
from mcjax.core import Oracle

Projection = Callable[[PyTree], PyTree]
Projections = Projection | tuple[Projection | None, Projection | None] | None  # a pair for a game


class _Ball(eqx.Module):
    radius: float

    def __call__(self, x: PyTree) -> PyTree:
        # Unlike optax's: one division for all entries, and a finite derivative at the origin.
        squared = inner(x, x)
        inside = squared <= self.radius**2
        scale = jnp.where(inside, 1, self.radius / jnp.sqrt(jnp.where(inside, 1, squared)))
        # A norm that overflows would send the iterate to 0 unnoticed; NaN flags the run.
        scale = jnp.where(jnp.isinf(squared), jnp.nan, scale)
        return jax.tree.map(lambda leaf: scale * leaf, x)


class _Box(eqx.Module):
    lower: ArrayLike
    upper: ArrayLike

    def __call__(self, x: PyTree) -> PyTree:
        def clip(leaf: jax.Array) -> PyTree:
            return optax.projections.projection_box(leaf, self.lower, self.upper)

        return jax.tree.map(clip, x)


class _EachPlayer(eqx.Module):
    projections: tuple[Projection | None, ...]

    def __call__(self, pair: tuple[PyTree, PyTree]) -> tuple[PyTree, ...]:
        players = zip(self.projections, pair)
        return tuple(x if project is None else project(x) for project, x in players)


def ball(radius: float) -> _Ball:
    r"""Project on a Euclidean ball around the origin.

    $$x \mapsto x \cdot \min(1, \mathrm{radius} / |x|)$$

    Args:
        radius: Above 0.

    Returns:
        A function of the iterate, all of whose leaves it takes as one vector.

    Examples:
        >>> import jax.numpy as jnp, mcjax
        >>> mcjax.projections.ball(2.5)(jnp.array([3.0, 4.0])).tolist()
        [1.5, 2.0]
    """
    return _Ball(checks.real("radius", radius, above=0))


def box(lower: ArrayLike, upper: ArrayLike) -> _Box:
    """Project on a box, by clipping every entry to [lower, upper].

    Args:
        lower: A number, or an array that broadcasts with each leaf of the iterate. It may be -inf.
        upper: Likewise, and nowhere below `lower`. It may be inf.

    Returns:
        A function of the iterate.

    Examples:
        >>> import jax.numpy as jnp, mcjax
        >>> mcjax.projections.box(0, jnp.inf)(jnp.array([-1.0, 2.0])).tolist()
        [0.0, 2.0]
    """
    if not (checks.is_traced(lower) or checks.is_traced(upper)):
        lower = checks.real_array("lower", lower)
        upper = checks.real_array("upper", upper)
        if not np.all(lower <= upper):
            raise InputError(f"lower must not exceed upper; got {lower} and {upper}.")
    return _Box(lower, upper)


def checked_projections(project: Projections) -> Projections:
    """A user's `project`, as a method keeps it."""

    def checked(one: Projection | None) -> Projection | None:
        if one is None:
            return None
        return as_pytree(checks.function("project", one, "mcjax.projections.ball(1.0)"))

    if not isinstance(project, tuple | list):
        return checked(project)
    if len(project) != 2:
        raise InputError(
            f"project must be one for both players or a pair; got {len(project)} items."
        )
    return checked(project[0]), checked(project[1])


def for_each_player(project: Projections) -> Projection | None:
    """The projection of a pair of players, each of which is projected alone."""
    if project is None:
        return None
    return _EachPlayer(project if isinstance(project, tuple) else (project, project))


def projection_for(project: Projections, oracle: Oracle) -> Projection | None:
    """The projection of the whole iterate, for a method that serves problems and games alike."""
    if oracle.is_saddle:
        return for_each_player(project)
    if isinstance(project, tuple):
        raise InputError(
            "A pair of projections needs a SaddleProblem. Give one function of the whole iterate."
        )
    return project
