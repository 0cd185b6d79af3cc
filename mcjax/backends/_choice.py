"""Choosing the back end."""

import functools
from typing import Literal, NamedTuple

from mcjax._util.errors import InputError, warn
from mcjax._util.jax_helpers import is_under_transformation
from mcjax.backends import _placement
from mcjax.backends._contract import Arrays, Backend, Cost, Executable
from mcjax.backends.fused import TOO_SHORT, FailedTrial, FusedOnCpu, FusedOnCuda, has_cuda_bindings
from mcjax.backends.scan import Scan
from mcjax.compiler import Program, Unfusable

BackendName = Literal["auto", "scan", "fused"]

_SHORTEST = 2e5  # run-steps; a shorter job is over at once on either back end,
_SHORTEST_SECONDS = 0.02  # unless its steps are so heavy that scan would take this long on a CPU
_FEWEST_COSTED_RUNS = 32  # scan takes about as long for one run as for so many
_NO_BINDINGS = "a kernel on the GPU needs `pip install cuda-bindings`"
_REPORT = "report this with the output of `mcjax check`"


class Choice(NamedTuple):
    name: str
    reason: str
    cost: Cost
    executable: Executable


def choose(
    asked: BackendName, program: Program, arguments: Arrays, runs: int, steps: int, threads: int
) -> Choice:
    """The back end for a job. The answer does not depend on what has been compiled before.

    Args:
        arguments: Those of the program, with which a GPU's kernel is first tried.
    """

    def chosen(backend: Backend, reason: str) -> Choice:
        executable = backend.compile(program, runs, threads)
        return Choice(backend.name, reason, backend.cost(program), executable)

    if asked == "scan":
        return chosen(Scan(), "scan was asked for")
    on_cuda = _placement.on_cuda()
    lacks_bindings = on_cuda and not has_cuda_bindings()
    fused = FusedOnCuda(arguments) if on_cuda and not lacks_bindings else FusedOnCpu()
    costed_runs = max(runs, _FEWEST_COSTED_RUNS)
    try:
        if asked == "fused":
            if lacks_bindings:
                warn(f"The fused steps run on the CPU, since {_NO_BINDINGS}.")
            return chosen(fused, "fused was asked for")
        if lacks_bindings:
            return chosen(Scan(), _NO_BINDINGS)
        if _is_short(program, costed_runs * steps) and not _kernel_is_ready_sooner(program):
            return chosen(Scan(), TOO_SHORT)
        if drawback := fused.drawback(program, costed_runs, steps):
            return chosen(Scan(), drawback)
        return chosen(fused, "the step fuses, and the job repays compiling")
    except Unfusable as obstacle:
        has_failed = isinstance(obstacle, FailedTrial)
        if asked == "fused":
            remedy = f'Use backend="scan"{", and " + _REPORT if has_failed else ""}'
            raise InputError(
                f"The fused back end cannot run this: the step {obstacle}. {remedy}."
            ) from obstacle.__cause__
        if has_failed:
            warn(f"The step {obstacle}. Scan takes its place, and is slower: please {_REPORT}.")
        return chosen(Scan(), f"the step {obstacle}")


def _is_short(program: Program, run_steps: int) -> bool:
    if run_steps >= _SHORTEST:
        return False
    is_heavy = run_steps * Scan().cost(program).step_seconds >= _SHORTEST_SECONDS
    return not (is_heavy and _placement.on_cpu())


def _kernel_is_ready_sooner(program: Program) -> bool:
    """Whether a CPU's kernel would serve a short job best. Under `jit` it needs a callback."""
    is_on_one_cpu = _placement.on_cpu() and len(_placement.devices()) == 1
    return is_on_one_cpu and not is_under_transformation() and _compiles_faster(program)


@functools.lru_cache(32)  # or a step that does not fuse would be lowered in every call
def _compiles_faster(program: Program) -> bool:
    try:
        return FusedOnCpu().cost(program).compile_seconds < Scan().cost(program).compile_seconds
    except Unfusable:
        return False
