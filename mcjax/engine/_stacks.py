"""Simulations that differ only in their numbers, as one simulation of all their runs.

They are matched by their traced programs, so unlike in `stack` their functions may be closures.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from mcjax._util.host_arrays import to_host
from mcjax.compiler import stacked
from mcjax.core import stack
from mcjax.engine._recorders import MeanAtEveryStep
from mcjax.engine._runs import History
from mcjax.engine._simulation import Simulation
from mcjax.engine._staging import Staged

_LARGEST_OWN_TABLE = 2**12  # bytes; XLA copies an instance's tables for each of its runs


def can_stack(one: Simulation, other: Simulation) -> bool:
    """Whether two plain calls have one program, and the same numbers in its large tables."""
    pools_its_runs = any(isinstance(each, MeanAtEveryStep) for each in one.recorders.values())
    if pools_its_runs or one.staged.is_traced or other.staged.is_traced:
        return False
    if (one.program, one.staged.layout) != (other.program, other.staged.layout):
        return False
    return all(
        is_own or np.array_equal(to_host(ours), to_host(theirs))
        for is_own, ours, theirs in zip(_own_tables(one), one.shared, other.shared)
    )


class Stack(Simulation):
    """Its run n is the run n // places of the member in the place n % places.

    Args:
        members: Simulations of which each `can_stack` with the first.
        places: At least as many as there are members; the last fills the spare ones. Stacks with
            equally many share one compilation.
    """

    def __init__(self, members: Sequence[Simulation], places: int) -> None:
        self._members = members
        self._places = places
        first = members[0]
        super().__init__(first.process, None, first.key, first.envelopes, first.recorders)

    def split(self, history: History) -> list[History]:
        """That of each member."""
        return [
            jax.tree.map(lambda array, place=place: array[place :: self._places], history)
            for place in range(len(self._members))
        ]

    def _stage(self) -> Staged:
        first, last = self._members[0], self._members[-1]
        in_place = [*self._members, *[last] * (self._places - len(self._members))]
        is_own = _own_tables(first)
        tables = zip(*(member.shared for member in in_place))
        arguments = [stack(each) if own else each[0] for own, each in zip(is_own, tables)]
        program = stacked(first.program, is_own, self._places)
        return dataclasses.replace(first.staged, program=program, arguments=arguments)


def _own_tables(simulation: Simulation) -> list[bool]:
    """The shared values that each member has for itself. Which do differ must not recompile."""
    return [var.nbytes <= _LARGEST_OWN_TABLE for var in simulation.program.shared]
