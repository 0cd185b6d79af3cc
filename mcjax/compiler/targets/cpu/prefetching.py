"""Asking early for the rows that a fold will gather from a table too large for the cache.

Many agents each read one row of a table of their own. No processor foresees those addresses.
"""

from typing import NamedTuple

from mcjax.compiler.ir import Address, Axis, Sweep, Value, terms
from mcjax.compiler.targets.cpu.accesses import Direction, loads

DISTANCE = 48  # in rows
_LINE_BYTES = 64
_MOST_LINES = 4  # along a longer row, the processor fetches ahead by itself
_CACHED_BYTES = 2**20


class GatheredRow(NamedTuple):
    """A load that walks along a row, and the places that cover the cache lines of that row."""

    load: Value
    places: list[Address]


def gathered_rows(sweep: Sweep, axis: Axis) -> list[GatheredRow]:
    """Those of which each position along the axis chooses one, in its own part of a large table."""
    if axis.length < 2 * DISTANCE:
        return []
    direction = Direction(sweep, axis)
    rows = []
    for load in loads(sweep):
        size = load.dtype.itemsize
        factors = terms(load.args[0], sweep.depth)
        part = factors.pop(axis.counter, 0)
        strides = [factor for term, factor in factors.items() if direction.changes(term)]
        if load.after or len(strides) != 1 or part * axis.length * size <= _CACHED_BYTES:
            continue
        (length,) = strides
        if 0 < length * size <= _MOST_LINES * _LINE_BYTES:
            start = load.address.offset - load.address.offset % length
            offsets = sorted({*range(0, length, _LINE_BYTES // size), length - 1})
            rows.append(
                GatheredRow(load, [Address(load.address.table, start + i) for i in offsets])
            )
    return rows
