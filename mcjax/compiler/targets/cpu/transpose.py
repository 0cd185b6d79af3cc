"""Loading and storing a different row in each lane: quicker by shuffles than entry by entry."""

from collections.abc import Sequence

import numpy as np

from mcjax.compiler.targets.instructions import Name, Writer, type_of

_CHEAP_SHUFFLE_BYTES = 16
_MOST_COLUMNS = 4


def most_columns(dtype: np.dtype, lanes: int) -> int:
    """How many neighbouring entries can be transposed at once."""
    return min(_CHEAP_SHUFFLE_BYTES // dtype.itemsize, _MOST_COLUMNS, lanes)


def load_columns(
    out: Writer, dtype: np.dtype, rows: Sequence[Name], first: int, count: int
) -> list[Name]:
    """Load `count` neighbouring entries of each lane's row at once, and transpose them.

    Args:
        rows: The address of each lane's row.
        first: The first entry to load.
        count: A power of two, of entries that fill at most 128 bits. The shuffles then stay within
            such parts of a register, where they are cheap.

    Returns:
        A vector of lanes for each entry.
    """
    pieces = [out.load(dtype, out.offset(dtype, row, first), count) for row in rows]
    vectors = [_concatenated(out, dtype, pieces[i::count], count) for i in range(count)]
    return _transposed(out, dtype, vectors, len(rows))


def store_columns(
    out: Writer, dtype: np.dtype, pointers: Sequence[Name], columns: Sequence[Name]
) -> None:
    """The inverse of `load_columns`: store each lane's entries side by side at its pointer."""
    lanes = len(pointers)
    count = len(columns)
    vectors = _transposed(out, dtype, columns, lanes)
    for lane, pointer in enumerate(pointers):
        part, which = divmod(lane, count)
        picks = range(part * count, (part + 1) * count)
        piece = out.shuffle(type_of(dtype, lanes), vectors[which], "poison", picks)
        out.store(dtype, pointer, piece, count)


def _transposed(out: Writer, dtype: np.dtype, vectors: Sequence[Name], lanes: int) -> list[Name]:
    """Transpose each of the square matrices that lie side by side in these vectors."""
    count = len(vectors)
    vector_type = type_of(dtype, lanes)
    half = count // 2
    for _ in range(count.bit_length() - 1):
        vectors = [
            out.shuffle(vector_type, left, right, _interleaving(lanes, count, start))
            for left, right in zip(vectors, vectors[half:])
            for start in (0, half)
        ]
    return list(vectors)


def _interleaving(lanes: int, count: int, start: int) -> list[int]:
    """Picks that alternate between two vectors, from `start` on in each part of `count` lanes."""
    return [
        side * lanes + part + start + i
        for part in range(0, lanes, count)
        for i in range(count // 2)
        for side in (0, 1)
    ]


def _concatenated(out: Writer, dtype: np.dtype, pieces: Sequence[Name], length: int) -> Name:
    """One vector from a power of two of them, each of the given length."""
    if length == 1:
        scalars = [scalar for piece in pieces for scalar in out.scalars(dtype, piece, 1)]
        return out.vector(dtype, scalars)
    while len(pieces) > 1:
        pieces = [
            out.shuffle(type_of(dtype, length), left, right, range(2 * length))
            for left, right in zip(pieces[::2], pieces[1::2])
        ]
        length *= 2
    return pieces[0]
