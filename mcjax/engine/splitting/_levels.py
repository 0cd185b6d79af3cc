"""The values of c at which passages are counted.

They are floats of few bits. So round numbers are among them, two pilots that differ share most,
and a run's place among them follows from the bits of its supremum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_MOST_FINE = 8192  # where the probability falls
_COARSE_BITS = 2
_FINEST_BITS = 12
_SPARE = 32 << _COARSE_BITS  # coarse ones to each side of the fine ones
MOST_LEVELS = _MOST_FINE + 2 * _SPARE + 8


class Levels(NamedTuple):
    """Six rows of floats, whose bits are (first + 0, 1, ..., count - 1) << dropped."""

    first: np.ndarray
    count: np.ndarray  # pyright: ignore[reportIncompatibleMethodOverride]
    dropped: np.ndarray

    @staticmethod
    def coarse() -> "Levels":
        """Over all the floats."""
        floats = jnp.finfo(float)
        return _with_landmarks(_row(floats.tiny, floats.max, _COARSE_BITS), (0, 0, 0), (0, 0, 0))

    @staticmethod
    def fine(lowest: float, highest: float) -> "Levels":
        """Close together between two coarse ones, and sparse around that."""
        octaves = np.log2(highest) - np.log2(lowest) + 1
        bits = min(int(np.log2(_MOST_FINE / octaves)), _FINEST_BITS)
        least, count, dropped = (int(part[2]) for part in Levels.coarse())
        first, between, _ = _row(lowest, highest, _COARSE_BITS)
        below = min(first - least, _SPARE)
        above = min(least + count - first - between, _SPARE)
        rows = (first - below, below, dropped), (first + between, above, dropped)
        return _with_landmarks(_row(lowest, highest, max(bits, _COARSE_BITS - 1)), *rows)

    def values(self) -> np.ndarray:
        """In rising order. One may stand twice."""
        rows = [
            (first + np.arange(count, dtype=first.dtype)) << by for first, count, by in zip(*self)
        ]
        return np.sort(np.concatenate(rows).view(jnp.finfo(float).dtype)).astype(np.float64)

    def below(self, suprema: jax.Array) -> jax.Array:
        """How many lie below each supremum."""
        bits = lax.bitcast_convert_type(jnp.where(suprema > 0, suprema, 0), self.first.dtype)
        # No level has a bit in a lower word, and XLA is several times as fast without that.
        lower = 8 * bits.itemsize - 32
        word = ((bits - 1) >> lower).astype(jnp.int32)
        counts = [
            jnp.clip((word >> jnp.maximum(dropped - lower, 0)) - first + 1, 0, count)
            for first, count, dropped in zip(*(part.astype(jnp.int32) for part in self))
        ]
        return sum(counts[1:], counts[0])


def _row(
    lowest: float | np.floating, highest: float | np.floating, bits: int
) -> tuple[int, int, int]:
    floats = jnp.finfo(float)
    dropped = floats.nmant - bits
    first, last = np.array([lowest, highest], floats.dtype).view(f"i{floats.bits // 8}") >> dropped
    return int(first), int(last - first) + 1, dropped


def _with_landmarks(*rows: tuple[int, int, int]) -> Levels:
    """With 0, 1, and a level that only a run which diverges passes."""
    integer = f"i{jnp.finfo(float).bits // 8}"
    largest = _row(jnp.finfo(float).max, jnp.finfo(float).max, _COARSE_BITS)
    return Levels(*np.array([(0, 1, 0), _row(1, 1, 0), *rows, largest], integer).T)
