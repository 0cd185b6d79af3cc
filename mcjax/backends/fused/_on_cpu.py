"""Fused on the CPU. Only the steps run in the kernel: XLA starts and observes the runs."""

import math

from mcjax._util.host_arrays import from_host, to_host
from mcjax.backends import _placement
from mcjax.backends._contract import COSTED_CORES, Arrays, Cost, Functions, Step
from mcjax.backends.fused import cpu
from mcjax.backends.fused._functions import KernelFunctions
from mcjax.backends.fused.cpu_callback import Callback
from mcjax.backends.scan import Scan, ScanExecutable, batched
from mcjax.compiler import Program

TOO_SHORT = "the job is too short to repay compiling"

_CALLS = 4  # that share a compilation, as those of a study or a sweep do


class FusedOnCpu:
    name = "fused"

    def cost(self, program: Program) -> Cost:
        cost = cpu.cost(program)
        return Cost(cost.compile_seconds, cost.step_seconds / COSTED_CORES)

    def drawback(self, program: Program, runs: int, steps: int) -> str | None:
        """Why scan would be faster, if it would."""
        if not _placement.on_cpu() or len(_placement.devices()) > 1:
            return "the runs go to an accelerator that has no kernel, or to several CPU devices"
        fused = self.cost(program)
        scan = Scan().cost(program)
        saved = _CALLS * runs * steps * (scan.step_seconds - fused.step_seconds)
        if saved < 0:
            return "XLA takes this step faster"
        return TOO_SHORT if saved < fused.compile_seconds - scan.compile_seconds else None

    def compile(self, program: Program, runs: int, threads: int) -> "_CpuExecutable":
        return _CpuExecutable(program, runs, threads)


class _CpuExecutable(ScanExecutable):
    def __init__(self, program: Program, runs: int, threads: int) -> None:
        self._kernel = cpu.kernel(program)
        # The kernel would fill a narrower batch with copies, and take as long.
        threads = min(threads, math.ceil(runs / self._kernel.lanes))
        super().__init__(program, _placement.on_threads(program, runs, threads))
        self.device = "cpu"

    def advance(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step
    ) -> Arrays:
        advanced = self._kernel.advance(
            [to_host(array) for array in shared],
            [to_host(array) for array in data],
            [to_host(array) for array in carry],
            int(start),
            int(stop),
        )
        return self._with_keys(advanced)

    def observe(self, shared: Arrays, data: Arrays, carry: Arrays) -> Arrays:
        # The kernel leaves the carry in NumPy, which `jit` takes faster than `device_put` does.
        on_host = self._with_keys([to_host(array) for array in carry])
        return self._observe(shared, self._spread(list(data)), on_host)

    def _with_keys(self, carry: Arrays) -> Arrays:
        return [from_host(array, var.dtype) for array, var in zip(carry, self._program.carry)]

    def traced(self, *, may_fall_back: bool) -> Functions:
        xla = batched(self._program, _placement.on_cpu())
        callback = Callback(self._kernel, self.workers, self.width)
        return KernelFunctions(callback, "cpu", xla, may_fall_back)
