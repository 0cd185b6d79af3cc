"""Alias tables: a draw from any row of a stochastic matrix in O(1), from 64 random bits.

A row has a power-of-two number of slots. The top bits pick a slot, and all 64 bits are compared
with the slot's cut to pick one of its two states. Tables are built in integers, so probabilities
are right to 2^-63 and a state of probability zero is in no slot.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from mcjax._bits import is_below
from mcjax._jax import look_up

_TOTAL = np.uint64(2**63)
_CACHED_SLOTS = 2**12  # padding every row to one width saves a look-up while this stays in cache


class AliasTable(eqx.Module):
    slots: Any  # (slots, 4) uint32: the cut's two words, the state below it, the state above
    rows: Any  # (rows, 2) uint32: first slot and log2 of the width; None if all widths are equal
    log_width: int = eqx.field(static=True)

    def __init__(self, matrix: Any) -> None:
        log_widths = np.ceil(np.log2(np.diff(matrix.indptr))).astype(np.int64)
        is_even = len(log_widths) << log_widths.max() <= max(_CACHED_SLOTS, (1 << log_widths).sum())
        if is_even:
            log_widths[:] = log_widths.max()
        first = np.r_[0, np.cumsum(1 << log_widths)]
        self.slots = np.empty((first[-1], 4), np.uint32)
        for log_width in np.unique(log_widths).tolist():
            group = np.flatnonzero(log_widths == log_width)
            places = first[group, None] + np.arange(1 << log_width)
            self.slots[places] = _slots(*_padded(matrix[group], 1 << log_width))
        self.rows = None if is_even else np.c_[first[:-1], log_widths].astype(np.uint32)
        self.log_width = int(log_widths[0]) if is_even else 0

    def draw(self, row: Any, high: jax.Array, low: jax.Array) -> jax.Array:
        row = jnp.asarray(row, jnp.uint32)
        if self.rows is None:
            first, log_width = row << self.log_width, self.log_width
        else:
            first, log_width = look_up(self.rows, row)
        slot = first + ((high >> 1) >> (31 - log_width))
        cut_high, cut_low, below, above = look_up(self.slots, slot)
        return jnp.where(is_below(high, low, cut_high, cut_low), below, above).astype(jnp.int32)


def _padded(matrix: Any, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Integer weights that sum to 2^63 in each row, and their states."""
    lengths = np.diff(matrix.indptr)[:, None]
    entries = matrix.indptr[:-1, None] + np.minimum(np.arange(width), lengths - 1)
    weights = np.maximum(matrix.data[entries] * 2.0**63, 1).astype(np.uint64)
    weights[np.arange(width) >= lengths] = 0
    # Rounding goes to the largest entry. The difference may wrap; the sum then wraps back.
    weights[np.arange(len(weights)), weights.argmax(axis=1)] += _TOTAL - weights.sum(axis=1)
    return weights, matrix.indices[entries]


def _slots(weights: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Fill all rows at once: lay the light entries' deficits against the heavy ones' surpluses.

    Hübschle-Schneider and Sanders, "Parallel weighted random sampling".
    """
    width = weights.shape[1]
    capacity = _TOTAL // np.uint64(width)
    pick = lambda array, columns: np.take_along_axis(array, columns, axis=1)
    is_heavy, own = weights > capacity, np.minimum(weights, capacity)
    deficit, surplus = np.cumsum(capacity - own, axis=1), np.cumsum(weights - own, axis=1)
    # A heavy entry serves light ones until it runs out; the next heavy one covers its overdraft.
    overdraft = pick(deficit, _first_at_least(deficit, surplus)) - surplus
    own = np.where(is_heavy, capacity - overdraft, own)
    served = np.where(is_heavy, surplus, deficit - (capacity - own))
    donors = pick(states, _first_at_least(surplus, served + np.uint64(1)))
    cut = 2 * (np.arange(width, dtype=np.uint64) * capacity + own)
    above = np.where(own == capacity, states, donors)
    words = (cut >> np.uint64(32), cut & np.uint64(2**32 - 1), states, above)
    return np.stack([word.astype(np.uint32) for word in words], axis=-1)


def _first_at_least(ascending: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`searchsorted` in each row of a power-of-two width; the last column if none is."""
    found, stride = np.zeros(targets.shape, np.intp), ascending.shape[1] // 2
    while stride:
        found += stride * (np.take_along_axis(ascending, found + stride - 1, axis=1) < targets)
        stride //= 2
    return found
