"""The three forms that an array has during lowering.

A small array is `Scalars`: a value for each element. A large one is a `Table` in memory, or it is
`Lazy`: a function from an index to the element, which a later loop will call.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from mcjax.compiler.ir import INDEX, Address, Builder, Value, check_size

_LONGEST_SMALL_AXIS = 31
_LARGEST_SMALL_SIZE = 128

Scalars: TypeAlias = np.ndarray  # of objects: one `Value` for each element
Index: TypeAlias = tuple[int, ...]
Position: TypeAlias = Sequence[Value]  # a computed index, in range on every axis
Combine: TypeAlias = Callable[[Value, Value], Value]


def has_long_axis(shape: Sequence[int]) -> bool:
    return any(length > _LONGEST_SMALL_AXIS for length in shape)


def is_large(shape: Sequence[int]) -> bool:
    """Whether loops over memory suit an array better than a value for each element."""
    size = math.prod(shape)
    return size > _LARGEST_SMALL_SIZE or (size > 0 and has_long_axis(shape))


@dataclass(frozen=True)
class Table:
    """An array in memory.

    Attributes:
        number: Its position among the step's tables.
        base: The element at which the run's own part begins; 0 if all runs share the table.
    """

    number: int
    base: Value
    shape: tuple[int, ...]
    dtype: np.dtype
    is_writable: bool

    @property
    def builder(self) -> Builder:
        return self.base.builder

    def locate(self, position: Position) -> tuple[Address, Value]:
        """The fixed and the computed part of an element's place. Neighbours share the second."""
        fixed = 0
        computed = self.base
        for axis, index in enumerate(position):
            stride = math.prod(self.shape[axis + 1 :])
            while index.op == "add" and index.args[1].is_constant:
                index, shift = index.args
                fixed += int(shift.number) * stride
            if index.is_constant:
                fixed += int(index.number) * stride
            else:
                computed += index * stride
        return Address(self.number, fixed), computed

    def at(self, position: Position) -> Value:
        address, index = self.locate(position)
        return self.builder.load(address, index, self.dtype, may_change=self.is_writable)


@dataclass(frozen=True, eq=False)
class Lazy:
    """An array whose elements are computed where they are used.

    Attributes:
        reads: The writable tables that it depends on. It is right only until one is written.
        reads_elsewhere: Those of which an element needs more than the one in its own place.
        work: About the operations that an element takes.
        nesting: How many lazy arrays lie behind it, one upon another.
        finiteness_of: The table, if it says of each element of one whether that is finite.
        columns: What it consists of, if `side_by_side` made it.
    """

    builder: Builder
    shape: tuple[int, ...]
    dtype: np.dtype
    compute: Callable[[Position], Value]
    reads: frozenset[int]
    reads_elsewhere: frozenset[int]
    work: int
    nesting: int
    finiteness_of: Table | None = None
    columns: tuple["Table | Lazy", ...] = ()
    _computed: dict[Hashable, Value] = field(default_factory=dict)

    def at(self, position: Position) -> Value:
        key = (*position, self.builder.memory, self.builder.active)
        if key not in self._computed:
            self._computed[key] = self.compute(position)
        return self._computed[key]


Operand: TypeAlias = Scalars | Table | Lazy


def lazy(
    builder: Builder,
    shape: Sequence[int],
    dtype: np.dtype,
    compute: Callable[[Position], Value],
    *,
    aligned: Sequence[Operand] = (),
    moved: Sequence[Operand] = (),
    work: int = 0,
) -> Lazy:
    """A lazy array. Every operand that `compute` reads must be listed.

    Args:
        aligned: Operands of its size, of which it reads only the element in the same place.
        moved: All others.
        work: What it adds to theirs.
    """
    operands = [*aligned, *moved]
    reads = frozenset().union(*map(tables_read, operands))
    inherited = [operand.reads_elsewhere for operand in aligned if isinstance(operand, Lazy)]
    reads_elsewhere = frozenset().union(*map(tables_read, moved), *inherited)
    lazies = [operand for operand in operands if isinstance(operand, Lazy)]
    work += sum(operand.work for operand in lazies)
    nesting = max((operand.nesting + 1 for operand in lazies), default=0)
    return Lazy(builder, tuple(shape), dtype, compute, reads, reads_elsewhere, work, nesting)


