"""A search for the outputs at which a quantity is largest, among those that a run can reach."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from mcjax._util.jax_helpers import PyTree, as_float
from mcjax.problems import Learning

_STARTS = 4
_STEPS = 24


class _Best(NamedTuple):
    """For each data set: the best output so far, and the next move to try from there."""

    outputs: jax.Array
    values: jax.Array
    gradients: jax.Array
    lengths: jax.Array


class Region:
    """The points of the domain at which each player is within `reach` of its start, as vectors."""

    def __init__(self, task: Learning, reach: jax.Array) -> None:
        start = as_float(task.x0)
        self.start, self.unflatten = ravel_pytree(start)
        self.reach = reach
        self._project = task.projection
        players = start if task.saddle else [start]
        sizes = [ravel_pytree(player)[0].size for player in players]
        self._belongs = np.repeat(np.eye(len(sizes)), sizes, axis=1)  # (players, coordinates)

    def direction(self, vector: jax.Array) -> jax.Array:
        """The vector with each player's part scaled to length 1, or 0 if it has no direction."""
        return jnp.nan_to_num(vector / self._lengths(vector), posinf=0, neginf=0)

    def inside(self, point: jax.Array) -> jax.Array:
        """A nearby point of the region. Projecting last moves no point away from the start."""
        offset = point - self.start
        length = jnp.minimum(self._lengths(offset), self.reach)
        within_reach = self.start + length * self.direction(offset)
        return ravel_pytree(self._project(self.unflatten(within_reach)))[0]

    def _lengths(self, vector: jax.Array) -> jax.Array:
        return jnp.sqrt(self._belongs @ vector**2) @ self._belongs


def highest(values_of: Callable[[PyTree], jax.Array], region: Region, data_sets: int) -> jax.Array:
    """The largest mean of `values_of(outputs)` that projected gradient ascent finds.

    Outputs and values have one entry for each data set. It climbs from the start, and from points
    on opposite edges of the region.
    """

    def total(outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = values_of(jax.vmap(region.unflatten)(outputs))
        return values.sum(), values

    def improve(k: jax.Array, best: _Best) -> _Best:
        moves = best.lengths * jax.vmap(region.direction)(best.gradients)
        outputs = jax.vmap(region.inside)(best.outputs + moves)
        gradients, values = jax.grad(total, has_aux=True)(outputs)
        is_better = (values > best.values[:, 0])[:, None]
        longer = jnp.minimum(2 * best.lengths, 2 * region.reach)
        tried = _Best(outputs, values[:, None], gradients, longer)
        kept = best._replace(lengths=best.lengths / 4)
        return jax.tree.map(lambda new, old: jnp.where(is_better, new, old), tried, kept)

    def climb(direction: jax.Array) -> jax.Array:
        outputs = jnp.tile(region.start, (data_sets, 1))
        gradients = jnp.tile(direction, (data_sets, 1))
        column = jnp.ones((data_sets, 1))
        # The first move, which nothing can fail to improve on, leads to this climb's own start.
        first = _Best(outputs, -jnp.inf * column, gradients, region.reach * column)
        return jax.lax.fori_loop(0, _STEPS, improve, first).values

    drawn = np.random.default_rng(0).normal(size=(_STARTS // 2, region.start.size))
    directions = np.vstack([np.zeros(region.start.size), drawn, -drawn])
    return jax.lax.map(climb, directions).max(axis=0).mean()
