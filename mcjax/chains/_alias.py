"""Alias tables: a draw from any row of a stochastic matrix in O(1), from 64 random bits.

A row has a power-of-two number of slots. The top bits pick a slot, and all 64 bits are compared
with the slot's cut to pick one of its two states. Tables are built in integers, so probabilities
are right to 2^-63 and a state of probability zero is in no slot.
"""

import functools
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import sparse

from mcjax._util import cuts
from mcjax._util.bits import is_below, scale_bits
from mcjax._util.jax_helpers import as_data, look_up

_ROW_WEIGHT = np.uint64(2**63)  # what the integer weights of a row sum to
_CACHED_SLOTS = 2**12  # padding every row to one width saves a look-up while this stays in cache
_FEW_SLOTS = 2**8  # up to this size, a table's shape does not depend on the zeros of its matrix


class AliasTable(eqx.Module):
    """Draws from the rows of a stochastic matrix.

    Attributes:
        slots: (slots, 4) uint32: the cut's two words, the state below it and the state above it.
        rows: (rows, 2) uint32: each row's first slot, and log2 of its width. None if all rows
            are equally wide.
        log_width: log2 of that common width.
    """

    slots: np.ndarray
    rows: np.ndarray | None
    log_width: int = eqx.field(static=True)

    def __init__(self, matrix: sparse.csr_array) -> None:
        log_widths = np.ceil(np.log2(np.diff(matrix.indptr))).astype(np.int64)
        slots_if_ragged = (1 << log_widths).sum()
        slots_if_padded = len(log_widths) << log_widths.max()
        has_one_width = slots_if_padded <= max(_CACHED_SLOTS, slots_if_ragged)
        if has_one_width:
            log_widths[:] = log_widths.max()
        first_slots = np.r_[0, np.cumsum(1 << log_widths)]
        self.slots = np.empty((first_slots[-1], 4), np.uint32)
        for log_width in np.unique(log_widths).tolist():
            width = 1 << log_width
            rows = np.flatnonzero(log_widths == log_width)
            weights, states = _integer_weights(matrix[rows], width)
            self.slots[first_slots[rows, None] + np.arange(width)] = _fill_slots(weights, states)
        self.rows = None if has_one_width else np.c_[first_slots[:-1], log_widths].astype(np.uint32)
        self.log_width = int(log_widths[0]) if has_one_width else 0

        # Cuts are compared with all 64 bits, so splitting a slot into copies changes no draw.
        height, columns = cast(tuple[int, int], matrix.shape)
        full_log_width = (columns - 1).bit_length()
        if height << full_log_width <= _FEW_SLOTS:
            self.slots = np.repeat(self.slots, 1 << (full_log_width - self.log_width), axis=0)
            self.log_width = full_log_width

    def draw(self, row: ArrayLike, high: jax.Array, low: jax.Array) -> jax.Array:
        """The state that the random bits (high, low) pick in a row."""
        high = cuts.marked(high, self._rare_depths)
        return _draw(self.slots, self.rows, self.log_width, row, high, low)

    def _rare_depths(self) -> cuts.Depths:
        """A rare state lies below the cut of its own slot."""
        slot_bits = self.log_width if self.rows is None else jnp.max(self.rows[:, 1])
        slot_bits = jnp.asarray(slot_bits, jnp.uint32)
        cut_high, cut_low, below, above = jnp.asarray(self.slots).T
        is_in_lower_half = (cut_high << slot_bits) >> 31 == 0
        counts = is_in_lower_half & (below != above)
        return cuts.depths_of_cuts(cut_high, cut_low, slot_bits, counts)


@jax.jit(static_argnames="common_log_width")  # so that it is traced once
def _draw(
    slots: ArrayLike,
    rows: ArrayLike | None,
    common_log_width: int,
    row: ArrayLike,
    high: jax.Array,
    low: jax.Array,
) -> jax.Array:
    row = jnp.asarray(row, jnp.uint32)
    if rows is None:
        log_width = common_log_width
        first_slot = row << log_width
    else:
        first_slot, log_width = look_up(rows, row)
    # Two shifts, since for a row of one slot a single one would be by the whole word.
    slot = first_slot + ((high >> 1) >> (31 - log_width))
    cut_high, cut_low, below, above = look_up(slots, slot)
    return jnp.where(is_below(high, low, cut_high, cut_low), below, above).astype(jnp.int32)


