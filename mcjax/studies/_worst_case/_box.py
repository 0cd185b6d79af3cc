"""A search's parameters, as the points of a unit cube."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.core import Family, Member
from mcjax.stats import Finding, measured

_LOG_SPAN = 10 * (1 - 1e-12)  # from which on a positive range is searched on a log scale
_AT_EDGE = 0.01  # of a range
_MOST_DIMENSIONS = 1000


class Range:
    """The limits of a number, or of each entry of an array. Equal limits fix an entry."""

    def __init__(self, name: str, limits: Any) -> None:
        is_sequence = isinstance(limits, tuple | list) or getattr(limits, "ndim", 0) > 0
        if not is_sequence or len(limits) != 2:
            raise InputError(
                f"The range of {name!r} must be (low, high), as numbers or arrays, or a family "
                f"such as chains.finite_family; got {limits!r}."
            )
        low, high = (checks.finite_array(f"A limit of {name!r}", limit) for limit in limits)
        try:
            self.low, self.high = np.broadcast_arrays(low, high)
        except ValueError:
            raise InputError(
                f"The limits of {name!r} must have one shape; got {low.shape} and {high.shape}."
            ) from None
        if (self.low > self.high).any():
            raise InputError(f"The range of {name!r} must be (low, high), in that order.")
        self._is_free = self.low < self.high
        self.dimension = int(self._is_free.sum())

    def value(self, point: np.ndarray) -> Any:
        """A float, or an array. The ends of the cube give the limits themselves."""
        share = self._shares(point)
        is_logarithmic = (self.low > 0) & (self.high >= _LOG_SPAN * self.low)
        with np.errstate(all="ignore"):
            geometric = self.low ** (1 - share) * self.high**share
        linear = self.low * (1 - share) + self.high * share
        value = np.where(is_logarithmic, geometric, linear).clip(self.low, self.high)
        return value if value.ndim else float(value)

    def findings(self, name: str, point: np.ndarray) -> Iterator[tuple[str, Finding]]:
        shares = self._shares(point)
        for index, value in np.ndenumerate(self.value(point)):
            is_at_edge = self._is_free[index] and min(shares[index], 1 - shares[index]) <= _AT_EDGE
            side = "lower" if shares[index] < 0.5 else "upper"
            edge = f"It is at the {side} edge of {self.low[index]:g} to {self.high[index]:g}."
            entry = f"{name}{list(index)}" if index else name
            yield entry, measured(float(value), "", edge if is_at_edge else "")

    def _shares(self, point: np.ndarray) -> np.ndarray:
        shares = np.zeros(self.low.shape)
        shares[self._is_free] = point
        return shares


class FamilyRange:
    """A family's own box, which gives its members."""

    def __init__(self, family: Family[Any]) -> None:
        self._family = family
        self._box = Box(family.box)
        self.dimension = self._box.dimension

    def member(self, point: np.ndarray) -> Member[Any]:
        return self._family.member(**self._box.arguments(point))

    def value(self, point: np.ndarray) -> Any:
        return self.member(point).value

    def findings(self, name: str, point: np.ndarray) -> Iterator[tuple[str, Finding]]:
        """The numbers of the family's box would tell a reader nothing, unlike what it limits."""
        for quantity, (value, limit) in self.member(point).sizes.items():
            is_at_edge = value >= (1 - _AT_EDGE) * limit > 0
            edge = f"It is at the family's limit of {limit:g}." if is_at_edge else ""
            yield f"{name}: {quantity}", measured(float(value), "", edge)


class Box:
    """Named ranges. A point has a number from 0 to 1 for each entry that is not fixed."""

    def __init__(self, ranges: Mapping[str, Any]) -> None:
        if not isinstance(ranges, Mapping) or not all(isinstance(name, str) for name in ranges):
            raise InputError(
                f"box must map names to ranges, as in {{'p': (0.02, 0.5)}}; got {ranges!r}."
            )
        self._ranges = {
            name: FamilyRange(limits) if isinstance(limits, Family) else Range(name, limits)
            for name, limits in ranges.items()
        }
        self.names = list(ranges)
        self.dimension = sum(each.dimension for each in self._ranges.values())
        if not 1 <= self.dimension <= _MOST_DIMENSIONS:
            raise InputError(
                f"The box must have from 1 to {_MOST_DIMENSIONS:,} numbers whose limits differ; "
                f"got {self.dimension:,}. For one instance, use studies.convergence."
            )

    def arguments(self, point: np.ndarray) -> dict[str, Any]:
        """What the search's `instance` is called with."""
        return {name: each.value(own) for name, each, own in self._parts(point)}

    def findings(self, point: np.ndarray) -> dict[str, Finding]:
        """A finding for each parameter. One on the box's edge has a caveat."""
        parts = self._parts(point)
        return dict(item for name, each, own in parts for item in each.findings(name, own))

    def source(self, point: np.ndarray) -> str:
        """The arguments as Python, with all their digits."""

        def spelled(each: Range | FamilyRange, own: np.ndarray) -> str:
            if isinstance(each, FamilyRange):
                return each.member(own).source
            value = each.value(own)
            return repr(value) if isinstance(value, float) else f"np.array({value.tolist()})"

        return ", ".join(f"{name}={spelled(each, own)}" for name, each, own in self._parts(point))

    def _parts(self, point: np.ndarray) -> Iterator[tuple[str, Range | FamilyRange, np.ndarray]]:
        first = 0
        for name, each in self._ranges.items():
            yield name, each, point[first : first + each.dimension]
            first += each.dimension
