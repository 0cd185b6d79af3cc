"""What happens to a batch of weighted ensembles between two stretches of steps, in compiled code.

It depends on the shapes of a process's state and on nothing else of it, so that problems of one
shape share its compilation.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax._util import prng
from mcjax._util.jax_helpers import PyTree, as_float, look_up_each
from mcjax.backends import Array
from mcjax.engine.splitting import _scores
from mcjax.engine.splitting._levels import MOST_LEVELS, Levels
from mcjax.engine.splitting._resampling import resample
from mcjax.engine.splitting._routes import Sight, sight
from mcjax.engine.splitting._weighted import TILTED_SHARE, Particle

_TURNOVER = 0.42  # the share of the gap's places that a stretch should hand to other runs
_MOST_GROWTH = 2  # from one stretch to the next
_FEWEST_STRETCHES = 256  # so that a rise which the gap does not show is followed too
_STRETCHES_TO_WINDOW = 48  # at most, at the pace of any one before it: runs forget
# Their multiples, modulo 1, spread evenly over a cube.
_IRRATIONALS = 1.2207440846057596 ** -np.arange(1.0, 4)


class Rules(NamedTuple):
    """What stays the same from stretch to stretch.

    Attributes:
        origin: The key's, from which the resampling draws too.
        streams: The first of each ensemble.
        floor: The least probability of a score at one step on which effort is spent.
        pace: Below 1, stretches that the runs choose are shorter than usual.
        rarest: The place among the levels from which a passage may be shown as a route.
    """

    origin: Array
    streams: Array
    levels: Levels
    floor: Array
    after: Array
    horizon: Array
    pace: Array
    rarest: Array


class Tally(NamedTuple):
    """What is kept beside the runs. Arrays lead with the ensembles.

    Attributes:
        start, stop: Of the stretch that the runs take next, or have just taken.
        length: The one that a stretch should have.
        passed: How many levels lie below each run's supremum.
        shares: Each run's share of the gap's places, when it was made.
        uniforms: For the next resampling. Drawn where they are used, XLA hashes for each run.
        entries: A run that passes the levels from i up to j has its weight, and the square of
            that, entered at j and taken away again at i.
    """

    start: Array
    stop: Array
    length: Array
    weights: Array
    passed: Array
    shares: Array
    uniforms: Array
    entries: Array

    @staticmethod
    def empty(origin: np.ndarray, streams: np.ndarray) -> "Tally":
        ensembles, size = streams.shape
        floats = jnp.finfo(float).dtype
        even = functools.partial(np.full, (ensembles, size), 1 / size, floats)
        step = np.zeros((), jax.dtypes.canonicalize_dtype(int))
        entries = np.zeros((ensembles, MOST_LEVELS + 1, 2), floats)
        passed = np.zeros((ensembles, size), np.int32)
        uniforms = prng.for_resampling(origin, streams[:, 0], np.array(0)).astype(floats)
        return Tally(step, step, np.ones((), floats), even(), passed, even(), uniforms, entries)


@functools.partial(jax.jit, donate_argnames="tally")
def between_stretches(
    particles: Particle,
    data: PyTree,
    scores: list[jax.Array],
    tally: Tally,
    following: int,
    rules: Rules,
) -> tuple[Particle, PyTree, Tally, Sight]:
    """Count the passages, resample, and plan the next stretch's rare draws.

    Args:
        scores: The user's, if there is one.
        following: The end of the next stretch, or 0 to choose it from the runs.
    """
    shape = ensembles, size = tally.weights.shape

    def by_ensemble(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), tree)

    grouped = by_ensemble(particles)
    weights = tally.weights / (
        1 + grouped.excess / as_float(jnp.maximum(tally.stop - tally.start, 1))
    )
    # The branch also keeps XLA from working this out again in each place where it is used.
    passed = lax.cond(
        grouped.peak.max() <= 0,
        lambda: tally.passed,
        lambda: jnp.maximum(rules.levels.below(grouped.peak), tally.passed),
    )
    # By the end, the weight of a run that has passed may have been merged away.
    entries = jax.vmap(_entered)(tally.entries, weights, tally.passed, passed)
    arrivals = jnp.where((tally.passed <= rules.rarest) & (rules.rarest < passed), weights, 0)
    weights = jnp.where(grouped.peak == jnp.inf, 0, weights)  # they have nothing to add

    leading = [grouped.gap, *by_ensemble(scores)]
    by_gap, claims = jax.vmap(_scores.claims, (0, 0, 0, 0, None))(
        leading, grouped.state, grouped.rarity, weights, rules.floor
    )
    parents, new_weights = jax.vmap(resample)(weights, claims, tally.uniforms[:, 0])
    rows = (parents + size * jnp.arange(ensembles, dtype=jnp.int32)[:, None]).ravel()
    taken = functools.partial(jax.tree.map, lambda leaf: look_up_each(leaf, rows))

    def paced() -> tuple[Array, Array, Array]:
        length, stop = _next_stretch(tally, _shares(weights * by_gap), rules)
        return length, stop, _shares(new_weights * taken(by_gap.ravel()).reshape(shape))

    given = tally.length, jnp.asarray(following, int), tally.shares
    length, stop, shares = lax.cond(following > 0, lambda: given, paced)
    rare_draws = _rare_draws(tally.uniforms[:, 1:], size, tally.stop, stop)
    copies = taken(particles)._replace(**rare_draws)
    passed = taken(passed.ravel()).reshape(shape)
    uniforms = prng.for_resampling(rules.origin, rules.streams, stop)
    later = Tally(tally.stop, stop, length, new_weights, passed, shares, uniforms, entries)
    return copies, taken(data), later, sight(tally.stop, grouped, arrivals, parents)


def _entered(entries: Array, weights: jax.Array, old: Array, new: jax.Array) -> jax.Array:
    weights = jnp.where(new > old, weights, 0)
    both = jnp.stack([weights, weights**2], axis=1)
    entries = jnp.asarray(entries).at[new].add(both, mode="promise_in_bounds")
    return entries.at[old].add(-both, mode="promise_in_bounds")


def _shares(claimed: jax.Array) -> jax.Array:
    return claimed / jnp.maximum(claimed.sum(axis=1, keepdims=True), jnp.finfo(float).tiny)


def _next_stretch(tally: Tally, shares: jax.Array, rules: Rules) -> tuple[jax.Array, jax.Array]:
    """The length that it should have, and its end."""
    turnover = jnp.abs(shares - tally.shares).sum(axis=1).mean() / 2
    growth = 1 / jnp.maximum(turnover / (rules.pace * _TURNOVER), 1 / _MOST_GROWTH)
    longest = jnp.maximum(rules.pace * as_float(rules.horizon) / _FEWEST_STRETCHES, 1)
    to_window = as_float(rules.after - tally.stop)
    shortest = jnp.clip(rules.pace * to_window / _STRETCHES_TO_WINDOW, 1, longest)
    length = jnp.where(tally.stop > 0, jnp.clip(tally.length * growth, shortest, longest), 1)
    return length, jnp.minimum(tally.stop + jnp.round(length).astype(int), rules.horizon)


def _rare_draws(offsets: Array, size: int, start: Array, stop: Array) -> dict[str, jax.Array]:
    """Each run's three numbers are uniform and independent. Between runs they need not be."""
    points = np.outer(_IRRATIONALS, np.arange(size)) % 1
    shifted = [
        offset[:, None] + row[None]
        for offset, row in zip(offsets.T, [as_float(row) for row in points])
    ]
    coin, which, how_rare = ((each - jnp.floor(each)).ravel() for each in shifted)
    step = start + (coin * (as_float(stop - start) / TILTED_SHARE)).astype(int)
    return {
        "excess": jnp.zeros_like(coin),
        "rare_step": jnp.where(coin < TILTED_SHARE, step, -1).astype(jnp.int32),
        "which": which,
        "how_rare": how_rare,
    }
