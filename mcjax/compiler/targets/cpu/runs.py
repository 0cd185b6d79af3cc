"""Vectors that have a run in each lane, and their loads and stores."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mcjax.compiler.ir import BOOL, INDEX, LoweredStep, Stores, Sweep, Value
from mcjax.compiler.targets.cpu.elements import Surroundings
from mcjax.compiler.targets.cpu.neighbours import Neighbours, Row, column_counts
from mcjax.compiler.targets.cpu.registers import Registers
from mcjax.compiler.targets.cpu.sweeps import write_sweep
from mcjax.compiler.targets.cpu.tiling import PANEL_BYTES
from mcjax.compiler.targets.cpu.transpose import load_columns, store_columns
from mcjax.compiler.targets.instructions import COUNT, Name, Typed, Writer, stored, type_of
from mcjax.compiler.targets.vectors import NO_NUMBER, Vectors


class RunVectors(Vectors):
    """The values of a step, for a group of runs.

    Args:
        tables: The address of each table.
        registers: Those of the processor, for the sweeps.
    """

    def __init__(
        self,
        out: Writer,
        step: LoweredStep,
        lanes: int,
        tables: Sequence[Name],
        registers: Registers,
    ) -> None:
        super().__init__(out, lanes)
        self._tables = tables
        panel = out.reserve("i8", PANEL_BYTES if step.sweeps else 0)
        self._around_sweeps = Surroundings(out, registers, tables, panel)
        self._row_pointers: dict[Row, list[Name]] = {}  # one for each lane
        self._neighbours = Neighbours(step.values)

    def is_vector(self, value: Value) -> bool:
        return value.varies

    def _compute(self, value: Value) -> None:
        if isinstance(value.attribute, Stores):
            self._store(value.attribute, *value.args)
        elif isinstance(value.attribute, Sweep):
            self._sweep(value.attribute, mask=value.args[0])
        elif value.op != "fence":
            super()._compute(value)
            return
        self.define(value, NO_NUMBER)

    # Loads

    def _load(self, load: Value) -> None:
        row = Row.of(load)
        if not load.varies:
            row_pointer = self._pointer(row.table, load.dtype, self.name(row.start))
            pointer = self._out.offset(load.dtype, row_pointer, load.address.offset)
            self.define(load, self._out.load(load.dtype, pointer))
            return
        if row not in self._row_pointers:
            self._row_pointers[row] = self._pointers(row.table, load.dtype, row.start)
        neighbours = self._neighbours.of(load, self._lanes, made=self._names)
        first = neighbours[0].address.offset
        dtype = stored(load.dtype)
        columns = load_columns(self._out, dtype, self._row_pointers[row], first, len(neighbours))
        for neighbour, column in zip(neighbours, columns):
            self.define(neighbour, self._out.convert(column, dtype, load.dtype, self._lanes))

    def _pointers(self, table: int, dtype: np.dtype, index: Value) -> list[Name]:
        starts = self._out.scalars(INDEX, self.vector(index), self._lanes)
        return [self._pointer(table, dtype, start) for start in starts]

    def _pointer(self, table: int, dtype: np.dtype, index: Name) -> Name:
        """The address of an element in a table. No index is negative."""
        wide = self._out.convert(index, np.dtype(np.uint32), COUNT)
        return self._out.offset(dtype, self._tables[table], wide)

    # Writes

    def _store(self, stores: Stores, index: Value, *values: Value) -> None:
        out = self._out
        dtype = values[0].dtype
        rows = self._pointers(stores.addresses[0].table, dtype, index)
        by_offset = {address.offset: value for address, value in zip(stores.addresses, values)}
        for offsets in self._stretches(sorted(by_offset), dtype):
            pointers = [out.offset(dtype, row, offsets[0]) for row in rows]
            columns = [self.vector(by_offset[offset]) for offset in offsets]
            columns = [out.convert(column, dtype, stored(dtype), self._lanes) for column in columns]
            store_columns(out, stored(dtype), pointers, columns)

    def _stretches(self, offsets: list[int], dtype: np.dtype) -> Iterator[list[int]]:
        """Ascending offsets, in groups of neighbours that can be transposed together."""
        while offsets:
            for count in column_counts(dtype, self._lanes):
                if offsets[count - 1 : count] == [offsets[0] + count - 1]:
                    yield offsets[:count]
                    offsets = offsets[count:]
                    break

    def _sweep(self, sweep: Sweep, mask: Value) -> None:
        """Write the sweep once, in a loop over the active lanes."""
        out = self._out
        spilled = {value: self._spill(value) for value in sweep.given if value.varies}

        def in_lane(lane: Name) -> None:
            given = {value: self.name(value) for value in sweep.given}
            for value, array in spilled.items():
                given[value] = out.load(value.dtype, out.offset(value.dtype, array, lane))
            write_sweep(self._around_sweeps, sweep, given)

        if mask.is_constant and mask.number:
            out.repeat(str(self._lanes), in_lane)
        else:
            self._for_each_active(mask, in_lane)

    def _spill(self, value: Value) -> Name:
        """The address of an array that has the value of each lane."""
        array = self._out.reserve(type_of(stored(value.dtype), self._lanes))
        self._out.store(value.dtype, array, self.vector(value), self._lanes)
        return array

    def _for_each_active(self, mask: Value, body: Callable[[Name], None]) -> None:
        out = self._out
        bits_type = f"i{self._lanes}"
        bits = out.assign(
            f"bitcast {type_of(BOOL, self._lanes)} {self.vector(mask)} to {bits_type}"
        )
        if self._lanes < 64:
            bits = out.assign(f"zext {bits_type} {bits} to i64")

        def any_remains(names: Sequence[Name]) -> Name:
            return out.assign(f"icmp ne i64 {names[0]}, 0")

        def take_lowest(names: Sequence[Name]) -> list[Name]:
            (remaining,) = names
            body(out.call("llvm.cttz.i64", "i64", Typed("i64", remaining), Typed("i1", "true")))
            below = out.assign(f"sub i64 {remaining}, 1")
            return [out.assign(f"and i64 {remaining}, {below}")]

        out.while_loop([Typed("i64", bits)], any_remains, take_lowest)
