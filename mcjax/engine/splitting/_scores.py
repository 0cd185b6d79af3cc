"""The portfolio of scores by which an ensemble shares out its places.

Under one score, each factor of e in the probability of so high a value gets equally many places.
A rise that the gap does not show may still show in a weight, in the method's memory or in the
chain's state, so each of those claims places too. The rule sets the variance, never the mean.

Arrays are of one ensemble, with the runs last.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.host_arrays import is_key
from mcjax._util.jax_helpers import PyTree, as_float, inner, look_up_each, tracing
from mcjax.backends import Step
from mcjax.core import Process
from mcjax.engine._descent import Descent, State

Score = Callable[[jax.Array, PyTree], ArrayLike]  # of the step k, as a float, and one run's state
Scorer = Callable[[Step, PyTree], jax.Array]  # of the step, and the states of all the runs

_BINS = 256
_CELLS = 1024
_MOST_DIRECTIONS = 8
_FRONT_OF_GAP = 12  # so many of the highest runs are treated alike, or one would father too many
_FRONT = 2
_TYPICAL = 1e-3  # of the largest weight
_ROUNDING = 1e4  # units in the last place

# Claims, in the places that the gap gets for each factor of e. It has about 30 of those.
_PLAIN_CLAIM = 2.0
_MOST_CLAIM_OF_STATES = 20.0
_CLAIM_OF_DIRECTIONS = 0.6
_CLAIM_OF_DATA = 0.3


def of_all_runs(score: Score, process: Process) -> Scorer:
    """A user's score, which sees a state as `Result.final` has it."""
    checks.function("score", score, "lambda k, state: state.x @ state.x")

    @jax.jit
    def scores(k: Step, states: PyTree) -> jax.Array:
        if isinstance(process, Descent):
            states = process.completed(states, in_numpy=False)
        with tracing("The score"):
            found = jax.vmap(lambda state: jnp.asarray(score(as_float(k), state), float))(states)
        if found.ndim != 1:
            raise InputError(f"score must give one number; got shape {found.shape[1:]}.")
        return found

    return scores


def coordinates(states: PyTree) -> dict[str, jax.Array]:
    """The numbers in some runs' states as (entries, runs), by name, less the chain's labels."""
    if isinstance(states, State):
        z = jax.tree.map(lambda leaf: None if _is_label(leaf) else leaf, states.z)
        states = states._replace(z=z)
    return {
        jax.tree_util.keystr(path).removeprefix(".") or "state": leaf.reshape(len(leaf), -1).T
        for path, leaf in jax.tree.leaves_with_path(states)
        if not is_key(leaf.dtype) and leaf.size
    }


def labels(states: PyTree) -> list[jax.Array]:
    """The integers that name each run's state of the chain; of a process, all its single ones."""
    leaves = jax.tree.leaves(states.z if isinstance(states, State) else states)
    return [leaf for leaf in leaves if _is_label(leaf)]


def claims(
    leading: Sequence[jax.Array],
    states: PyTree,
    rarity: jax.Array | None,
    weights: jax.Array,
    floor: ArrayLike,
) -> tuple[jax.Array, jax.Array]:
    """The places that each run claims for a unit of its weight: by the leading scores, and in all.

    Args:
        leading: The gap, and the user's score if there is one.
        rarity: That of each run's data, which may take many steps to show in its state.
        floor: Probabilities below it are not told apart.
    """
    typical = jnp.where(weights >= _TYPICAL * weights.max(), weights, 0)
    typical /= jnp.maximum(typical.sum(), jnp.finfo(float).tiny)

    def ranked(scores: jax.Array, front: int, both_ends: bool = False) -> jax.Array:
        def by_one(score: jax.Array) -> jax.Array:
            return _by_rank(_bins(score, typical, both_ends), weights, floor, front, both_ends)

        return _total(jax.vmap(by_one)(scores)) / (len(scores) * (1 + both_ends))

    by_leading = ranked(jnp.stack(leading), _FRONT_OF_GAP) + _PLAIN_CLAIM
    total = by_leading
    if rows := [as_float(jnp.real(each)) for each in coordinates(states).values()]:
        directions, distances = _directions(jnp.concatenate(rows), typical)
        by_each = [ranked(distances, _FRONT)] if len(distances) else []
        by_each += [ranked(directions, _FRONT, both_ends=True)] if len(directions) else []
        total += _CLAIM_OF_DIRECTIONS * sum(by_each)
    if rarity is not None:
        total += _CLAIM_OF_DATA * ranked(rarity[None], _FRONT)
    if names := labels(states):
        total += _by_state(names, weights, floor)
    return by_leading, total


def _is_label(leaf: jax.Array) -> bool:
    return leaf.ndim == 1 and not is_key(leaf.dtype) and leaf.dtype.kind in "biu"


