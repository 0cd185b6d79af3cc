"""What a back end must offer. Arrays other than the shared ones lead with the runs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from mcjax.compiler import Program

Array = np.ndarray | jax.Array
Arrays = Sequence[Array]
Step = int | Array

COSTED_CORES = 2  # a cost is for so many, so that no machine chooses otherwise than another


class Cost(NamedTuple):
    """Rough times, which only need to rank the back ends and to size a batch's chunks."""

    compile_seconds: float
    step_seconds: float  # of one run, with `COSTED_CORES` at work


class Functions(Protocol):
    """A program's blocks over a batch of runs."""

    def begin(self, shared: Arrays, numbers: Array, /) -> tuple[Arrays, Arrays]:
        """The data and the first carry of the runs with these numbers."""
        ...

    def advance(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step, /
    ) -> Arrays:
        """The carry after the steps start <= k < stop."""
        ...

    def observe(self, shared: Arrays, data: Arrays, carry: Arrays, /) -> Arrays: ...


class Executable(Functions, Protocol):
    """A compiled program for a plain call. It puts arrays where it needs them, from anywhere."""

    @property
    def width(self) -> int:
        """The runs in a batch. Each other width would compile again."""
        ...

    @property
    def workers(self) -> int:
        """How many batches should be in progress at once."""
        ...

    @property
    def device(self) -> str:
        """The kind of device that takes the steps."""
        ...

    def share(self, shared: Arrays) -> Arrays:
        """The shared values, placed once so that no later call moves them."""
        ...

    def traced(self, *, may_fall_back: bool) -> Functions:
        """The same as JAX functions, for a call under `jit` or `vmap`. Equal ones hash alike.

        If `may_fall_back`, an export or another platform gets code that XLA runs by itself.
        """
        ...


class Backend(Protocol):
    name: str

    def cost(self, program: Program) -> Cost:
        """What it would take. Raises `Unfusable` if this back end cannot run the program."""
        ...

    def compile(self, program: Program, runs: int, threads: int) -> Executable:
        """Compile for so many runs in all. It may still raise `Unfusable`."""
        ...