class Distribution(eqx.Module):
    """A distribution on 0..n-1, drawn in O(1).

    A uniform one is drawn by a multiplication. If it is small, it also has a table that gives the
    same draws, and that serves once it is stacked with others.
    """

    probabilities: np.ndarray
    _is_uniform: bool
    _table: AliasTable | None

    def __init__(self, probabilities: np.ndarray) -> None:
        self.probabilities = probabilities
        self._is_uniform = bool(np.ptp(probabilities) <= 1e-14 * probabilities.max())
        if not self._is_uniform:
            self._table = AliasTable(sparse.csr_array(probabilities[None]))
        else:
            n = len(probabilities)
            self._table = _uniform_table(n) if n <= _FEW_SLOTS else None

    @property
    def table(self) -> AliasTable | None:
        """The table that the draws read; None if they are known to be uniform."""
        return None if self._is_uniform is True else self._table

    @property
    def size(self) -> int | jax.Array:
        return len(self.probabilities)

    def draw(self, high: jax.Array, low: jax.Array) -> jax.Array:
        """The state that the random bits (high, low) pick."""
        if self.table is None:
            return scale_bits(cuts.marked(high), low, self.size)
        return self.table.draw(np.uint32(0), high, low)


class DistributionOfAnySize(Distribution):
    """A distribution whose number of states is no part of the traced program."""

    def __init__(self, distribution: Distribution) -> None:
        super().__init__(distribution.probabilities)

    @property
    def size(self) -> jax.Array:
        return as_data(len(self.probabilities)).astype(jnp.int32)


@functools.cache
def _uniform_table(n: int) -> AliasTable:
    """The table that draws floor(n * bits / 2^64), as `scale_bits` does."""
    table = AliasTable(sparse.csr_array(np.full((1, n), 1 / n)))
    width = len(table.slots)
    for slot in range(width):
        below = slot * n // width
        cut = -(-(below + 1) * 2**64 // n)  # the least bits that give the next state
        table.slots[slot] = *divmod(min(cut, 2**64 - 1), 2**32), below, min(below + 1, n - 1)
    return table


def _integer_weights(matrix: sparse.csr_array, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights that sum to 2^63 in each row, padded with zeros to `width`, and their states."""
    lengths = np.diff(matrix.indptr)[:, None]
    entries = matrix.indptr[:-1, None] + np.minimum(np.arange(width), lengths - 1)
    weights = np.maximum(matrix.data[entries] * 2.0**63, 1).astype(np.uint64)
    weights[np.arange(width) >= lengths] = 0
    # Rounding goes to the largest entry. The difference may wrap; the sum then wraps back.
    rounding = _ROW_WEIGHT - weights.sum(axis=1)
    weights[np.arange(len(weights)), weights.argmax(axis=1)] += rounding
    return weights, matrix.indices[entries]


def _fill_slots(weights: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Fill all rows at once: lay the light entries' deficits against the heavy ones' surpluses.

    Hübschle-Schneider and Sanders, "Parallel weighted random sampling".
    """
    width = weights.shape[1]
    capacity = _ROW_WEIGHT // np.uint64(width)
    is_heavy = weights > capacity
    own = np.minimum(weights, capacity)  # the part of its slot that an entry keeps
    deficit = np.cumsum(capacity - own, axis=1)
    surplus = np.cumsum(weights - own, axis=1)

    # A heavy entry serves light ones until it runs out; the next heavy one covers its overdraft.
    last_served = _first_at_least(deficit, surplus)
    overdraft = np.take_along_axis(deficit, last_served, axis=1) - surplus
    own = np.where(is_heavy, capacity - overdraft, own)
    served_before = np.where(is_heavy, surplus, deficit - (capacity - own))
    donor_columns = _first_at_least(surplus, served_before + np.uint64(1))
    donors = np.take_along_axis(states, donor_columns, axis=1)

    cut = 2 * (np.arange(width, dtype=np.uint64) * capacity + own)
    above = np.where(own == capacity, states, donors)
    words = (cut >> np.uint64(32), cut & np.uint64(2**32 - 1), states, above)
    return np.stack([word.astype(np.uint32) for word in words], axis=-1)


def _first_at_least(ascending: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`searchsorted` in each row of a power-of-two width; the last column if none is."""
    found = np.zeros(targets.shape, np.intp)
    stride = ascending.shape[1] // 2
    while stride:
        found += stride * (np.take_along_axis(ascending, found + stride - 1, axis=1) < targets)
        stride //= 2
    return found