def tables_read(operand: Operand) -> frozenset[int]:
    """The numbers of the tables that would change the operand if they were written."""
    if isinstance(operand, Table) and operand.is_writable:
        return frozenset([operand.number])
    return operand.reads if isinstance(operand, Lazy) else frozenset()


def builder_of(operand: Operand) -> Builder:
    return operand.flat[0].builder if isinstance(operand, np.ndarray) else operand.builder


def dtype_of(operand: Operand) -> np.dtype:
    return operand.flat[0].dtype if isinstance(operand, np.ndarray) else operand.dtype


def element(operand: Operand, position: Position) -> Value:
    """One element. Among scalars, its position must be constant on each axis that has a choice."""
    if not isinstance(operand, np.ndarray):
        return operand.at(position)
    index = [0 if length == 1 else int(i.number) for i, length in zip(position, operand.shape)]
    return operand[tuple(index)]


def view(
    operand: Table | Lazy, shape: Sequence[int], source: Callable[[Position], Position]
) -> Lazy:
    """The array that has, at each position, the operand's element at `source(position)`."""

    def compute(position: Position) -> Value:
        return operand.at(source(position))

    return lazy(operand.builder, shape, operand.dtype, compute, moved=[operand])


def window(operand: Table | Lazy, corner: Position, sizes: Sequence[int]) -> Lazy:
    """The part that begins at `corner`. The caller keeps it in range."""
    return view(operand, sizes, lambda position: shifted(corner, position))


def side_by_side(columns: Sequence[Table | Lazy]) -> Lazy:
    """Join arrays whose last axis has the length 1 along that axis."""
    first = columns[0]
    zero = first.builder.constant(0, INDEX)

    def compute(position: Position) -> Value:
        *row, which = position
        if which.is_constant:
            return columns[int(which.number)].at([*row, zero])
        chosen = first.at([*row, zero])
        for number, column in enumerate(columns[1:], 1):
            chosen = which.eq(number).select(column.at([*row, zero]), chosen)
        return chosen

    shape = [*first.shape[:-1], len(columns)]
    joined = lazy(first.builder, shape, first.dtype, compute, moved=columns)
    return replace(joined, columns=tuple(columns))


def shifted(corner: Position, position: Position) -> Position:
    """Their sum, with any constant last, where `Table.locate` looks for it."""
    return [i + start if start.is_constant else start + i for start, i in zip(corner, position)]


def constant_position(builder: Builder, index: Sequence[int]) -> Position:
    return [builder.constant(i, INDEX) for i in index]


def in_registers(operand: Operand) -> Scalars:
    """The operand's elements, loaded or computed if need be."""
    if isinstance(operand, np.ndarray):
        return operand
    return build(operand.shape, lambda index: operand.at(constant_position(operand.builder, index)))


def build(shape: Sequence[int], element: Callable[[Index], object]) -> Scalars:
    """The array that has `element(index)` at each index."""
    check_size(math.prod(shape))
    array = np.empty(shape, object)
    for index in np.ndindex(*shape):
        array[index] = element(index)
    return array


def each(function: Callable[..., object], *arrays: Scalars, **params: object) -> Scalars:
    """Apply a function to each element of arrays that broadcast together."""
    arrays = np.broadcast_arrays(*arrays)

    def element(index: Index) -> object:
        return function(*(array[index] for array in arrays), **params)

    return build(arrays[0].shape, element)


def along(function: Callable[..., Value], array: Scalars, axes: Sequence[int]) -> Scalars:
    """Replace some axes by a function of the list of their elements."""
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    kept_shape = moved.shape[: array.ndim - len(axes)]
    return build(kept_shape, lambda index: function(moved[(*index, ...)].ravel()))


def choose(condition: Value, if_true: Scalars, if_false: Scalars) -> Scalars:
    """One of two whole arrays."""
    return each(condition.select, if_true, if_false)
