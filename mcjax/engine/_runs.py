"""The state of many runs, and the steps from one such state to the next."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import jax

from mcjax._util.jax_helpers import PyTree
from mcjax.backends import Array, Arrays, Functions, Step
from mcjax.stats import Moments

Leaf = TypeVar("Leaf")


class Carry(NamedTuple, Generic[Leaf]):
    """What a step changes. A program's carry is the leaves of this."""

    state: list[Leaf]  # the leaves of the process's own state
    failed: Leaf  # whether it is known to have diverged
    accumulators: dict[str, Leaf]  # those of the recorders, by their names
    rings: "Observation[Leaf] | None" = None  # the latest observations, if the step makes them


class Observation(NamedTuple, Generic[Leaf]):
    """What is recorded. In a run that has diverged, floats are +inf."""

    values: dict[str, Leaf]
    failed: Leaf
    accumulators: dict[str, Leaf]


class Runs(NamedTuple):
    """Many runs, all at the step k. Every array leads with the runs."""

    k: Step
    streams: Array  # the number that, with the key and k, decides a run's draws
    data: list[Array]  # what each run drew at its start, and only reads
    carry: Carry

    def with_accumulators(self, accumulators: Mapping[str, Array]) -> "Runs":
        """The same runs with some accumulators replaced: by those of their start, to reset them."""
        carry = self.carry._replace(accumulators={**self.carry.accumulators, **accumulators})
        return self._replace(carry=carry)


class Layout(NamedTuple):
    """How a program's flat lists map to the named parts of a carry and of an observation."""

    carry: PyTree
    observation: PyTree


@dataclass(frozen=True, eq=False)
class Stepper:
    """Starts, advances and observes runs with a back end's functions, traced or not."""

    functions: Functions
    layout: Layout
    shared: Arrays

    def start(self, numbers: Array) -> Runs:
        """The runs with these numbers, at k = 0."""
        (*data, streams), carry = self.functions.begin(self.shared, numbers)
        return Runs(0, streams, data, self.layout.carry.unflatten(carry))

    def advance(self, runs: Runs, stop: Step) -> Runs:
        """The same runs at the step `stop`."""
        carry = self.functions.advance(self.shared, *self.flat(runs), runs.k, stop)
        return runs._replace(k=stop, carry=self.layout.carry.unflatten(carry))

    def observe(self, runs: Runs) -> Observation:
        outputs = self.functions.observe(self.shared, *self.flat(runs))
        return self.layout.observation.unflatten(outputs)

    @staticmethod
    def flat(runs: Runs) -> tuple[list[Array], list[Array]]:
        """The runs' data and carry as a program takes them."""
        return [*runs.data, runs.streams], jax.tree.leaves(runs.carry)


class Checkpoint(NamedTuple):
    """Where earlier runs stopped. Their data and streams follow from their numbers."""

    state: list[Array]
    failed: Array

    def restored(self, started: Runs, k: int) -> Runs:
        """Runs that have just been started, moved to where these stopped at the step k."""
        carry = started.carry._replace(state=list(self.state), failed=self.failed)
        return started._replace(k=k, carry=carry)


class History(NamedTuple):
    """What a call gives: observations over (runs, edges), and the leaves of the last state."""

    observations: Observation
    state: list[Array]
    moments: Mapping[str, Moments] = {}
