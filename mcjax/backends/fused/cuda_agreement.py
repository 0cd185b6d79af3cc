"""Whether a kernel's numbers are scan's, up to rounding."""

from dataclasses import dataclass

import jax
import numpy as np

from mcjax._util.host_arrays import is_key
from mcjax.backends._contract import Array

_ROUNDINGS = 16


def nudged(array: Array, rng: np.random.Generator) -> Array:
    """The array with each float moved by a few units in its last place."""
    if is_key(array.dtype) or array.dtype.kind != "f":
        return array
    factors = 1 + np.finfo(array.dtype).eps * rng.integers(-2, 3, array.shape)
    return jax.numpy.multiply(array, factors.astype(array.dtype))


@dataclass(frozen=True)
class Stretch:
    """What scan made of a carry in a few steps. Each array has a row for each run.

    Attributes:
        from_nearby: What it made of a nudged carry, which shows how the step magnifies rounding.
        coarsest: The unit of rounding of the narrowest floats that the step computes with.
    """

    before: list[np.ndarray]
    after: list[np.ndarray]
    from_nearby: list[np.ndarray]
    coarsest: float

    @property
    def has_moved(self) -> bool:
        pairs = zip(self.before, self.after)
        return any(_distance(old, new) > 0 for old, new in pairs if new.dtype.kind == "f")

    def differing_runs(self, found: list[np.ndarray]) -> int:
        """Integers must be equal, unless rounding decides them: then the run is excused."""
        differs = np.zeros(len(found[0]), bool)
        is_excused = np.zeros_like(differs)
        for old, right, nearby, given in zip(self.before, self.after, self.from_nearby, found):
            if right.dtype.kind == "f":
                tolerance = self._tolerance(old, right, nearby)
                is_close = np.isclose(given, right, rtol=0, atol=tolerance, equal_nan=True)
            else:
                is_close = given == right
                is_excused |= (nearby != right).any(axis=1)
            differs |= ~is_close.all(axis=1)
        return int(np.sum(differs & ~is_excused))

    def _tolerance(self, old: np.ndarray, new: np.ndarray, nearby: np.ndarray) -> float:
        """Floats are measured by how far they moved, which may be far below their size."""
        eps = float(np.finfo(new.dtype).eps)
        alike = [rows for rows in self.after if (rows.shape, rows.dtype) == (new.shape, new.dtype)]
        own_rounding = eps * _distance(0, new)
        largest_rounding = eps * max(_distance(0, rows) for rows in alike)
        # The remainder of a compensated sum is the rounding error of another array like it.
        is_remainder = _distance(0, new) <= largest_rounding
        rounding = max(largest_rounding if is_remainder else own_rounding, _distance(new, nearby))
        moved = _distance(np.where(np.isfinite(old), old, 0), new)  # a peak begins at -inf
        return max(eps, self.coarsest) ** (1 / 3) * moved + _ROUNDINGS * rounding


def _distance(one: np.ndarray | float, other: np.ndarray) -> float:
    """The largest difference that is finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        differences = np.abs(other - one)
    return float(differences.max(where=np.isfinite(differences), initial=0))
