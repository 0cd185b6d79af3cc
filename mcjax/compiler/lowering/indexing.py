"""Rules for reading and writing at computed indices.

A table in memory is read by loads. Among values in registers, a read or a write is a chain of
selections. Every index that reaches memory passes through `clamped`, so no load or write can
leave its table.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax.lax import GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import BOOL, INDEX, Builder, Value, check_size
from mcjax.compiler.lowering.arrays import (
    Combine,
    Index,
    Operand,
    Scalars,
    builder_of,
    choose,
    each,
    in_registers,
    window,
)
from mcjax.compiler.lowering.elementwise import maximum, minimum

_FEW_ROWS = 4  # choosing among so few rows is quicker than loading one for each lane

Starts: TypeAlias = dict[int, Value]  # where a window begins, by axis; at 0 on the other axes


class _Placement(NamedTuple):
    """A place where a window may lie, with the condition that it lies there."""

    is_here: Value
    slices: tuple[slice, ...]


def clamped(index: Value, last: int) -> Value:
    """The nearest of 0, ..., last. A counter that stays within those keeps its stride."""
    if last == 0:
        return index.builder.constant(0, INDEX)
    is_widened = index.op == "convert" and index.dtype.itemsize >= INDEX.itemsize
    counter = index.args[0] if is_widened else index
    if index.builder.lengths.get(counter, math.inf) <= last + 1:
        return counter
    if index.dtype.kind == "i":
        index = maximum(index, index.like(0))
    highest = min(last, np.iinfo(index.dtype).max)
    return minimum(index, index.like(highest)).convert(INDEX)


def fits_within(
    builder: Builder, starts: Starts, shape: Sequence[int], sizes: Sequence[int]
) -> Value:
    """Whether the window lies within an array of this shape."""
    fits = builder.constant(True, BOOL)
    for axis, start in starts.items():
        nearest = clamped(start, shape[axis] - sizes[axis])
        fits &= nearest.convert(start.dtype).eq(start)
    return fits


def corner_within(
    builder: Builder, starts: Starts, shape: Sequence[int], sizes: Sequence[int]
) -> list[Value]:
    """The window's start on every axis, moved so that the window lies within the array."""
    zero = builder.constant(0, INDEX)
    return [
        clamped(starts.get(axis, zero), length - sizes[axis]) for axis, length in enumerate(shape)
    ]


def _placements(
    corner: Sequence[Value], shape: Sequence[int], sizes: Sequence[int]
) -> Iterator[_Placement]:
    candidates = [
        [int(start.number)] if start.is_constant else range(length - size + 1)
        for start, length, size in zip(corner, shape, sizes)
    ]
    for candidate in itertools.product(*candidates):
        is_here = functools.reduce(operator.and_, map(Value.eq, corner, candidate))
        slices = tuple(slice(first, first + size) for first, size in zip(candidate, sizes))
        yield _Placement(is_here, slices)


def read(operand: Operand, starts: Starts, sizes: Sequence[int]) -> Scalars:
    """A window of the operand. Out of range, it is moved in."""
    if 0 in sizes:
        return np.empty(sizes, object)
    corner = corner_within(builder_of(operand), starts, operand.shape, sizes)
    has_many_rows = math.prod(operand.shape) > _FEW_ROWS * math.prod(sizes)
    if not isinstance(operand, np.ndarray) and (has_many_rows or not starts):
        return in_registers(window(operand, corner, sizes))
    if not starts:
        return in_registers(operand)[(*map(slice, sizes), ...)]
    array = in_registers(operand)
    placements = _placements(corner, operand.shape, sizes)
    chosen = array[next(placements).slices]
    for placement in placements:
        chosen = choose(placement.is_here, array[placement.slices], chosen)
    return chosen


def _write(
    array: Scalars, starts: Starts, update: Scalars, combine: Combine, *, clamp: bool
) -> None:
    """Combine `update` into a window of `array`. Out of range, it is moved in or dropped."""
    if update.size == 0:
        return
    builder = update.flat[0].builder
    starts = starts or {0: builder.constant(0, INDEX)}
    array = np.atleast_1d(array)
    update = np.atleast_1d(update)
    if clamp:
        is_written = builder.constant(True, BOOL)
    else:
        is_written = fits_within(builder, starts, array.shape, update.shape)
    corner = corner_within(builder, starts, array.shape, update.shape)
    for placement in _placements(corner, array.shape, update.shape):
        old = array[placement.slices]
        new = each(combine, old, update)
        array[placement.slices] = choose(placement.is_here & is_written, new, old)


def overwrite(old: Value, new: Value) -> Value:
    return new


def dynamic_slice(
    operand: Operand, *starts: Operand, slice_sizes: Sequence[int], **_: object
) -> Scalars:
    return read(operand, by_axis(starts), slice_sizes)


