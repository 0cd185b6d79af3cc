"""Rules for the primitives on raw bits: casts between widths, keys, and the Threefry hash."""

import operator
from collections.abc import Sequence

import numpy as np

from mcjax._util.threefry import rounds
from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import KEY, Value
from mcjax.compiler.lowering.arrays import Scalars, along, build, each


def joined(pair: Sequence[Value]) -> Value:
    """Two 32-bit words as 64 bits, the first word lowest."""
    low, high = (word.bitcast(np.uint32) for word in pair)
    return low.builder.value("pack", (low, high), KEY)


def word_of(wide: Value, half: int) -> Value:
    """The lower (0) or the higher (1) of the two words in 64 bits."""
    if wide.op == "pack":
        return wide.args[half]
    return (wide.bitcast(KEY) >> 32 * half).convert(np.uint32)


def pack(words: Scalars, **_: object) -> Scalars:
    """Join each pair of words on the last axis."""
    return along(joined, words, [-1])


def unpack(array: Scalars) -> Scalars:
    """The inverse of `pack`."""
    return build((*array.shape, 2), lambda index: word_of(array[index[:-1]], index[-1]))


def bitcast(array: Scalars, *, new_dtype: np.dtype, **_: object) -> Scalars:
    old_width = array.flat[0].dtype.itemsize
    new_width = new_dtype.itemsize
    if (old_width, new_width) == (8, 4):
        array = unpack(array)
    elif (old_width, new_width) == (4, 8):
        array = pack(array)
    elif old_width != new_width:
        raise Unfusable(
            f"uses the primitive 'bitcast_convert_type' from {old_width} to {new_width} bytes"
        )
    return each(Value.bitcast, array, dtype=new_dtype)


def threefry(*words: Scalars) -> list[Scalars]:
    pairs = each(rounds, *words)
    return [each(operator.itemgetter(half), pairs) for half in (0, 1)]
