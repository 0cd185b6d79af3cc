"""Rules for reading and writing large arrays at computed indices.

Their cost is that of the window, whatever the size of the array. Every corner comes from
`corner_within`, so no window can leave its array.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from jax.lax import GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers

from mcjax.compiler.ir import BOOL, INDEX, Value
from mcjax.compiler.lowering.arrays import (
    Combine,
    Lazy,
    Operand,
    Position,
    Table,
    builder_of,
    constant_position,
    element,
    is_large,
    lazy,
    shifted,
    side_by_side,
    window,
)
from mcjax.compiler.lowering.indexing import (
    Starts,
    as_filling_index,
    batching_axes,
    by_axis,
    corner_within,
    fits_within,
    is_filling,
    kept_axes,
)
from mcjax.compiler.lowering.storage import Storage

_MOST_UNROLLED_WINDOWS = 16
_GATHER_WORK = 8

_Item = TypeVar("_Item")


def dynamic_slice(
    storage: Storage, operand: Operand, *starts: Operand, slice_sizes: Sequence[int], **_: object
) -> Lazy:
    corner = corner_within(storage.builder, by_axis(starts), operand.shape, slice_sizes)
    return window(storage.indexable(operand), corner, slice_sizes)


def dynamic_update_slice(
    storage: Storage, table: Table, update: Operand, *starts: Operand, **_: object
) -> Table:
    corner = corner_within(storage.builder, by_axis(starts), table.shape, update.shape)
    storage.write_window(table, update, corner)
    return table


def gather(
    storage: Storage,
    operand: Operand,
    indices: Operand,
    *,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: GatherScatterMode,
    fill_value: float | np.generic,
    **_: object,
) -> Lazy:
    numbers = dimension_numbers
    builder = storage.builder
    fills = is_filling(mode, fill_value)
    batching = batching_axes(numbers)
    window_axes = kept_axes(numbers, len(slice_sizes))
    batch_shape = indices.shape[:-1]
    has_many_windows = math.prod(batch_shape) > 1
    source = storage.reusable(operand) if has_many_windows else storage.indexable(operand)
    if has_many_windows and 0 not in indices.shape:
        indices = storage.indexable(indices)
        if math.prod(slice_sizes) > 1:
            indices = _reusable_indices(storage, indices)
    zero = builder.constant(0, INDEX)

    def compute(position: Position) -> Value:
        batch = [i for axis, i in enumerate(position) if axis not in numbers.offset_dims]
        offsets = dict(zip(window_axes, (position[axis] for axis in numbers.offset_dims)))
        starts = _starts(indices, batch, numbers.start_index_map, batching)
        if fills:
            starts = {axis: as_filling_index(start) for axis, start in starts.items()}
        corner = corner_within(builder, starts, source.shape, slice_sizes)
        value = source.at(shifted(corner, [offsets.get(axis, zero) for axis in range(len(corner))]))
        if fills:
            return fits_within(builder, starts, source.shape, slice_sizes).select(value, fill_value)
        return value

    window_shape = [slice_sizes[axis] for axis in window_axes]
    shape = _interleaved(batch_shape, window_shape, numbers.offset_dims)
    work = _GATHER_WORK if has_many_windows else 0
    return lazy(builder, shape, source.dtype, compute, moved=[source, indices], work=work)


def _reusable_indices(storage: Storage, indices: Table | Lazy) -> Table | Lazy:
    """Each element of a window reads the window's index, so costly indices are stored first."""
    if isinstance(indices, Lazy) and indices.columns:
        return side_by_side(list(map(storage.reusable, indices.columns)))
    return storage.reusable(indices) if indices.shape[-1] == 1 else indices


def scatter(
    combine: Combine,
    storage: Storage,
    table: Table,
    indices: Operand,
    updates: Operand,
    *,
    dimension_numbers: ScatterDimensionNumbers,
    mode: GatherScatterMode,
    **_: object,
) -> Table:
    """Write the windows one after another, since they may overlap."""
    if 0 in updates.shape:
        return table
    numbers = dimension_numbers
    builder = storage.builder
    batching = batching_axes(numbers)
    inserted_axes = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window_axes = [axis for axis in range(len(table.shape)) if axis not in inserted_axes]
    lengths = dict(zip(window_axes, (updates.shape[axis] for axis in numbers.update_window_dims)))
    sizes = [lengths.get(axis, 1) for axis in range(len(table.shape))]
    batch_shape = indices.shape[:-1]
    windows = math.prod(batch_shape)
    is_unrolled = windows == 1 or (
        windows <= _MOST_UNROLLED_WINDOWS and not is_large(updates.shape)
    )
    if not is_unrolled or is_large(sizes):
        updates = storage.indexable(updates)
    if not is_unrolled and 0 not in indices.shape:
        indices = storage.indexable(indices)

    def write(batch: Position) -> None:
        starts = _starts(indices, batch, numbers.scatter_dims_to_operand_dims, batching)
        corner = corner_within(builder, starts, table.shape, sizes)

        def compute(position: Position) -> Value:
            within = [position[axis] for axis in window_axes]
            update = element(updates, _interleaved(batch, within, numbers.update_window_dims))
            return combine(table.at(shifted(corner, position)), update)

        if mode == GatherScatterMode.CLIP:
            is_written = builder.constant(True, BOOL)
        else:
            is_written = fits_within(builder, starts, table.shape, sizes)
        combined = lazy(builder, sizes, table.dtype, compute, moved=[table, updates])
        with builder.only_if(is_written):
            storage.write_window(table, combined, corner)

    if is_unrolled:
        for batch in np.ndindex(batch_shape):
            write(constant_position(builder, batch))
    else:
        _in_turn(storage, batch_shape, write)
    return table


def _in_turn(storage: Storage, shape: Sequence[int], body: Callable[[Position], None]) -> None:
    """Make the writes of `body` for each position in an array of this shape, in order."""
    if not shape:
        body([])
        return

    def row(first: Value) -> None:
        _in_turn(storage, shape[1:], lambda others: body([first, *others]))

    storage.repeat(shape[0], row)


def _interleaved(
    batch: Sequence[_Item], within: Sequence[_Item], window_axes: Sequence[int]
) -> list[_Item]:
    """One item for each axis of a gather's result or a scatter's updates."""
    merged = list(batch)
    for axis, item in zip(window_axes, within, strict=True):
        merged.insert(axis, item)
    return merged


def _starts(
    indices: Operand,
    batch: Position,
    indexed_axes: Sequence[int],
    batching: Iterable[tuple[int, int]],
) -> Starts:
    """The window's start, for one index vector of a gather or a scatter.

    `batching` pairs axes of the operand with the axes of `indices` that they move along with.
    """
    starts = {operand_axis: batch[indices_axis] for operand_axis, indices_axis in batching}
    for entry, axis in enumerate(indexed_axes):
        (last,) = constant_position(builder_of(indices), [entry])
        starts[axis] = element(indices, [*batch, last])
    return starts
