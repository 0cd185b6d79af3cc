"""Putting arrays into a run's memory."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import BOOL, GROUP, INDEX, Builder, Store, Value, store, sweep
from mcjax.compiler.lowering.arrays import (
    Combine,
    Lazy,
    Operand,
    Position,
    Table,
    constant_position,
    dtype_of,
    in_registers,
    is_large,
    lazy,
    shifted,
    tables_read,
)
from mcjax.compiler.lowering.elementwise import is_finite
from mcjax.compiler.lowering.finiteness import NonFiniteFlag

ALIGNED_ELEMENTS = 16  # fill a cache line, and the widest vector, in float32
_LARGEST_TEMPORARY = 2**26
_WORK_TO_REPEAT = 2  # an element that takes more is stored, if it will be read many times


def aligned_size(shape: Sequence[int]) -> int:
    """The room for one run's array, such that a large one begins with a cache line in every run."""
    size = math.prod(shape)
    return size + -size % ALIGNED_ELEMENTS if is_large(shape) else size


class Storage:
    """The temporaries of one step, and the writes to them and to the carry.

    Attributes:
        slot: The run's place among those that are in progress at once.
        temporaries: One run's bytes in each.
        non_finite_flags: The flags of the tables whose writes are checked, by table number.
    """

    def __init__(self, builder: Builder, tables: int) -> None:
        self.builder = builder
        self.slot = builder.input(INDEX, GROUP)
        self.temporaries: list[int] = []
        self.non_finite_flags: dict[int, NonFiniteFlag] = {}
        self._tables = tables

    @property
    def next_number(self) -> int:
        """The number that the next temporary will have."""
        return self._tables + len(self.temporaries)

    def allocate(self, shape: Sequence[int], dtype: np.dtype) -> Table:
        """A new temporary, which holds anything until it is written."""
        if math.prod(shape) > _LARGEST_TEMPORARY:
            raise Unfusable(f"is too large: it makes an array of {math.prod(shape):,} elements")
        size = aligned_size(shape)
        table = Table(self.next_number, self.slot * size, tuple(shape), dtype, is_writable=True)
        self.temporaries.append(size * dtype.itemsize)
        return table

    def copy(self, operand: Operand) -> Table:
        """The operand's present elements in a new temporary."""
        table = self.allocate(operand.shape, dtype_of(operand))
        self.write(table, operand, lambda position: position)
        return table

    def copy_together(self, operands: Sequence[Lazy]) -> list[Table]:
        """Copy arrays of one shape in one loop, which computes once what they have in common."""
        tables = [self.allocate(operand.shape, operand.dtype) for operand in operands]
        self._assign_in_one_loop(operands[0].shape, list(zip(tables, operands)))
        return tables

    def indexable(self, operand: Operand) -> Table | Lazy:
        """The operand in a form that can be read at a computed position."""
        if not isinstance(operand, np.ndarray):
            return operand
        first: Value = operand.flat[0]
        if all(value is first for value in operand.flat):
            return lazy(self.builder, operand.shape, first.dtype, lambda _: first)
        return self.copy(operand)

    def reusable(self, operand: Operand) -> Table | Lazy:
        """The same, for a reader that will come to each element many times."""
        if isinstance(operand, Lazy) and operand.work > _WORK_TO_REPEAT:
            return self.copy(operand)
        return self.indexable(operand)

    def write(self, table: Table, update: Operand, place: Callable[[Position], Position]) -> None:
        """Put each element of `update` at `place(position)`, which must be affine and in range.

        Of the table, an element of `update` may read only the one that it replaces.
        """

        def put(position: Position, value: Value) -> Store:
            return Store(*table.locate(place(position)), value)

        def is_finite_now(position: Position) -> Value:
            return is_finite(table.at(place(position)))

        flag = self.non_finite_flags.get(table.number)
        if is_large(update.shape) and not isinstance(update, np.ndarray):
            sweep(self.builder, update.shape, lambda at: [put(at, update.at(at))])
            if flag:
                flag.raise_if(~self.holds_everywhere(update.shape, is_finite_now))
        elif 0 not in update.shape:
            elements = np.ndenumerate(in_registers(update))
            stores = [put(constant_position(self.builder, i), value) for i, value in elements]
            store(stores)
            if flag:
                flag.note([each.value for each in stores])

    def write_window(self, table: Table, update: Operand, corner: Position) -> None:
        self.write(table, update, lambda position: shifted(corner, position))

    def assign(self, tables: Sequence[Table], operands: Sequence[Operand]) -> None:
        """Give large tables new contents, as if all at once: one loop for those of each shape."""
        changing = {
            table.number: (table, operand)
            for table, operand in zip(tables, operands, strict=True)
            if not (isinstance(operand, Table) and operand.number == table.number)
        }
        by_shape: dict[tuple[int, ...], list[tuple[Table, Table | Lazy]]] = defaultdict(list)
        set_aside: dict[tuple[int, ...], list[tuple[Table, Table | Lazy]]] = defaultdict(list)
        for table, operand in changing.values():
            in_other_loops = {n for n, (other, _) in changing.items() if other.shape != table.shape}
            elsewhere = operand.reads_elsewhere if isinstance(operand, Lazy) else frozenset()
            would_read_new = tables_read(operand) & in_other_loops or elsewhere & changing.keys()
            source = self.indexable(operand)
            if would_read_new:
                copy = self.allocate(source.shape, source.dtype)
                set_aside[table.shape].append((copy, source))
                source = copy
            by_shape[table.shape].append((table, source))
        for shape, pairs in (*set_aside.items(), *by_shape.items()):
            self._assign_in_one_loop(shape, pairs)
        for number in changing.keys() & self.non_finite_flags.keys():
            self.non_finite_flags[number].set(self.builder.constant(True, BOOL))

    def _assign_in_one_loop(
        self, shape: Sequence[int], pairs: Sequence[tuple[Table, Table | Lazy]]
    ) -> None:
        def body(position: Position) -> list[Store]:
            return [Store(*table.locate(position), source.at(position)) for table, source in pairs]

        sweep(self.builder, shape, body)

    def fold(
        self,
        shape: Sequence[int],
        folded: Sequence[int],
        term: Callable[[Position], Value],
        combine: Combine,
        identity: Value,
    ) -> Table:
        """Reduce `term`, whose position runs over `shape` and then `folded`, along the latter."""
        table = self.allocate(shape, identity.dtype)

        def body(position: Position) -> list[Store]:
            return [Store(*table.locate(position[: len(shape)]), term(position))]

        sweep(self.builder, shape, body, folded=folded, combine=combine, identity=identity)
        return table

    def holds_everywhere(self, shape: Sequence[int], test: Callable[[Position], Value]) -> Value:
        true = self.builder.constant(True, BOOL)
        return self.fold((), shape, test, operator.and_, true).at([])

    def repeat(self, times: int, body: Callable[[Value], None]) -> None:
        """Make the writes of `body(0)`, `body(1)`, ... in that order."""

        def iterate(carried: Sequence[Value]) -> tuple[Value, list[Value]]:
            (count,) = carried
            # A lane that has finished still loads, so its count too must be in range.
            body((count < times).select(count, 0))
            return count + 1 < times, [count + 1]

        zero = self.builder.constant(0, INDEX)
        if times == 1:
            body(zero)
        elif times > 1:
            self.builder.loop(zero < times, [zero], iterate, repeats=times)
