"""The shared numbers that a kernel keeps in constant memory.

An instruction takes an operand from there without a load from the cache. That suits the
numbers that every thread reads at a fixed place, such as a step size's or a Hessian's.
"""

from typing import NamedTuple

from mcjax.compiler.ir import LoweredStep, Value
from mcjax.compiler.targets.cuda.layout import ALIGNMENT
from mcjax.compiler.targets.instructions import Name

MOST_HELD_BYTES = 128  # of unchanging numbers in a thread's registers, of which it has 255
_MOST_BYTES = 2048  # the first-level constant cache of a multiprocessor


class Copy(NamedTuple):
    """The first `size` bytes of a table lie at `place` in constant memory."""

    place: int
    size: int


class Constants:
    """Which tables have a copy in constant memory, the smallest first while there is room.

    None has if the registers can hold them all.

    Attributes:
        copies: By the table's number. Whoever launches the kernel must make them first.
    """

    def __init__(self, step: LoweredStep) -> None:
        sizes: dict[int, int] = {}
        for load in filter(_has_fixed_place, step.all_values):
            table = load.address.table
            if table < step.tables and not step.row_bytes[table]:
                sizes[table] = max(sizes.get(table, 0), _first_byte(load) + load.dtype.itemsize)
        if sum(sizes.values()) <= MOST_HELD_BYTES:
            sizes.clear()
        self.copies: dict[int, Copy] = {}
        self._size = 0
        for table in sorted(sizes, key=sizes.__getitem__):
            place = self._size + -self._size % ALIGNMENT
            if place + sizes[table] <= _MOST_BYTES:
                self.copies[table] = Copy(place, sizes[table])
                self._size = place + sizes[table]

    @property
    def definition(self) -> str:
        """The LLVM IR that reserves the memory."""
        room = f"[{max(self._size, 1)} x i8] zeroinitializer, align {ALIGNMENT}"
        return f"@constants = addrspace(4) externally_initialized global {room}"

    def __contains__(self, value: Value) -> bool:
        return _has_fixed_place(value) and value.address.table in self.copies

    def pointer(self, load: Value) -> Name:
        """The address of a load that is among the constants."""
        place = self.copies[load.address.table].place + _first_byte(load)
        return f"addrspace(4) getelementptr (i8, ptr addrspace(4) @constants, i64 {place})"


def _has_fixed_place(value: Value) -> bool:
    return value.op == "load" and value.args[0].is_constant


def _first_byte(load: Value) -> int:
    return (int(load.args[0].number) + load.address.offset) * load.dtype.itemsize
