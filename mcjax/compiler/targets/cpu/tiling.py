"""Choosing the tile of a sweep: the iterations that are in the registers at once.

A tile is some vectors along one axis, for each of some rows along another. In a matrix product
each vector that is loaded then serves all rows, and each row's number all vectors.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from mcjax.compiler.ir import Axis, Sweep, Value, frequencies
from mcjax.compiler.targets.cpu.accesses import Direction, computed, loads, merged
from mcjax.compiler.targets.cpu.neighbours import Neighbours
from mcjax.compiler.targets.cpu.registers import Registers

PANEL_BYTES = 2**15

_SHORT_BODY = 40  # values
_LONG_BODY = 200
_MOST_TILE_VALUES = 160  # in a fold, whose code is repeated for each vector of each row
_MOST_VECTORS = 8
_SUMS_IN_FLIGHT = 4  # with fewer, each addition waits for the one before it

# Costs, in units of one plain instruction.
_SCATTERED_LANE = 2
_TRANSPOSED_LANE = 0.5
_MERGE = 3  # of two vectors of partial sums into one
_LOOP = 2
_SLOW_OPERATIONS = {"div": 6, "sqrt": 9, "rem": 6}
_LIBRARY_LANE = 90


@dataclass(frozen=True)
class Tiling:
    """One way to loop over a sweep.

    Attributes:
        kept: The axes of the result, of which some may have been merged.
        folded: Likewise those that are reduced.
        along: The axis of the vectors; None if the sweep has no axis.
        lanes: The iterations in a full vector.
        vectors: How many a full tile has in each row.
        beside: The axis of the rows; None if there is only one.
        rows: How many a full tile has.
        packed: A load that all rows share but whose lanes lie apart. It is transposed into a panel
            before the loop over the rows.
    """

    sweep: Sweep
    kept: list[Axis]
    folded: list[Axis]
    along: Axis | None
    lanes: int
    vectors: int = 1
    beside: Axis | None = None
    rows: int = 1
    packed: Value | None = None

    @property
    def folds_across_lanes(self) -> bool:
        return self.along in self.folded

    @functools.cached_property
    def direction(self) -> Direction:
        return Direction(self.sweep, *filter(None, [self.along]))

    @functools.cached_property
    def operations(self) -> float:
        """About how many instructions one run's sweep takes."""
        sweep = self.sweep
        length = self.along.length if self.along else 1
        lanes = length / math.ceil(length / self.lanes)  # that are in use, on average
        across_rows = Direction(sweep, *filter(None, [self.beside]))

        neighbours = Neighbours(loads(sweep))

        def access(index: Value, together: int = 1) -> float:
            if self.direction.stride(index) in (0, 1):
                return 1
            return _SCATTERED_LANE * lanes / together + math.log2(together)

        def for_each_vector(value: Value) -> float:
            if value is self.packed and self.beside:
                return 1 / self.rows + _TRANSPOSED_LANE * lanes / self.beside.length
            is_vector = self.direction.changes(value)
            if value.op == "load":
                cost = access(value.args[0], len(neighbours.of(value, self.lanes)))
            else:
                cost = operations_of(value, lanes if is_vector else 1)
            rows_sharing = 1 if across_rows.changes(value) else self.rows
            return cost / rows_sharing / (1 if is_vector else self.vectors)

        times = frequencies(sweep.values)
        body = sum(times[value] * for_each_vector(value) for value in computed(sweep))
        body += _LOOP / self.rows / self.vectors
        stores = sum(access(store.index) for store in sweep.stores)
        if sweep.fold is None:
            return (body + stores) * sweep.iterations / lanes
        # A product and its sum are one instruction.
        body += 0 if sweep.stores[0].value.op == "mul" else 1
        if self.folds_across_lanes:
            merges = self.rows - 1 + math.log2(self.lanes / self.rows) + self.vectors
            finishing = _MERGE * merges / self.rows
        else:
            finishing = stores / lanes
        results = math.prod(axis.length for axis in self.kept)
        return body * sweep.iterations / lanes + finishing * results


def operations_of(value: Value, lanes: float) -> float:
    """The cost of computing a value in so many lanes of one register."""
    if value.op == "libm":
        return _LIBRARY_LANE * lanes
    return 0 if value.op == "input" else _SLOW_OPERATIONS.get(value.op, 1)


def best_tiling(sweep: Sweep, registers: Registers) -> Tiling:
    """The one that takes the fewest instructions; of equals, that along the last axis."""
    return min(_tilings(sweep, registers), key=lambda tiling: tiling.operations)


def _tilings(sweep: Sweep, registers: Registers) -> Iterator[Tiling]:
    kept = merged(sweep, sweep.axes)
    folded = merged(sweep, sweep.fold.axes) if sweep.fold else []
    widest = max(value.dtype.itemsize for value in (*sweep.values, *sweep.results))
    sums = _MOST_TILE_VALUES // (len(computed(sweep)) + 1) or 1
    if not sweep.all_axes:
        yield Tiling(sweep, kept, folded, along=None, lanes=1)
    for along in reversed([*kept, *folded]):
        lanes = min(registers.width // widest, next_power_of_two(along.length))
        count = math.ceil(along.length / lanes)
        tiling = functools.partial(Tiling, sweep, kept, folded, along, lanes)
        if not folded:
            yield tiling(min(count, _vectors_without_fold(sweep)))
        elif along in folded:
            beside = kept[-1] if kept else None
            rows = _even_share(beside.length, min(sums, lanes)) if beside else 1
            yield tiling(min(count, math.ceil(min(sums, _SUMS_IN_FLIGHT) / rows)), beside, rows)
        else:
            yield tiling(_even_share(count, min(sums, _MOST_VECTORS)))
            vectors = _even_share(count, min(sums, registers.number // 8))
            free = registers.number - vectors - 2  # the others hold the factors
            for beside in (axis for axis in kept if axis != along):
                rows = _even_share(beside.length, min(sums, free) // vectors)
                yield tiling(vectors, beside, rows)
                fitting = PANEL_BYTES // (registers.width * folded[0].length)
                if fitting and (packed := _packable(sweep, along, beside, folded)):
                    yield tiling(_even_share(count, min(vectors, fitting)), beside, rows, packed)


def _packable(sweep: Sweep, along: Axis, beside: Axis, folded: list[Axis]) -> Value | None:
    """A load of floats that all rows share, and that is contiguous only along the fold."""
    if len(folded) != 1:
        return None
    directions = [Direction(sweep, axis) for axis in (along, beside, *folded)]
    for load in loads(sweep):
        in_lanes, in_rows, in_fold = (each.stride(load.args[0]) for each in directions)
        if load.is_float and in_lanes not in (0, 1) and in_rows == 0 and in_fold == 1:
            return load
    return None


def _vectors_without_fold(sweep: Sweep) -> int:
    """Several hide the latency of a short body. A long one would only spill."""
    size = len(computed(sweep))
    if size > _LONG_BODY:
        return 1
    return 2 if size > _SHORT_BODY else 4


def _even_share(count: int, most: int) -> int:
    """The size of the fewest parts of at most `most` into which a count divides about evenly."""
    return math.ceil(count / math.ceil(count / most))


def next_power_of_two(count: int) -> int:
    return 2 ** math.ceil(math.log2(count))