def dynamic_update_slice(
    operand: Scalars, update: Scalars, *starts: Scalars, **_: object
) -> Scalars:
    result = operand.copy()
    _write(result, by_axis(starts), update, overwrite, clamp=True)
    return result


def by_axis(starts: Sequence[Operand]) -> Starts:
    return {axis: in_registers(start).item() for axis, start in enumerate(starts)}


def gather(
    operand: Operand,
    indices: Operand,
    *,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: GatherScatterMode,
    fill_value: float | np.generic,
    **_: object,
) -> Scalars:
    numbers = dimension_numbers
    builder = builder_of(operand)
    indices = in_registers(indices)
    fills = is_filling(mode, fill_value)
    if fills and indices.size:
        indices = each(as_filling_index, indices)

    batching = batching_axes(numbers)
    window_shape = [slice_sizes[axis] for axis in kept_axes(numbers, len(slice_sizes))]
    batch_shape = indices.shape[:-1]
    check_size(math.prod([*batch_shape, *window_shape]))

    result = np.empty([*batch_shape, *window_shape], object)
    for batch in np.ndindex(batch_shape):
        starts = _starts(builder, indices, batch, numbers.start_index_map, batching)
        part = read(operand, starts, slice_sizes).reshape(window_shape)
        if fills:
            fits = fits_within(builder, starts, operand.shape, slice_sizes)
            part = each(fits.select, part, if_false=fill_value)
        result[(*batch, ...)] = part
    return np.moveaxis(result, range(len(batch_shape), result.ndim), numbers.offset_dims)


def scatter(
    combine: Combine,
    operand: Scalars,
    indices: Scalars,
    updates: Scalars,
    *,
    dimension_numbers: ScatterDimensionNumbers,
    mode: GatherScatterMode,
    **_: object,
) -> Scalars:
    numbers = dimension_numbers
    builder = operand.flat[0].builder
    batching = batching_axes(numbers)
    inserted_axes = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window_axes = numbers.update_window_dims
    updates = np.moveaxis(updates, window_axes, range(-len(window_axes), 0))

    result = operand.copy()
    for batch in np.ndindex(indices.shape[:-1]):
        starts = _starts(builder, indices, batch, numbers.scatter_dims_to_operand_dims, batching)
        update = np.expand_dims(updates[(*batch, ...)], inserted_axes)
        _write(result, starts, update, combine, clamp=mode == GatherScatterMode.CLIP)
    return result


def _starts(
    builder: Builder,
    indices: Scalars,
    batch: Index,
    indexed_axes: Sequence[int],
    batching: Iterable[tuple[int, int]],
) -> Starts:
    """The window's start, for one index vector of a gather or a scatter.

    `batching` pairs axes of the operand with the axes of `indices` that they move along with.
    """
    starts = dict(zip(indexed_axes, indices[batch]))
    for operand_axis, indices_axis in batching:
        starts[operand_axis] = builder.constant(batch[indices_axis], INDEX)
    return starts


def batching_axes(
    numbers: GatherDimensionNumbers | ScatterDimensionNumbers,
) -> list[tuple[int, int]]:
    """Pairs of an axis of the operand and the axis of the indices that it moves along with."""
    if isinstance(numbers, GatherDimensionNumbers):
        indices_axes = numbers.start_indices_batching_dims
    else:
        indices_axes = numbers.scatter_indices_batching_dims
    return list(zip(numbers.operand_batching_dims, indices_axes))


def kept_axes(numbers: GatherDimensionNumbers, rank: int) -> list[int]:
    """The axes of the operand that a gather's window keeps in the result."""
    dropped_axes = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    return [axis for axis in range(rank) if axis not in dropped_axes]


def is_filling(mode: GatherScatterMode, fill_value: object) -> bool:
    """Whether a gather gives `fill_value` for a window that is out of range."""
    fills = mode == GatherScatterMode.FILL_OR_DROP
    if fills and not np.isscalar(fill_value):
        raise Unfusable("uses the primitive 'gather' with an array as its fill value")
    return fills


def as_filling_index(index: Value) -> Value:
    """The index as a gather that fills sees it."""
    return index.convert(INDEX) if _filling_wraps(index.dtype) else index


@functools.cache
def _filling_wraps(index_type: np.dtype) -> bool:
    """Whether a gather that fills cuts an index to 32 bits before it tests the range.

    JAX 0.10 cuts both int64 and uint64, and 0.12 only int64. A kernel must agree with either.
    """
    if index_type.itemsize < 8:
        return False
    numbers = GatherDimensionNumbers(
        offset_dims=(), collapsed_slice_dims=(0,), start_index_map=(0,)
    )
    with jax.ensure_compile_time_eval(), jax.enable_x64(True):
        table = jax.numpy.array([True])
        index = jax.numpy.array([2**32], index_type)
        return bool(jax.lax.gather(table, index, numbers, (1,), mode="fill", fill_value=False))
