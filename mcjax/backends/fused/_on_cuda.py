"""Fused on NVIDIA's GPUs. Only the steps run in the kernel: XLA starts and observes the runs."""

import functools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec

from mcjax.backends import _placement
from mcjax.backends._contract import Arrays, Cost, Functions, Step
from mcjax.backends.fused import cuda_kernel, cuda_trial
from mcjax.backends.fused._functions import KernelFunctions
from mcjax.backends.fused.cuda_kernel import Kernel
from mcjax.backends.scan import ScanExecutable, batched
from mcjax.compiler import Program, lower

# These are estimates for an H100.
_COMPILE_SECONDS = 3.0
_SECONDS_PER_OPERATION = 1e-13
_LONGEST_LOOPS = 4096  # iterations in a step; beyond them are matrix products, at which XLA excels
_LONGEST_LOOPS_OF_FEW_RUNS = 1024  # which take a thread as long as XLA's launches do
_FEW_RUNS = 8192  # on a GPU, too few to hide the latency of its memory
_MOST_SPILLED_BYTES = 2048  # twice a thread's share of the first-level cache


class _Trial(NamedTuple):
    gpus: tuple[Hashable, ...]
    has_made_up_numbers: bool  # such a trial does not count for a call that has real ones


_passed_trials: weakref.WeakKeyDictionary[Kernel, set[_Trial]] = weakref.WeakKeyDictionary()


class FusedOnCuda:
    """No kernel is used on a GPU before it has agreed with scan there.

    Args:
        arguments: Those of the program, for that trial.
    """

    name = "fused"

    def __init__(self, arguments: Arrays) -> None:
        self._arguments = arguments

    def cost(self, program: Program) -> Cost:
        step = lower(program)
        swept = sum(times * len(sweep.values) for sweep, times in step.iterations.items())
        operations = sum(step.frequencies.values()) + swept
        return Cost(_COMPILE_SECONDS, operations * _SECONDS_PER_OPERATION)

    def drawback(self, program: Program, runs: int, steps: int) -> str | None:
        """Why scan would be faster, if it would."""
        if reason := drawback_of_loops(program, runs // len(_placement.devices())):
            return reason
        spilled = self.tried(program).spilled_bytes
        if spilled > _MOST_SPILLED_BYTES:
            return f"the step is too large for a GPU thread, which would spill {spilled:,} bytes"
        return None

    def compile(self, program: Program, runs: int, threads: int) -> "_CudaExecutable":
        return _CudaExecutable(self.tried(program), runs)

    def tried(self, program: Program) -> Kernel:
        """The program's kernel, once it has passed its trial."""
        kernel = cuda_kernel.kernel(program)
        gpus = _placement.devices()
        passed = _passed_trials.setdefault(kernel, set())
        real = _Trial(tuple(gpus), has_made_up_numbers=False)
        own = _Trial(tuple(gpus), cuda_trial.makes_up_numbers(self._arguments))
        if passed.isdisjoint([real, own]):
            executable = _CudaExecutable(kernel, cuda_trial.RUNS_ON_EACH_GPU * len(gpus))
            if cuda_trial.try_out(executable, program, self._arguments):
                passed.add(own)
        return kernel


def drawback_of_loops(program: Program, runs_on_a_gpu: int = _FEW_RUNS) -> str | None:
    iterations = sum(lower(program).iterations.values())
    too_long = f"the step loops over {iterations:,.0f} elements, which is too long for a GPU thread"
    if iterations > _LONGEST_LOOPS:
        return too_long
    if iterations > _LONGEST_LOOPS_OF_FEW_RUNS and runs_on_a_gpu < _FEW_RUNS:
        return f"{too_long} with under {_FEW_RUNS:,} runs on a GPU"
    return None


class _CudaExecutable(ScanExecutable):
    def __init__(self, kernel: Kernel, runs: int) -> None:
        placement = _placement.on_devices(kernel.program, runs, kernel.launch_bytes)
        super().__init__(kernel.program, placement, _sharded(kernel, placement.over_runs))
        self._kernel = kernel

    def traced(self, *, may_fall_back: bool) -> Functions:
        """Even if fused was asked for, a `jit` whose inputs lie on the CPU must run there."""
        xla = batched(self._program, False)
        return KernelFunctions(_Launch(self._kernel), "cuda", xla, may_fall_back=True)


@dataclass(frozen=True)
class _Launch:
    kernel: Kernel

    def __call__(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step
    ) -> list[jax.Array]:
        return self.kernel(shared, data, carry, start, stop)

    def of(self, program: Program, arguments: Arrays, runs: int) -> "_Launch":
        return _Launch(FusedOnCuda(arguments).tried(program))


@functools.lru_cache(32)
def _sharded(kernel: Kernel, over_runs: NamedSharding) -> Callable[..., Arrays]:
    """Each GPU launches the kernel for its share of the runs."""
    whole = PartitionSpec()
    by_runs = over_runs.spec
    arguments = whole, by_runs, by_runs, whole, whole
    launches = jax.shard_map(
        kernel, mesh=over_runs.mesh, in_specs=arguments, out_specs=by_runs, check_vma=False
    )
    return jax.jit(launches, out_shardings=over_runs)
