"""Loads from one row of a table, which each lane makes at once and which are then transposed."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np

from mcjax.compiler.ir import Value
from mcjax.compiler.targets.cpu.transpose import most_columns


class Row(NamedTuple):
    """What the loads that differ only in their offset have in common."""

    table: int
    start: Value
    after: tuple[Value, ...]

    @staticmethod
    def of(load: Value) -> "Row":
        (start,) = load.args
        return Row(load.address.table, start, load.after)


class Neighbours:
    """The loads among some values, by their rows."""

    def __init__(self, values: Iterable[Value]) -> None:
        self._by_offset: dict[Row, dict[int, Value]] = defaultdict(dict)
        for value in values:
            if value.op == "load":
                self._by_offset[Row.of(value)][value.address.offset] = value

    def of(self, load: Value, lanes: int, made: Container[Value] = ()) -> list[Value]:
        """Consecutive loads to make together with this one, which is among them.

        Only those that are to be made anyway are taken along, since they are known to be in range.
        """
        loads = self._by_offset[Row.of(load)]
        waiting = {offset for offset, other in loads.items() if other not in made}
        offset = load.address.offset
        stretch_start = offset
        while stretch_start - 1 in waiting:
            stretch_start -= 1
        for count in column_counts(load.dtype, lanes):
            first = offset - (offset - stretch_start) % count
            offsets = range(first, first + count)
            if waiting.issuperset(offsets):
                return [loads[neighbour] for neighbour in offsets]
        raise AssertionError("a load is its own neighbour")


def column_counts(dtype: np.dtype, lanes: int) -> list[int]:
    """How many neighbours can be transposed at once, from most to fewest."""
    return [count for count in (4, 2, 1) if count <= most_columns(dtype, lanes)]
