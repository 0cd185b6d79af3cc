"""Choosing the back end."""

from typing import Literal

from mcjax._errors import InputError
from mcjax.engine import _layout
from mcjax.engine.fused import kernel
from mcjax.engine.fused.lower import lower
from mcjax.engine.fused.scalars import Unfusable
from mcjax.engine.staging.trace import Staged

Backend = Literal["auto", "scan", "fused"]

# Both compile time and the time saved by a step grow with the step's size, so the length at
# which fusing pays hardly depends on it.
_REPAYING_RUN_STEPS = 5e6
_FEWEST_COSTED_RUNS = 32  # scan takes about as long for one run as for so many
_LARGEST_AUTOMATIC = 6000  # beyond it, XLA's matrix products catch up


def choose(backend: Backend, staged: Staged, runs: int, steps: int) -> tuple[bool, str]:
    """Whether to fuse, and why. The answer does not depend on what has been compiled before."""
    if backend == "scan":
        return False, "scan was asked for"
    if backend == "auto":
        if staged.is_traced:
            return False, "the call is traced by jit, vmap or grad"
        if not _layout.on_cpu() or len(_layout.devices()) > 1:
            return False, "the runs go to an accelerator or to several devices"
        if max(runs, _FEWEST_COSTED_RUNS) * steps < _REPAYING_RUN_STEPS:
            return False, "the job is too short to repay compiling"
    try:
        size = len(lower(staged.program).values)
        kernel.host()
    except Unfusable as obstacle:
        if backend == "auto":
            return False, f"the step {obstacle}"
        raise InputError(
            f'The fused back end cannot run this: the step {obstacle}. Use backend="scan".'
        ) from None
    if backend == "fused":
        return True, "fused was asked for"
    if size > _LARGEST_AUTOMATIC:
        return False, f"the step is too large to gain: {size:,} scalar operations"
    return True, f"the step fuses into {size:,} scalar operations, and the job repays compiling"
