"""Where a run's elements lie in the arrays of all runs.

Neighbouring threads should touch neighbouring addresses. So an array in which all runs go to the
same element at once has its runs last. One in which each looks up a row of its own has them first.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mcjax.compiler.ir import CALL, INDEX, Address, LoweredStep, Stores, Sweep, Value, terms
from mcjax.compiler.targets.instructions import COUNT, Name, Writer

ALIGNMENT = 16  # of each table, in bytes


class _Access(NamedTuple):
    table: int
    place: Value
    times: float  # in a step


def runs_last(step: LoweredStep) -> frozenset[int]:
    """The numbers of the tables that lie as (elements, runs), and not as (runs, elements)."""
    scattered = _scattered(step)
    lead: Counter[int] = Counter()  # of the accesses that all runs make together, over the others
    for table, place, times in _accesses(step):
        if _row_bytes(step)[table]:
            lead[table] += -math.ceil(times) if place in scattered else math.ceil(times)
    return frozenset(table for table, accesses in lead.items() if accesses > 0)


class Memory:
    """The addresses of one thread's elements, for a step whose `row` and `slot` are 0.

    Args:
        tables: The address of each table.
        run: The thread's run, in 64 bits, so that a table may have any size.
    """

    def __init__(
        self, out: Writer, step: LoweredStep, tables: Sequence[Name], run: Name, runs: Name
    ) -> None:
        self._out = out
        self._run = run
        self._runs = runs
        self._runs_last = runs_last(step)
        self._row_bytes = _row_bytes(step)
        self._starts = [
            table if number in self._runs_last else self._own_row(table, size)
            for number, (table, size) in enumerate(zip(tables, self._row_bytes, strict=True))
        ]

    def pointer(self, address: Address, index: Name, dtype: np.dtype) -> Name:
        out = self._out
        start = self._starts[address.table]
        wide = out.convert(index, INDEX, COUNT)
        if address.table not in self._runs_last:
            return out.offset(dtype, out.offset(dtype, start, wide), address.offset)
        element = out.assign(f"add i64 {wide}, {address.offset}")
        line = out.assign(f"mul i64 {element}, {self._runs}")
        return out.offset(dtype, out.offset(dtype, start, self._run), line)

    def alignment(self, load: Value) -> int:
        """The bytes of which a load's address is a multiple. LLVM joins aligned neighbours."""
        table, offset = load.address
        if table in self._runs_last:
            return load.dtype.itemsize
        parts = [
            factor * int(term.number) if term.is_constant else factor
            for term, factor in terms(load.args[0], CALL).items()
        ]
        elements = math.gcd(offset, *parts)
        return math.gcd(ALIGNMENT, self._row_bytes[table], elements * load.dtype.itemsize)

    def _own_row(self, table: Name, size: int) -> Name:
        skipped = self._out.assign(f"mul i64 {self._run}, {size}")
        return self._out.offset(np.dtype(np.uint8), table, skipped)


def _row_bytes(step: LoweredStep) -> list[int]:
    return [*step.row_bytes, *step.temporaries]


def _accesses(step: LoweredStep) -> Iterator[_Access]:
    for value, frequency in step.frequencies.items():
        match value.attribute:
            case Address(table):
                yield _Access(table, value.args[0], frequency)
            case Stores(addresses):
                yield _Access(addresses[0].table, value.args[0], frequency * len(addresses))
            case Sweep() as sweep:
                times = step.iterations[sweep]
                for load in (each for each in sweep.values if each.op == "load"):
                    yield _Access(load.address.table, load.args[0], times)
                for store in sweep.stores:
                    yield _Access(store.address.table, store.index, times)


def _scattered(step: LoweredStep) -> set[Value]:
    """The values that follow from a run's own numbers, and not only from counters and constants."""
    row_bytes = _row_bytes(step)
    scattered = set(step.inputs)
    for value in step.all_values:
        is_own_load = value.op == "load" and row_bytes[value.address.table]
        if is_own_load or not scattered.isdisjoint(value.operands):
            scattered.add(value)
    return scattered
