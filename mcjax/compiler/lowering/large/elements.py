"""Rules that make each element of a large array from one or two of each operand. All are lazy."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from mcjax._util.threefry import rounds
from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import INDEX, KEY, Value
from mcjax.compiler.lowering.arrays import Lazy, Operand, Position, Table, dtype_of, lazy
from mcjax.compiler.lowering.bits import joined, word_of
from mcjax.compiler.lowering.elementwise import COSTLY, ELEMENTWISE
from mcjax.compiler.lowering.storage import Storage

_COSTLY_WORK = 20
_HASH_WORK = 70


def _mapped(
    storage: Storage,
    function: Callable[..., Value],
    operands: Sequence[Operand],
    dtype: np.dtype,
    work: int,
) -> Lazy:
    """Apply a function to each element of operands that broadcast together."""
    builder = storage.builder
    cause = builder.cause
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    sources = [
        storage.indexable(operand) if operand.shape == shape else storage.reusable(operand)
        for operand in operands
    ]
    zero = builder.constant(0, INDEX)

    def within(source: Operand, position: Position) -> Position:
        return [zero if length == 1 else i for length, i in zip(source.shape, position)]

    def compute(position: Position) -> Value:
        values = [source.at(within(source, position)) for source in sources]
        readers_cause = builder.cause
        builder.cause = cause
        value = function(*values)
        builder.cause = readers_cause
        return value

    aligned = [source for source in sources if source.shape == shape]
    moved = [source for source in sources if source.shape != shape]
    return lazy(builder, shape, dtype, compute, aligned=aligned, moved=moved, work=work)


def elementwise(
    name: str, storage: Storage, *operands: Operand, result_type: np.dtype, **params: object
) -> Lazy:
    def function(*values: Value) -> Value:
        return ELEMENTWISE[name](*values, **params)

    work = _COSTLY_WORK if name in COSTLY else 1
    result = _mapped(storage, function, operands, result_type, work)
    if name == "is_finite" and isinstance(operands[0], Table):
        return dataclasses.replace(result, finiteness_of=operands[0])
    return result


def threefry(storage: Storage, *words: Operand, result_type: np.dtype) -> list[Lazy]:
    """Where both words of a hash are used in one loop, the builder shares their rounds."""

    def half(which: int) -> Callable[..., Value]:
        return lambda *values: rounds(*values)[which]

    sources = [storage.indexable(word) for word in words]
    return [_mapped(storage, half(which), sources, result_type, _HASH_WORK) for which in (0, 1)]


def pack(storage: Storage, words: Operand, **_: object) -> Lazy:
    """Join each pair of 32-bit words on the last axis."""
    source = storage.indexable(words)
    halves = [storage.builder.constant(half, INDEX) for half in (0, 1)]

    def compute(position: Position) -> Value:
        return joined([source.at([*position, half]) for half in halves])

    return lazy(storage.builder, words.shape[:-1], KEY, compute, moved=[source], work=1)


def unpack(storage: Storage, array: Operand, **_: object) -> Lazy:
    """The inverse of `pack`."""
    source = storage.indexable(array)

    def compute(position: Position) -> Value:
        wide = source.at(position[:-1])
        return position[-1].eq(0).select(word_of(wide, 0), word_of(wide, 1))

    shape = (*array.shape, 2)
    return lazy(storage.builder, shape, np.dtype(np.uint32), compute, moved=[source], work=1)


def bitcast(storage: Storage, array: Operand, *, new_dtype: np.dtype, **_: object) -> Lazy:
    old_width = dtype_of(array).itemsize
    new_width = new_dtype.itemsize
    if (old_width, new_width) == (8, 4):
        array = unpack(storage, array)
    elif (old_width, new_width) == (4, 8):
        array = pack(storage, array)
    elif old_width != new_width:
        raise Unfusable(
            f"uses the primitive 'bitcast_convert_type' from {old_width} to {new_width} bytes"
        )
    return _mapped(storage, lambda value: value.bitcast(new_dtype), [array], new_dtype, 0)
