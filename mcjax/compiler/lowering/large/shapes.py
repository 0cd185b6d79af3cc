"""Rules that rearrange a large array. Most give a view, and those that join arrays copy them."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from mcjax.compiler.ir import INDEX, Value
from mcjax.compiler.lowering.arrays import (
    Lazy,
    Operand,
    Position,
    Table,
    constant_position,
    in_registers,
    lazy,
    side_by_side,
    view,
    window,
)
from mcjax.compiler.lowering.storage import Storage

_FEW_COLUMNS = 3


def _reshaped(storage: Storage, operand: Operand, shape: Sequence[int]) -> Operand:
    """The same elements in the same order. No index is ever divided, so loads stay contiguous."""
    if isinstance(operand, np.ndarray):
        return operand.reshape(shape)
    if isinstance(operand, Table):
        return dataclasses.replace(operand, shape=tuple(shape))
    if [n for n in operand.shape if n != 1] != [n for n in shape if n != 1]:
        return _reshaped(storage, storage.copy(operand), shape)
    zero = storage.builder.constant(0, INDEX)

    def compute(position: Position) -> Value:
        indices = (i for i, length in zip(position, shape) if length != 1)
        return operand.at([zero if length == 1 else next(indices) for length in operand.shape])

    return lazy(storage.builder, shape, operand.dtype, compute, aligned=[operand])


def _reshape(
    storage: Storage,
    operand: Operand,
    *,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None,
    **_: object,
) -> Operand:
    if dimensions is not None:
        operand = _transpose(storage, operand, permutation=dimensions)
    return _reshaped(storage, operand, new_sizes)


def _squeeze(
    storage: Storage, operand: Operand, *, dimensions: Sequence[int], **_: object
) -> Operand:
    shape = [length for axis, length in enumerate(operand.shape) if axis not in dimensions]
    return _reshaped(storage, operand, shape)


def _broadcast_in_dim(
    storage: Storage,
    operand: Operand,
    *,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    **_: object,
) -> Operand:
    if math.prod(shape) == math.prod(operand.shape):
        return _reshaped(storage, operand, shape)
    zero = storage.builder.constant(0, INDEX)

    def source(position: Position) -> Position:
        axes = zip(broadcast_dimensions, operand.shape)
        return [zero if length == 1 else position[axis] for axis, length in axes]

    return view(storage.reusable(operand), shape, source)


def _transpose(
    storage: Storage, operand: Operand, *, permutation: Sequence[int], **_: object
) -> Lazy:
    shape = [operand.shape[axis] for axis in permutation]
    inverse = np.argsort(permutation)
    return view(storage.indexable(operand), shape, lambda at: [at[axis] for axis in inverse])


def _rev(storage: Storage, operand: Operand, *, dimensions: Sequence[int], **_: object) -> Lazy:
    def source(position: Position) -> Position:
        return [
            operand.shape[axis] - 1 - i if axis in dimensions else i
            for axis, i in enumerate(position)
        ]

    return view(storage.indexable(operand), operand.shape, source)


def _slice(
    storage: Storage,
    operand: Operand,
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None,
    **_: object,
) -> Lazy:
    ranges = list(map(range, start_indices, limit_indices, strides or [1] * len(operand.shape)))
    shape = [len(taken) for taken in ranges]
    return view(storage.indexable(operand), shape, lambda position: _along(ranges, position))


def _along(ranges: Sequence[range], position: Position) -> Position:
    return [i * taken.step + taken.start for i, taken in zip(position, ranges)]


def _tile(storage: Storage, operand: Operand, *, reps: Sequence[int], **_: object) -> Operand:
    """Give each axis a new one before it, and merge the two."""
    pairs = list(zip(reps, operand.shape, strict=True))
    spread = view(storage.reusable(operand), [*itertools.chain(*pairs)], lambda at: at[1::2])
    return _reshaped(storage, spread, [times * length for times, length in pairs])


def _on_axis(storage: Storage, rank: int, axis: int, start: int) -> Position:
    return constant_position(storage.builder, [start * (other == axis) for other in range(rank)])


def _with_length(shape: Sequence[int], axis: int, length: int) -> list[int]:
    return [*shape[:axis], length, *shape[axis + 1 :]]


def _split(
    storage: Storage, operand: Operand, *, sizes: Sequence[int], axis: int, **_: object
) -> list[Operand]:
    source = storage.indexable(operand)
    starts = itertools.accumulate(sizes, initial=0)
    corners = [_on_axis(storage, len(source.shape), axis, start) for start in starts]
    shapes = [_with_length(source.shape, axis, int(size)) for size in sizes]
    return [window(source, corner, shape) for corner, shape in zip(corners, shapes)]


def _unstack(storage: Storage, operand: Operand, *, axis: int, **_: object) -> list[Operand]:
    pieces = _split(storage, operand, sizes=[1] * operand.shape[axis], axis=axis)
    return [_squeeze(storage, piece, dimensions=[axis]) for piece in pieces]


def _concatenate(
    storage: Storage, *pieces: Operand, dimension: int, result_type: np.dtype
) -> Table | Lazy:
    lengths = [piece.shape[dimension] for piece in pieces]
    if (
        dimension == len(pieces[0].shape) - 1
        and set(lengths) == {1}
        and len(pieces) <= _FEW_COLUMNS
    ):
        # Index vectors and the words of keys are read column by column, so they need no table.
        return side_by_side(list(map(storage.indexable, pieces)))
    table = storage.allocate(_with_length(pieces[0].shape, dimension, sum(lengths)), result_type)
    for piece, start in zip(pieces, itertools.accumulate(lengths, initial=0)):
        storage.write_window(table, piece, _on_axis(storage, len(table.shape), dimension, start))
    return table


def _stack(storage: Storage, *pieces: Operand, axis: int, result_type: np.dtype) -> Table | Lazy:
    shape = [*pieces[0].shape[:axis], 1, *pieces[0].shape[axis:]]
    slices = [_reshaped(storage, piece, shape) for piece in pieces]
    return _concatenate(storage, *slices, dimension=axis, result_type=result_type)


def _pad(
    storage: Storage,
    operand: Operand,
    padding: Operand,
    *,
    padding_config: Sequence[tuple[int, int, int]],
    **_: object,
) -> Operand:
    """Add the padding that is positive, and then cut off what is negative."""
    places = []
    padded_shape = []
    kept_shape = []
    for length, (low, high, interior) in zip(operand.shape, padding_config):
        spread = length + max(length - 1, 0) * interior
        places.append(range(max(low, 0), max(low, 0) + spread, interior + 1))
        padded_shape.append(max(low, 0) + spread + max(high, 0))
        kept_shape.append(low + spread + high)
    filler: Value = in_registers(padding).item()
    table = storage.allocate(padded_shape, filler.dtype)
    if table.shape != operand.shape:
        background = lazy(storage.builder, padded_shape, filler.dtype, lambda _: filler)
        storage.write(table, background, lambda position: position)
    storage.write(table, operand, lambda position: _along(places, position))
    if all(low >= 0 and high >= 0 for low, high, _ in padding_config):
        return table
    corner = constant_position(storage.builder, [max(-low, 0) for low, _, _ in padding_config])
    return window(table, corner, kept_shape)


RULES: dict[str, Callable[..., Operand | Sequence[Operand]]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": _reshape,
    "slice": _slice,
    "pad": _pad,
    "unstack": _unstack,
    "split": _split,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "rev": _rev,
    "tile": _tile,
    "concatenate": _concatenate,
    "stack": _stack,
    "copy": lambda storage, operand, **_: operand,
}
