"""Telling whether all of a table is finite, without reading all of it at every step.

A recursion often asks that after each step, to notice that it has diverged. The answer can turn to
no only by a write. So each run keeps a flag, which a write of an infinity or NaN raises.
The table is read only while the flag is up, as it is on the first step of a call.
"""

import functools
import operator
from collections.abc import Sequence

from mcjax.compiler.ir import BOOL, Store, Value, store
from mcjax.compiler.lowering.arrays import Table
from mcjax.compiler.lowering.elementwise import is_finite


class NonFiniteFlag:
    """Whether a table may hold a number that is not finite.

    Args:
        flag: A temporary without axes, which keeps its value from step to step.
    """

    def __init__(self, flag: Table) -> None:
        self._flag = flag
        self._builder = flag.builder

    def is_raised(self) -> Value:
        return self._flag.at([])

    def set(self, is_raised: Value) -> None:
        store([Store(*self._flag.locate([]), is_raised)])

    def raise_if(self, condition: Value) -> None:
        def raise_flag() -> list[Value]:
            self.set(self._builder.constant(True, BOOL))
            return []

        self._builder.branch(condition, [], raise_flag, probability=0)

    def note(self, written: Sequence[Value]) -> None:
        """Take account of numbers that have been written to the table."""
        self.raise_if(~functools.reduce(operator.and_, map(is_finite, written)))
