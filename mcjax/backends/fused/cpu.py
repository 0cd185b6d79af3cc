"""Fused kernels on the CPU: what one costs, and calling it on NumPy arrays."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcjax.backends.fused.cpu_layout import RunsFirst, RunsLast, aligned_bytes, padded
from mcjax.backends.fused.cpu_loader import NativeFunction
from mcjax.compiler import CpuTarget, Program, generate, host, lower

_CACHED_KERNELS = 32
_LARGEST_INDEX = 2**31 - 1

# Fitted to steps of many kinds on one core of this processor, as was the cost of scan. Narrower
# vectors slow both back ends, so the two are compared there whatever the host is.
_COSTED_PROCESSOR = CpuTarget("x86_64-unknown-linux-gnu", "znver5", "+avx512f")
_COMPILE_SECONDS = 0.04
_COMPILE_SECONDS_PER_OPERATION = 1e-4
_STEP_SECONDS_PER_OPERATION = 8.6e-11
_STEP_SECONDS_PER_ACCESS = 1.6e-10
_STEP_SECONDS_PER_SWEPT_OPERATION = 7.1e-11
_STEP_SECONDS_PER_MISSED_OPERATION = 5.5e-11
_OPERATIONS_AT_HALF_SPEED = 22_000  # the larger a step, the more of its values are spilled


@dataclass(frozen=True)
class KernelCost:
    """Rough times, for choosing a back end.

    Attributes:
        compile_seconds: To compile the kernel.
        step_seconds: For one step of one run, on one core.
    """

    compile_seconds: float
    step_seconds: float


@functools.lru_cache(_CACHED_KERNELS)
def cost(program: Program) -> KernelCost:
    """Estimate what a program's kernel would cost, without running LLVM.

    Raises:
        Unfusable: If the step cannot be lowered.
    """
    work = _COSTED_PROCESSOR.workload(lower(program))
    slowdown = 1 + work.size / _OPERATIONS_AT_HALF_SPEED
    return KernelCost(
        compile_seconds=_COMPILE_SECONDS + _COMPILE_SECONDS_PER_OPERATION * work.size,
        step_seconds=_STEP_SECONDS_PER_OPERATION * work.operations * slowdown
        + _STEP_SECONDS_PER_ACCESS * work.accesses
        + _STEP_SECONDS_PER_SWEPT_OPERATION * work.swept
        + _STEP_SECONDS_PER_MISSED_OPERATION * work.missed,
    )


class Kernel:
    """A program's step as a native loop, which advances a batch of runs.

    Raises:
        Unfusable: If the step cannot be compiled or loaded.
    """

    def __init__(self, program: Program, target: CpuTarget) -> None:
        self._code = generate(program, target)
        self._function = NativeFunction(self._code)
        step = self._code.step
        self._layouts = [
            RunsLast(var.dtype.itemsize) if scalars else RunsFirst(stride * var.dtype.itemsize)
            for var, scalars, stride in zip(program.carry, step.carry, step.carry_strides)
        ]
        self._shared_bytes = [var.nbytes for var in program.shared]
        self._per_run_bytes = [var.nbytes for var in (*program.data, *program.carry)]
        self._longest_row = max([1, *(var.size for var in program.data), *step.carry_strides])

    @property
    def lanes(self) -> int:
        """The runs that it takes at once."""
        return self._code.lanes

    @functools.cached_property
    def assembly(self) -> str:
        """The kernel as the host's assembly. Asking for it compiles once more."""
        return self._code.assembly()

    def advance(
        self,
        shared: Sequence[np.ndarray],
        data: Sequence[np.ndarray],
        carry: Sequence[np.ndarray],
        start: int,
        stop: int,
    ) -> list[np.ndarray]:
        """Take the steps k = start, ..., stop - 1, and return the new carry.

        The first axis of `data` and `carry` is the run. Keys are given as their words, and other
        64-bit values may be too. No argument is changed, and threads may call this at once.
        """
        runs = len(carry[0])
        padded_runs = runs + -runs % self.lanes
        self._check_sizes([*shared, *data, *carry], runs, padded_runs)
        padded_data = [padded(array, padded_runs) for array in data]
        tables = [np.ascontiguousarray(array) for array in (*shared, *padded_data)]
        working = [
            layout.copy_in(array, padded_runs) for layout, array in zip(self._layouts, carry)
        ]
        temporaries = [aligned_bytes(self.lanes * size) for size in self._code.step.temporaries]
        self._function([*tables, *working, *temporaries], padded_runs, start, stop)
        return [
            layout.copy_out(new, old) for layout, new, old in zip(self._layouts, working, carry)
        ]

    def _check_sizes(self, arrays: Sequence[np.ndarray], runs: int, padded_runs: int) -> None:
        """Native code trusts these sizes, so they are checked even under `python -O`."""
        sizes = [array.nbytes for array in arrays]
        expected = self._shared_bytes + [runs * size for size in self._per_run_bytes]
        if sizes != expected:
            raise AssertionError(f"The kernel takes arrays of {expected} bytes; got {sizes}.")
        if not 1 <= padded_runs * self._longest_row <= _LARGEST_INDEX:
            raise AssertionError(f"The kernel cannot index {padded_runs:,} runs.")


compiled = functools.lru_cache(_CACHED_KERNELS)(Kernel)


def kernel(program: Program) -> Kernel:
    """A program's kernel for this processor. Equal programs share one.

    Raises:
        Unfusable: If the step cannot be compiled or loaded.
    """
    return compiled(program, host())
