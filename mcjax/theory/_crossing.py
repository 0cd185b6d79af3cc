"""The probability that SGD on a scalar affine field ever leaves a band, without simulation.

A backward recursion keeps the probability of leaving later, given y_k and Z_k, on a grid of y_k.
Interpolating between its nodes is the same as rounding each iterate at random to one of the two
beside it. That adds errors of mean zero, whose size is the recursion's only inaccuracy.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax._util.jax_helpers import on_host

_MANTISSA_BITS = 52
_BITS_OF_ONE = np.float64(1).view(np.int64)
_FARTHEST = 1e150  # an iterate beyond it has diverged
_MOST_OCTAVES = 900
_LARGEST_GROWTH = 120  # in octaves, that a path of any weight is taken to have
_DEVIATIONS = 3
_STEPS_PER_CALL = 256  # between which Ctrl-C is heard


class ScalarField(NamedTuple):
    """y_{k+1} = y_k - sizes[k] (slopes[Z_k] y_k + offsets[Z_k]), for a finite chain Z."""

    matrix: np.ndarray
    start: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    y0: float
    sizes: np.ndarray

    @property
    def expands(self) -> bool:
        """Whether some step moves two iterates apart."""
        return bool((np.abs(1 - np.outer(self.sizes, self.slopes)) > 1).any())


class Crossing(NamedTuple):
    """A probability, and the share of the band's width by which rounding may have moved a run."""

    probability: float
    blur: float


def crossing(field: ScalarField, edges: np.ndarray, cells: int) -> Crossing:
    """P(|y_k| > edges[k - 1] at some step k >= 1), on so many cells to each side of 0."""
    edges = np.minimum(edges, _FARTHEST)
    gains = np.abs(1 - np.outer(field.sizes, field.slopes))
    pushes = np.abs(np.outer(field.sizes, field.offsets))
    reach = _reach(abs(field.y0), gains, pushes, edges)
    can_cross = reach > edges
    if not can_cross.any():
        return Crossing(0.0, 0.0)
    # The grid of y_0 has it as its last node.
    spans = np.maximum(np.r_[abs(field.y0), np.minimum(reach, edges)], 1 / _FARTHEST)
    needed = _octaves(spans[1:], gains.max(axis=1), pushes, edges[can_cross].min())
    octaves = min(needed, _MOST_OCTAVES, cells)
    bits = int(math.log2(cells / octaves))
    cores = spans / (2.0**octaves - 1)

    with on_host():
        later = jnp.zeros((len(field.start), 2 * cells + 1))
        grid = _nodes(cells, bits, octaves), bits, octaves << bits
        steps = np.column_stack([field.sizes, cores[:-1], cores[1:], edges])
        for stop in range(len(steps), 0, -_STEPS_PER_CALL):
            own = steps[max(stop - _STEPS_PER_CALL, 0) : stop][::-1]
            padded = np.resize(own, (_STEPS_PER_CALL, 4))
            later = _backwards(field[:4], grid, padded, len(own), later).block_until_ready()
    at_start = np.asarray(later)[:, cells + int(np.sign(field.y0)) * cells]

    if octaves == 1:
        deviations = _deviations(spans[1:] / 2**bits, gains.max(axis=1)) / edges.clip(1e-300)
    else:
        # Errors are relative, and last if the iterate grows. Those of what cancels last too.
        kept = np.minimum(gains, 1)
        pushed = np.minimum(_reach(0, kept, pushes, edges), spans[1:]) + cores[1:]
        of_pushes = _deviations(pushed, kept.max(axis=1)) / edges.clip(1e-300)
        deviations = np.maximum(np.sqrt(np.arange(len(edges)) / 6), of_pushes) / 2**bits
    blur = _DEVIATIONS * deviations[can_cross].max() if octaves == needed else math.inf
    return Crossing(float(min(field.start @ at_start, 1)), float(blur))


def _reach(first: float, gains: np.ndarray, pushes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A limit on each |y_k| of a run that has not crossed before."""
    reach = []
    size = first
    for gain, push, edge in zip(gains.tolist(), pushes.tolist(), edges.tolist()):
        reach.append(max(factor * size + term for factor, term in zip(gain, push)))
        size = min(reach[-1], edge)
    return np.array(reach)


def _octaves(spans: np.ndarray, gains: np.ndarray, pushes: np.ndarray, edge: float) -> int:
    """One makes the grid even. If iterates can grow, more let it tell small ones apart.

    They go down to the least edge, and on to the least push or to what could grow to that edge.
    """
    growth = np.log2(np.maximum(gains, 1)).sum()
    if growth <= 1:
        return 1
    edge = max(edge, 1 / _FARTHEST)
    least = np.clip(pushes.min(axis=1), edge * 2.0 ** -min(growth, _LARGEST_GROWTH), edge)
    return max(math.ceil((np.log2(spans) - np.log2(least)).max()), 2)


def _nodes(cells: int, bits: int, octaves: int) -> np.ndarray:
    """The floats from 1 on with so many bits, less 1, and their negatives. The last repeats."""
    places = np.minimum(np.arange(cells + 1), octaves << bits)
    positive = (_BITS_OF_ONE + (places << (_MANTISSA_BITS - bits))).view(np.float64) - 1
    return np.r_[-positive[:0:-1], positive]


def _deviations(widths: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The standard deviation of the earlier roundings' sum, at each step."""
    variances = [0.0]
    for width, gain in zip(widths[:-1].tolist(), gains[1:].tolist()):
        variances.append((variances[-1] + width**2 / 6) * gain**2)
    return np.sqrt(variances)


@jax.jit
def _backwards(
    chain: tuple[jax.Array, ...],
    grid: tuple[jax.Array, ...],
    steps: jax.Array,
    count: int,
    later: jax.Array,
) -> jax.Array:
    """The probabilities over (states, nodes), after going back by the first `count` of `steps`."""
    matrix, _, slopes, offsets = chain
    nodes, bits, last = grid
    middle = len(nodes) // 2
    dropped = _MANTISSA_BITS - bits

    def step(index: jax.Array, later: jax.Array) -> jax.Array:
        size, core, next_core, edge = steps[index]
        moved = (1 - size * slopes[:, None]) * (core * nodes[None]) - size * offsets[:, None]
        place = lax.bitcast_convert_type(1 + jnp.abs(moved) * (1 / next_core), jnp.int64)
        place = jnp.minimum(place - _BITS_OF_ONE, last << dropped)
        inner = jnp.minimum(place >> dropped, last - 1)
        share = (place - (inner << dropped)).astype(float) * 2.0 ** -dropped.astype(float)
        side = jnp.where(moved < 0, -1, 1)
        expected = _over_next_state(matrix, later)

        def at(cell: jax.Array) -> jax.Array:
            columns = (middle + side * cell).astype(jnp.int32)
            return jax.vmap(lambda row, own: row.at[own].get(mode="clip"))(expected, columns)

        return jnp.where(jnp.abs(moved) > edge, 1, (1 - share) * at(inner) + share * at(inner + 1))

    return lax.fori_loop(0, count, step, later)


def _over_next_state(matrix: jax.Array, later: jax.Array) -> jax.Array:
    if len(matrix) > 4:
        return jnp.matmul(matrix, later, precision="highest")
    return sum(column[:, None] * row[None] for column, row in zip(matrix.T, later))  # pyright: ignore[reportReturnType]
