"""Vectors that have, in their lanes, neighbouring iterations of one run's sweep."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mcjax.compiler.ir import INDEX, Address, Store, Sweep, Value, schedule, terms
from mcjax.compiler.targets.cpu.accesses import Direction, loads
from mcjax.compiler.targets.cpu.neighbours import Neighbours
from mcjax.compiler.targets.cpu.registers import Registers
from mcjax.compiler.targets.cpu.transpose import load_columns
from mcjax.compiler.targets.instructions import COUNT, Name, Writer, stored
from mcjax.compiler.targets.vectors import Vectors


class Surroundings(NamedTuple):
    """What all sweeps of a kernel are written with.

    Attributes:
        tables: The address of each table.
        panel: That of `PANEL_BYTES` which a sweep may use while it lasts.
    """

    out: Writer
    registers: Registers
    tables: Sequence[Name]
    panel: Name


class Count(NamedTuple):
    """A counter's value in 64 bits: that of a loop, and a fixed place in the loop's tile."""

    name: Name
    shift: int = 0


class Iterations(NamedTuple):
    """Those that a vector holds.

    Attributes:
        counts: Each counter, as it is in the first lane.
        given: The scalars that have been computed for them already.
        lanes: The length of the vector, a power of two. LLVM takes others apart at every loop.
        active: How many of the first lanes hold an iteration. The others touch no memory.
    """

    counts: Mapping[Value, Count]
    given: Mapping[Value, Name]
    lanes: int = 1
    active: int = 1

    def at(self, counter: Value, count: Count) -> "Iterations":
        return self._replace(counts={**self.counts, counter: count})


class ElementVectors(Vectors):
    """The values of some iterations of a sweep, whose lanes lie in the given direction."""

    def __init__(
        self, around: Surroundings, sweep: Sweep, direction: Direction, iterations: Iterations
    ) -> None:
        out = around.out
        super().__init__(out, iterations.lanes)
        self._depth = sweep.depth
        self._loads = set(loads(sweep))
        self._neighbours = Neighbours(self._loads)
        self._direction = direction
        self._tables = around.tables
        self._has_masks = around.registers.has_masks
        self._counts = iterations.counts
        self._active = iterations.active
        for value, name in iterations.given.items():
            self.define(value, name)
        for counter, count in iterations.counts.items():
            first = out.convert(out.assign(f"add i64 {count.name}, {count.shift}"), COUNT, INDEX)
            self.define(counter, out.ramp(first, self._lanes) if self.is_vector(counter) else first)

    def is_vector(self, value: Value) -> bool:
        return self._direction.changes(value)

    def compute(self, values: Sequence[Value]) -> None:
        """A load computes only as much of its index as its address needs."""
        self.compute_at(self._depth, schedule(values, known=self._loads, depth=self._depth))

    def _load(self, load: Value) -> None:
        out = self._out
        (index,) = load.args
        dtype = load.dtype
        if not self.is_vector(load):
            loaded = out.load(dtype, self._pointer(load.address, index, dtype))
        elif self._direction.stride(index) == 1:
            pointer = self._pointer(load.address, index, dtype)
            loaded = out.load_first(dtype, pointer, self._active, self._lanes, self._has_masks)
        elif len(neighbours := self._neighbours.of(load, self._lanes, made=self._names)) > 1:
            self._load_together(neighbours)
            return
        else:
            pointers = self.lane_pointers(load.address, index, dtype)
            loaded = out.vector(dtype, [out.load(dtype, pointer) for pointer in pointers])
        self.define(load, loaded)

    def _load_together(self, neighbours: Sequence[Value]) -> None:
        first = neighbours[0]
        dtype = stored(first.dtype)
        rows = self.lane_pointers(first.address, first.args[0], first.dtype)
        columns = load_columns(self._out, dtype, rows, 0, len(neighbours))
        for load, column in zip(neighbours, columns):
            self.define(load, self._out.convert(column, dtype, load.dtype, self._lanes))

    def store(self, store: Store, vector: Name) -> None:
        """Put each active lane of a vector where the store's index says."""
        out = self._out
        dtype = store.value.dtype
        if self._direction.stride(store.index) == 1:
            pointer = self._pointer(store.address, store.index, dtype)
            out.store_first(dtype, pointer, vector, self._active, self._lanes)
            return
        pointers = self.lane_pointers(store.address, store.index, dtype)[: self._active]
        for pointer, scalar in zip(pointers, out.scalars(dtype, vector, self._lanes)):
            out.store(dtype, pointer, scalar)

    def lane_pointers(self, address: Address, index: Value, dtype: np.dtype) -> list[Name]:
        """The address of each lane's element. An inactive lane has that of the last active one."""
        out = self._out
        lanes = [min(lane, self._active - 1) for lane in range(self._lanes)]
        stride = self._direction.stride(index)
        if stride is not None:
            first = self._pointer(address, index, dtype)
            return [out.offset(dtype, first, lane * stride) for lane in lanes]
        self.compute([index])
        start = out.offset(dtype, self._tables[address.table], address.offset)
        indices = out.scalars(INDEX, self.vector(index), self._lanes)
        return [out.offset(dtype, start, out.convert(indices[i], INDEX, COUNT)) for i in lanes]

    def _pointer(self, address: Address, index: Value, dtype: np.dtype) -> Name:
        """The address of the first lane's element, for an index that has a stride.

        It is summed in 64 bits, so that LLVM sees how it moves with each counter. What is fixed
        comes last, so that a whole tile shares the rest.
        """
        out = self._out
        pointer = self._tables[address.table]
        fixed = address.offset
        for term, factor in terms(index, self._depth).items():
            if term in self._counts:
                wide, shift = self._counts[term]
                fixed += shift * factor
            else:
                self.compute([term])
                wide = out.convert(self.name(term), INDEX, COUNT)
            pointer = out.offset(dtype, pointer, out.assign(f"mul i64 {wide}, {factor}"))
        return out.offset(stored(dtype), pointer, fixed)
