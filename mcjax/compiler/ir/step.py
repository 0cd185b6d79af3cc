"""A lowered step: what goes in, what comes out, and the memory that it needs."""

import functools
from dataclasses import dataclass

from mcjax.compiler.ir.memory import Sweep
from mcjax.compiler.ir.order import frequencies, schedule
from mcjax.compiler.ir.values import STEP, Value


@dataclass(frozen=True)
class LoweredStep:
    """One step of one run, as values.

    A load or a write names a table by its position in the program's `(*shared, *data, *carry)`,
    followed by the temporaries. A run's own part of its data begins at `row` times its size, that
    of the carry at `row` times its stride, and that of a temporary at `slot` times its size.

    Attributes:
        row: The run's place in its batch.
        slot: Its place among the runs that are in progress at once.
        k: The number of the step.
        first_k: That of the first step in this call of the kernel.
        carry: The scalars of each array in the carry, before the step. There are none for an array
            that stays in memory, where the step changes it in place.
        next_carry: The same after the step.
        memory: The state of memory before the step.
        next_memory: The same after the step.
        tables: How many read-only arrays there are.
        row_bytes: One run's bytes in each of those and in each array of the carry; 0 if shared.
        carry_strides: The elements from one run's part of each array of the carry to the next's.
        temporaries: One run's bytes in each array that lasts only while the run is in progress,
            and holds anything at first.
        own_bytes: All the memory that one run may write.
    """

    row: Value
    slot: Value
    k: Value
    first_k: Value
    carry: list[list[Value]]
    next_carry: list[list[Value]]
    memory: Value
    next_memory: Value
    tables: int
    row_bytes: list[int]
    carry_strides: list[int]
    temporaries: list[int]
    own_bytes: int

    @property
    def inputs(self) -> list[Value]:
        return [value for array in self.carry for value in array]

    @property
    def outputs(self) -> list[Value]:
        return [value for array in self.next_carry for value in array]

    @property
    def results(self) -> list[Value]:
        return [*self.outputs, self.next_memory]

    @functools.cached_property
    def values(self) -> list[Value]:
        """All that the results need, each after its sources. A sweep lists its own values."""
        return schedule(self.results)

    @functools.cached_property
    def frequencies(self) -> dict[Value, float]:
        """About how often a step computes each of its values."""
        return frequencies([value for value in self.values if value.depth >= STEP])

    @functools.cached_property
    def sweeps(self) -> list[Sweep]:
        return [value.attribute for value in self.values if isinstance(value.attribute, Sweep)]

    @functools.cached_property
    def iterations(self) -> dict[Sweep, float]:
        """About how many iterations of each sweep a step takes."""
        return {
            value.attribute: frequency * value.attribute.iterations
            for value, frequency in self.frequencies.items()
            if isinstance(value.attribute, Sweep)
        }

    @property
    def all_values(self) -> list[Value]:
        """`values`, and those within the sweeps."""
        return [*self.values, *(value for sweep in self.sweeps for value in sweep.values)]

    @functools.cached_property
    def ahead(self) -> list[Value]:
        """What a step needs and can be computed before the state is known: draws, step sizes."""
        late = {*self.inputs, self.memory}
        for value in self.values:
            loads_at_each_step = value.op == "load" and value.depth >= STEP
            if loads_at_each_step or not late.isdisjoint(value.sources):
                late.add(value)
        early = {value for value in self.values if value.depth == STEP and value not in late}
        return [value for value in schedule(self.results, known=early) if value in early]
