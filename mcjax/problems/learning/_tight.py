"""Instances on which the stability paper's bounds are nearly attained, with G = 1."""

import dataclasses
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util import checks
from mcjax.methods import box
from mcjax.problems.learning._games import saddle_family
from mcjax.problems.learning._learning import Learning, certified
from mcjax.theory.stability import Constants

Name = Literal["linear", "linear saddle", "staircase", "bassily", "absolute", "absolute saddle"]


def nearly_tight(name: Name, *, steps: int, step_size: float) -> Learning:
    """An instance that comes close to one of the stability paper's bounds, with G = 1.

    Args:
        name: "linear" (Theorems 1, 2 and Lemma A.4), "linear saddle" (5 to 7), "staircase" and
            "bassily" (1, non-smooth; their dimension grows with `steps`, and the second has fixed
            data sets), "absolute" (B.1) or "absolute saddle" (C.3).
        steps: The number of steps for which it is made.
        step_size: Their constant size.

    Returns:
        The task, with its constants.

    Examples:
        >>> nearly_tight("absolute", steps=100, step_size=0.01).x_star
        1.0
    """
    steps = checks.count("steps", steps)
    reach = steps * checks.real("step_size", step_size, above=0)  # the farthest that a run gets
    checks.one_of("name", name, get_args(Name))
    match name:
        case "linear":
            task = Learning(lambda w, z: z * w, [-1, 1], x0=0.0, constants=Constants(G=1, L=0))
        case "linear saddle":
            task = _linear_saddle(reach)
        case "staircase":
            task = _staircase(8 * steps)
        case "bassily":
            task = _bassily(steps)
        case "absolute":
            task = _absolute(reach)
        case "absolute saddle":
            task = _absolute_saddle(reach)
    return certified(task)


def _linear_saddle(reach: float) -> Learning:
    """b w - c v with independent signs b and c, on balls that no run leaves."""
    b = [[1], [1], [-1], [-1]]
    c = [[1], [-1], [1], [-1]]
    return saddle_family(np.zeros((4, 1, 1)), b, c, radii=(reach, reach))


def _peak(w: jax.Array) -> jax.Array:
    return jnp.maximum(w.max(), 0)


def _staircase(d: int) -> Learning:
    """Each step pushes down a fresh coordinate, so one changed example shifts all later ones."""

    def grad(w: jax.Array, z: jax.Array) -> jax.Array:
        places = jnp.arange(1.0, d + 1)
        return places == z + jnp.where(w < 0, places, 0).max()

    return Learning(
        lambda w, z: _peak(w), np.arange(1, 9), x0=np.zeros(d), grad=grad, constants=Constants(G=1)
    )


def _bassily(d: int) -> Learning:
    """The unstable nonsmooth convex loss of Bassily, Feldman, Guzmán and Talwar (2020)."""
    tilt = 0.001 / d

    def loss(w: jax.Array, z: jax.Array) -> jax.Array:
        return jnp.where(z > 0, -tilt * w.sum(), _peak(w))

    def grad(w: jax.Array, z: jax.Array) -> jax.Array:
        is_peak = (jnp.arange(d) == w.argmax()) & (w > 0)
        return jnp.where(z > 0, -tilt, is_peak.astype(w.dtype))

    return Learning(
        loss, [0, 1], x0=np.zeros(d), grad=grad, constants=Constants(G=1), _fixed_rows=(0, 1)
    )


def _absolute(reach: float) -> Learning:
    """|w - reach| from 0, so that the last step arrives at the minimiser."""
    constants = Constants(G=1, f0=reach, D0=reach)
    return Learning(lambda w, z: jnp.abs(w - z), [reach], x0=0.0, constants=constants, x_star=reach)


def _absolute_saddle(reach: float) -> Learning:
    """|w| - |v| on [-reach, 0]^2, from the far corner."""
    task = saddle_family([[[0]]], [[0]], [[0]], radii=(reach, reach), kappa=1)
    constants = Constants(G=1, B=2 * reach, diameter=2 * reach)
    start = np.array([-reach])
    return dataclasses.replace(task, x0=(start, start), project=box(-reach, 0), constants=constants)
