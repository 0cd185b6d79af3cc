"""The loops of one run's sweep, a tile at a time."""

import functools
from collections.abc import Callable, Mapping, Sequence

from mcjax.compiler.ir import Axis, Fold, Sweep, Value, schedule
from mcjax.compiler.targets.cpu.accesses import Direction, computed, loads
from mcjax.compiler.targets.cpu.elements import Count, ElementVectors, Iterations, Surroundings
from mcjax.compiler.targets.cpu.prefetching import DISTANCE, gathered_rows
from mcjax.compiler.targets.cpu.tiling import Tiling, best_tiling, next_power_of_two
from mcjax.compiler.targets.cpu.transpose import load_columns, most_columns
from mcjax.compiler.targets.instructions import Name, Typed, literal, type_of

_Tile = list[list[Iterations]]  # the vectors of each row
# Writes the code for a tile, and maps the carried names to the next.
_Body = Callable[[_Tile, Sequence[Name]], Sequence[Name]]


def write_sweep(around: Surroundings, sweep: Sweep, given: Mapping[Value, Name]) -> None:
    """Write a sweep for the run whose scalars are `given`."""
    with around.out.without_repeats():
        _Nest(around, best_tiling(sweep, around.registers)).write(given)


class _Nest:
    def __init__(self, around: Surroundings, tiling: Tiling) -> None:
        self.around = around
        self.out = around.out
        self.sweep = tiling.sweep
        self.tiling = tiling

    def write(self, given: Mapping[Value, Name]) -> None:
        tiling = self.tiling
        fold = self.sweep.fold
        # The rows come last, so that the columns which they share stay in the cache.
        axes = sorted(tiling.kept, key=lambda axis: (axis == tiling.beside, axis == tiling.along))
        before_rows = [axis for axis in axes if axis != tiling.beside]

        def for_each_row(tile: _Tile, _: Sequence[Name]) -> Sequence[Name]:
            if tiling.packed is not None:
                for column, iterations in enumerate(tile[0]):
                    self._pack(tiling.packed, column, iterations)
            return self._loops(axes[len(before_rows) :], tile, finish, [])

        def finish(tile: _Tile, _: Sequence[Name]) -> list[Name]:
            if fold is None:
                self._store_all(tile)
                return []
            self._prefetch(tile)
            if tiling.folds_across_lanes:
                self._fold_across_lanes(fold, tile)
            else:
                self._fold_in_each_lane(fold, tile)
            return []

        zeros = {axis.counter: Count("0") for axis in self.sweep.all_axes}
        self._loops(before_rows, [[Iterations(zeros, given)]], for_each_row, [])

    # Loops

    def _loops(
        self, axes: Sequence[Axis], outer: _Tile, body: _Body, first: Sequence[Typed]
    ) -> Sequence[Name]:
        """Loop over some axes, the last innermost. Returns the last carried names."""
        if not axes:
            return body(outer, [typed.name for typed in first])
        axis, *inner = axes
        tiling = self.tiling
        strides = {tiling.along: tiling.vectors * tiling.lanes, tiling.beside: tiling.rows}
        stride = strides.get(axis, 1)

        def iterate(count: Name, carried: Sequence[Name], length: int) -> Sequence[Name]:
            typed = [Typed(old.type, name) for old, name in zip(first, carried)]
            return self._loops(inner, self._extended(outer, axis, count, length), body, typed)

        left_over = axis.length % stride
        whole = axis.length - left_over
        each = functools.partial(iterate, length=stride)
        carried = self.out.fixed_loop(whole, stride, each, first)
        return iterate(str(whole), carried, left_over) if left_over else carried

    def _extended(self, tile: _Tile, axis: Axis, count: Name, length: int) -> _Tile:
        """The tile over `length` positions of one more axis, from `count` on."""
        if axis != self.tiling.along:
            counts = [Count(count, shift) for shift in range(length)]
            return [[each.at(axis.counter, at) for each in row] for at in counts for row in tile]
        full = self.tiling.lanes

        def vector(outer: Iterations, shift: int) -> Iterations:
            active = min(length - shift, full)
            lanes = full if self.tiling.folds_across_lanes else next_power_of_two(active)
            return outer.at(axis.counter, Count(count, shift))._replace(lanes=lanes, active=active)

        return [[vector(outer, shift) for shift in range(0, length, full)] for (outer,) in tile]

    # Values

    def _values(self, iterations: Iterations) -> ElementVectors:
        return ElementVectors(self.around, self.sweep, self.tiling.direction, iterations)

    def _compute(self, vectors: Sequence[ElementVectors], wanted: Sequence[Value]) -> None:
        """Take the vectors in turns, so that the processor finds independent work side by side."""
        depth = self.sweep.depth
        for value in schedule(wanted, known=set(loads(self.sweep)), depth=depth):
            for values in vectors:
                values.compute_at(depth, [value])

    def _store_all(self, tile: _Tile) -> None:
        vectors = [self._values(iterations) for row in tile for iterations in row]
        self._compute(vectors, [store.value for store in self.sweep.stores])
        for store in self.sweep.stores:
            for values in vectors:
                values.store(store, values.vector(store.value))

    # Folds

    def _prefetch(self, tile: _Tile) -> None:
        """Ask for what a later tile gathers. Its index may load, so the count stays in range."""
        if not self.tiling.kept or (axis := self.tiling.kept[0]) == self.tiling.along:
            return
        last = Typed("i64", str(axis.length - 1))
        for load, places in gathered_rows(self.sweep, axis):
            for first, *_ in tile:
                name, shift = first.counts[axis.counter]
                later = Typed("i64", self.out.assign(f"add i64 {name}, {shift + DISTANCE}"))
                count = Count(self.out.call("llvm.umin.i64", "i64", later, last))
                one = first.at(axis.counter, count)._replace(lanes=1, active=1)
                values = ElementVectors(self.around, self.sweep, Direction(self.sweep), one)
                for place in places:
                    self.out.prefetch(*values.lane_pointers(place, load.args[0], load.dtype))

    def _fold_in_each_lane(self, fold: Fold, tile: _Tile) -> None:
        (store,) = self.sweep.stores
        totals = self._accumulate(fold, tile, [iterations.lanes for iterations in tile[0]])
        for row, row_totals in zip(tile, totals):
            for iterations, total in zip(row, row_totals):
                self._values(iterations).store(store, total)

    def _fold_across_lanes(self, fold: Fold, tile: _Tile) -> None:
        """Reduce the rows together, to one vector that has a lane for each."""
        (store,) = self.sweep.stores
        lanes = self.tiling.lanes
        totals = self._accumulate(fold, tile, [lanes] * self.tiling.vectors)
        combine = functools.partial(self._combined, fold)
        vectors = [functools.reduce(functools.partial(combine, lanes), row) for row in totals]
        for _ in range(lanes.bit_length() - 1):  # each round halves the lanes that a row has
            vector_type = type_of(fold.identity.dtype, lanes)
            pairs = list(zip(vectors[::2], [*vectors[1::2], literal(fold.identity.number, lanes)]))
            if len(vectors) == 1:
                lanes //= 2
            picks = [range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)]
            if len(tile) == 1:  # halves are cheaper to pick than every other lane
                picks = [range(lanes), range(lanes, 2 * lanes)]
            halves = [[self.out.shuffle(vector_type, *pair, p) for p in picks] for pair in pairs]
            vectors = [combine(lanes, left, right) for left, right in halves]
        across_rows = Direction(self.sweep, *filter(None, [self.tiling.beside]))
        results = tile[0][0]._replace(lanes=lanes, active=len(tile))
        ElementVectors(self.around, self.sweep, across_rows, results).store(store, *vectors)

    def _accumulate(self, fold: Fold, outer: _Tile, widths: Sequence[int]) -> list[Sequence[Name]]:
        """Loop over the folded axes. Each row gets a vector of totals of each of these widths."""
        (store,) = self.sweep.stores
        dtype = fold.identity.dtype
        packed = self.tiling.packed

        def add_terms(tile: _Tile, carried: Sequence[Name]) -> list[Name]:
            totals = list(carried)
            for number, row in enumerate(tile):
                vectors = list(map(self._values, row))
                for column, (iterations, values) in enumerate(zip(row, vectors)):
                    if packed is not None:
                        place = self._in_panel(packed, iterations, column)
                        values.define(packed, self.out.load(packed.dtype, place, iterations.lanes))
                self._compute(vectors, [store.value])
                for at, (iterations, values) in enumerate(zip(row, vectors), number * len(widths)):
                    totals[at] = self._with_term(fold, iterations, totals[at], values)
            return totals

        nothing = [Typed(type_of(dtype, n), literal(fold.identity.number, n)) for n in widths]
        axes = sorted(self.tiling.folded, key=lambda axis: axis == self.tiling.along)
        prepared = [list(map(self._with_invariants, row)) for row in outer]
        totals = self._loops(axes, prepared, add_terms, nothing * len(outer))
        return [totals[at : at + len(widths)] for at in range(0, len(totals), len(widths))]

    def _with_term(
        self, fold: Fold, iterations: Iterations, total: Name, values: ElementVectors
    ) -> Name:
        lanes = iterations.lanes
        combined = self._combined(fold, lanes, total, values.vector(self.sweep.stores[0].value))
        if iterations.active == lanes or not self.tiling.folds_across_lanes:
            return combined
        picks = [lane if lane < iterations.active else lanes + lane for lane in range(lanes)]
        return self.out.shuffle(type_of(fold.identity.dtype, lanes), combined, total, picks)

    def _combined(self, fold: Fold, lanes: int, left: Name, right: Name) -> Name:
        values = self._values(Iterations({}, {}, lanes, lanes))
        values.define(fold.left, left)
        values.define(fold.right, right)
        values.compute([fold.combined])
        return values.vector(fold.combined)

    @functools.cached_property
    def _invariants(self) -> list[Value]:
        """The scalars that stay the same throughout a fold, such as the start of a gathered row."""
        changing = Direction(self.sweep, *self.tiling.folded, *filter(None, [self.tiling.along]))
        outermost = (value for value in computed(self.sweep) if value.depth == self.sweep.depth)
        return [value for value in outermost if not changing.changes(value)]

    def _with_invariants(self, iterations: Iterations) -> Iterations:
        values = self._values(iterations)
        values.compute(self._invariants)
        named = {value: values.name(value) for value in self._invariants}
        return iterations._replace(given={**iterations.given, **named})

    # The panel

    def _pack(self, load: Value, column: int, outer: Iterations) -> None:
        """Transpose what a load reads for one vector, along the whole fold, into the panel."""
        (axis,) = self.tiling.folded

        def copy(count: Name, _: Sequence[Name], length: int) -> list[Name]:
            places = [outer.at(axis.counter, Count(count, shift)) for shift in range(length)]
            rows = self._values(places[0]).lane_pointers(load.address, load.args[0], load.dtype)
            for at, vector in zip(places, load_columns(self.out, load.dtype, rows, 0, length)):
                self.out.store(load.dtype, self._in_panel(load, at, column), vector, at.lanes)
            return []

        stride = most_columns(load.dtype, outer.lanes)
        whole = axis.length - axis.length % stride
        self.out.fixed_loop(whole, stride, functools.partial(copy, length=stride))
        for count in range(whole, axis.length):
            copy(str(count), [], 1)

    def _in_panel(self, load: Value, iterations: Iterations, column: int) -> Name:
        """The panel has a row of full vectors for each position in the fold."""
        (axis,) = self.tiling.folded
        count = iterations.counts[axis.counter]
        row_length = self.tiling.vectors * self.tiling.lanes
        row_start = self.out.assign(f"mul i64 {count.name}, {row_length}")
        row = self.out.offset(load.dtype, self.around.panel, row_start)
        return self.out.offset(
            load.dtype, row, count.shift * row_length + column * self.tiling.lanes
        )