def _directions(rows: jax.Array, typical: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Scores to rank from both ends, and distances from the typical runs to rank from the top.

    A few coordinates are made uncorrelated, which reveals a direction of small variance. Many are
    dealt into blocks, of which each gives its farthest.
    """
    rows = jnp.where(jnp.isfinite(rows), rows, 0)
    if len(rows) == 1:
        return rows, rows[:0]
    rounding = _ROUNDING * jnp.finfo(float).eps * jnp.abs(rows)
    rows -= (rows @ typical)[:, None]
    if len(rows) > _MOST_DIRECTIONS:
        sizes = jnp.where(jnp.abs(rows) > rounding, jnp.abs(rows), 0)
        sizes /= _or_one(sizes @ typical)[:, None]
        blocks = jnp.pad(sizes, [(0, -len(rows) % _MOST_DIRECTIONS), (0, 0)])
        return rows[:0], blocks.reshape(-1, _MOST_DIRECTIONS, rows.shape[1]).max(axis=0)

    def take_out(rest: jax.Array, own: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        number, least = own
        row = jnp.where(jnp.abs(rest[number]) > least, rest[number], 0)
        unit = row / _or_one(jnp.sqrt(inner(row**2, typical)))
        return rest - jnp.outer(rest @ (unit * typical), unit), unit

    _, units = lax.scan(take_out, rows, (jnp.arange(len(rows)), rounding))
    return units, jnp.sqrt(_total(units**2))[None]


def _bins(score: jax.Array, typical: jax.Array, both_ends: bool) -> jax.Array:
    """Bins that are even among the typical runs, and widen geometrically up to the farthest run."""
    is_finite = jnp.isfinite(score)
    offset = jnp.where(is_finite, score - inner(jnp.where(is_finite, score, 0), typical), 0)
    size = jnp.abs(offset)
    scale = jnp.maximum(inner(size, typical), jnp.min(jnp.where(size > 0, size, jnp.inf)))
    # The bits of a float are a fair logarithm of it.
    ratio = jnp.minimum(1 + size * (1 / scale), 1e38).astype(jnp.float32)
    log = lax.bitcast_convert_type(ratio, jnp.int32) - np.float32(1).view(np.int32)
    log = log.astype(jnp.float32)
    log = jnp.where(offset < 0, -log, log)
    lowest = log.min() if both_ends else 0.0
    bins = (log - lowest) * ((_BINS - 1) / _or_one(log.max() - lowest))
    bins = jnp.where(is_finite, jnp.clip(bins, 0, _BINS - 1), jnp.where(score > 0, _BINS - 1, 0))
    return bins.astype(jnp.int32)


def _by_rank(
    bins: jax.Array, weights: jax.Array, floor: ArrayLike, front: int, both_ends: bool
) -> jax.Array:
    """One over the probability of so high a bin, and of so low a one if both ends count."""
    entries = jnp.stack([weights, as_float(weights > 0)], axis=1)
    histogram = jnp.zeros((_BINS, 2)).at[bins].add(entries, mode="promise_in_bounds").T

    def from_first(histogram: jax.Array) -> jax.Array:
        probabilities, counts = running_sums(histogram)
        of_front = jnp.min(jnp.where(counts >= front, probabilities, 1))
        return 1 / (jnp.maximum(probabilities, of_front) + floor)

    by_bin = from_first(histogram[:, ::-1])[::-1]
    return look_up_each(by_bin + from_first(histogram) if both_ends else by_bin, bins)


def _by_state(names: Sequence[jax.Array], weights: jax.Array, floor: ArrayLike) -> jax.Array:
    """Equally many places for each state that is occupied."""
    cells = jnp.zeros(len(weights), jnp.uint32)
    for name in names:
        cells = (37 * cells + name.astype(jnp.uint32)) % _CELLS
    probabilities = jnp.zeros(_CELLS).at[cells].add(weights, mode="promise_in_bounds")
    claimed = jnp.sum(probabilities / (probabilities + floor))
    share = jnp.minimum(_MOST_CLAIM_OF_STATES / _or_one(claimed), 1)
    return look_up_each(share / (probabilities + floor), cells)


def running_sums(array: jax.Array) -> jax.Array:
    """`cumsum` along a last axis whose length is a power of two, several times as fast on a CPU."""
    *leading, length = array.shape
    width = 1 << (int(math.log2(length)) // 2)
    rows = array.reshape(*leading, length // width, width)
    within = jnp.matmul(rows, np.triu(np.ones((width, width), array.dtype)), precision="highest")
    before = np.triu(np.ones((length // width,) * 2, array.dtype), 1)
    earlier = jnp.matmul(within[..., -1], before, precision="highest")
    return (within + earlier[..., None]).reshape(array.shape)


def _total(rows: jax.Array) -> jax.Array:
    return sum(rows[1:], rows[0])  # XLA sums slowly over a first axis


def _or_one(size: jax.Array) -> jax.Array:
    return jnp.where(size > 0, size, 1)
