"""Rules that combine the elements of a large array along axes.

The loop of a reduction also does the elementwise work that leads up to it.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jax.lax import DotDimensionNumbers

from mcjax.compiler.ir import BOOL, INDEX, Value
from mcjax.compiler.lowering import reductions
from mcjax.compiler.lowering.arrays import (
    Combine,
    Lazy,
    Operand,
    Position,
    Scalars,
    Table,
    constant_position,
    in_registers,
    is_large,
    lazy,
    view,
    window,
)
from mcjax.compiler.lowering.elementwise import add, convert, is_finite, minimum, multiply
from mcjax.compiler.lowering.storage import Storage

_BLOCK = 12  # the slices that a cumulative sum takes into registers at a time


def _in_order(axes: Sequence[int], position: Position) -> Position:
    """A position that is given along `axes`, along 0, 1, 2, ..."""
    by_axis = dict(zip(axes, position, strict=True))
    return [by_axis[axis] for axis in range(len(axes))]


def _other_axes(operand: Operand, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(operand.shape)) if axis not in axes]


def _lengths(operand: Operand, axes: Sequence[int]) -> list[int]:
    return [operand.shape[axis] for axis in axes]


def reduce(
    reduction: tuple[str, Combine],
    storage: Storage,
    operand: Operand,
    *,
    axes: Sequence[int],
    **_: object,
) -> Table:
    """`reduction` is the primitive's name and its function."""
    name, combine = reduction
    source = storage.indexable(operand)
    kept = _other_axes(source, axes)
    neutral = storage.builder.constant(reductions.identity(name, source.dtype), source.dtype)

    def term(position: Position) -> Value:
        return source.at(_in_order([*kept, *axes], position))

    return storage.fold(_lengths(source, kept), _lengths(source, axes), term, combine, neutral)


def all_finite(storage: Storage, table: Table) -> Scalars:
    """Whether every element is finite, of a table that has a `NonFiniteFlag`."""
    flag = storage.non_finite_flags[table.number]

    def read_all() -> list[Value]:
        answer = storage.holds_everywhere(table.shape, lambda at: is_finite(table.at(at)))
        flag.set(~answer)
        return [answer]

    true = storage.builder.constant(True, BOOL)
    (answer,) = storage.builder.branch(flag.is_raised(), [true], read_all, probability=0)
    return np.array(answer)


def arg_best(
    extreme: tuple[str, Combine],
    storage: Storage,
    operand: Operand,
    *,
    axes: Sequence[int],
    result_type: np.dtype,
    **_: object,
) -> Lazy:
    """Find the best element, and then the first that equals it. NaN beats any number."""
    name, combine = extreme
    # Computed twice, a float could round in two ways, and none would equal the best.
    is_computed_float = isinstance(operand, Lazy) and operand.dtype.kind == "f" and operand.work > 0
    source = storage.copy(operand) if is_computed_float else storage.reusable(operand)
    best = reduce((f"reduce_{name}", combine), storage, source, axes=axes)
    kept = _other_axes(source, axes)
    (length,) = _lengths(source, axes)
    last = storage.builder.constant(length - 1, INDEX)

    def candidate(position: Position) -> Value:
        value = source.at(_in_order([*kept, *axes], position))
        is_best = value.eq(best.at(position[:-1])) | value.ne(value)
        return is_best.select(position[-1], last)

    first = storage.fold(best.shape, [length], candidate, minimum, last)

    def converted(position: Position) -> Value:
        return first.at(position).convert(result_type)

    return lazy(storage.builder, first.shape, result_type, converted, aligned=[first])


def accumulate(
    combine: Combine, storage: Storage, operand: Operand, *, axis: int, reverse: bool, **_: object
) -> Table:
    """Go along a copy, and combine each slice with the one before it."""
    table = storage.copy(operand)
    length = table.shape[axis]

    def shape_of(slices: int) -> list[int]:
        return [slices if other == axis else size for other, size in enumerate(table.shape)]

    def corner(done: Value, slices: int) -> Position:
        """That of the slices which come after so many."""
        start = length - slices - done if reverse else done
        return [start if other == axis else start.like(0) for other in range(len(table.shape))]

    def extend_by_one(done: Value) -> None:
        before = window(table, corner(done, 1), shape_of(1))
        here = window(table, corner(done + 1, 1), shape_of(1))

        def compute(position: Position) -> Value:
            return combine(before.at(position), here.at(position))

        combined = lazy(storage.builder, here.shape, table.dtype, compute, moved=[table])
        storage.write_window(table, combined, corner(done + 1, 1))

    def extend_in_registers(done: Value, slices: int) -> None:
        """The first of the slices is final already."""
        block = in_registers(window(table, corner(done, slices), shape_of(slices)))
        block = reductions.accumulate(combine, block, axis=axis, reverse=reverse)
        storage.write_window(table, block, corner(done, slices))

    if is_large(shape_of(_BLOCK)):
        storage.repeat(length - 1, extend_by_one)
        return table
    stride = _BLOCK - 1
    blocks, left_over = divmod(length - 1, stride)
    storage.repeat(blocks, lambda count: extend_in_registers(count * stride, _BLOCK))
    extend_in_registers(storage.builder.constant(blocks * stride, INDEX), left_over + 1)
    return table


def dot_general(
    storage: Storage,
    left: Operand,
    right: Operand,
    *,
    dimension_numbers: DotDimensionNumbers,
    result_type: np.dtype,
    layout: Sequence[int],
    is_stored: bool,
    **_: object,
) -> Table | Lazy:
    """A product of two arrays.

    Args:
        layout: The order in which its axes lie in memory, if it is stored.
        is_stored: Whether to store it even if it sums nothing.
    """
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    left_free = _other_axes(left, [*left_batch, *left_summed])
    right_free = _other_axes(right, [*right_batch, *right_summed])
    rows = _lengths(left, left_free)
    columns = _lengths(right, right_free)
    shape = [*_lengths(left, left_batch), *rows, *columns]
    lefts = storage.reusable(left) if math.prod(columns) > 1 else storage.indexable(left)
    rights = storage.reusable(right) if math.prod(rows) > 1 else storage.indexable(right)

    def product(position: Position) -> Value:
        indices = iter(position)
        batch, row, column, summed = (
            [next(indices) for _ in axes]
            for axes in (left_batch, left_free, right_free, left_summed)
        )
        a = lefts.at(_in_order([*left_batch, *left_free, *left_summed], batch + row + summed))
        b = rights.at(
            _in_order([*right_batch, *right_free, *right_summed], batch + column + summed)
        )
        return multiply(convert(a, result_type), convert(b, result_type))

    terms = _lengths(left, left_summed)
    if is_stored or math.prod(terms) > 1:
        return _sums(storage, shape, terms, product, result_type, layout)

    def only_term(position: Position) -> Value:
        return product([*position, *constant_position(storage.builder, [0] * len(terms))])

    def is_aligned(factor: Operand) -> bool:
        return not left_batch and math.prod(factor.shape) == math.prod(shape)

    aligned = [factor for factor in (lefts, rights) if is_aligned(factor)]
    moved = [factor for factor in (lefts, rights) if not is_aligned(factor)]
    return lazy(
        storage.builder, shape, result_type, only_term, aligned=aligned, moved=moved, work=1
    )


def _sums(
    storage: Storage,
    shape: Sequence[int],
    terms: Sequence[int],
    term: Callable[[Position], Value],
    dtype: np.dtype,
    layout: Sequence[int],
) -> Table | Lazy:
    def in_layout(position: Position) -> Value:
        return term([*_in_order(layout, position[: len(shape)]), *position[len(shape) :]])

    zero = storage.builder.constant(0, dtype)
    table = storage.fold([shape[axis] for axis in layout], terms, in_layout, add, zero)
    if list(layout) == sorted(layout):
        return table
    return view(table, shape, lambda position: [position[axis] for axis in layout])
