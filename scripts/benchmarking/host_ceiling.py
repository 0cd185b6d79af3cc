"""The most run-steps a second that the host's code could feed to a GPU. It is no GPU's speed.

The tests' stand-in takes the place of NVIDIA's driver, and its kernels do nothing. What XLA would
do on a GPU, to start and observe the runs, is done by the CPU and is timed too.
"""

import functools
import statistics
import sys
from pathlib import Path

import jax
from workloads import WORKLOADS

import mcjax
from benchmarking.measurement import ROUNDS, timed

TESTS = Path(__file__).parents[2] / "tests"
RUNS = 2**18
STEPS = 100_000


def measure(name: str = "token", runs: int = RUNS, steps: int = STEPS) -> str:
    """A line with the ceiling for a workload in float32, with the default recording."""
    sys.path.append(str(TESTS))
    import pytest
    import stand_in

    if not stand_in.IS_AVAILABLE:
        sys.exit("The stand-in needs the extra `test` on Linux, and JAX_PLATFORMS=cpu.")
    with pytest.MonkeyPatch.context() as patch, jax.enable_x64(False):
        driver = stand_in.install(patch)
        workload = WORKLOADS[name]()
        simulate = functools.partial(
            mcjax.simulate,
            workload.problem,
            workload.method,
            key=jax.random.key(0),
            envelopes=workload.envelopes,
            backend="fused",
            progress=False,
        )
        simulate(runs=1, steps=1)  # the kernel must pass its trial before it may idle
        driver.is_idle = True
        call = functools.partial(simulate, runs=runs, steps=steps)
        call()
        seconds = statistics.median(timed(call) for _ in range(ROUNDS))
    return (
        f"The host's ceiling for {name}, with {runs:,} runs of {steps:,} steps, is "
        f"{runs * steps / seconds:.2g} run-steps a second. The kernels did nothing, so this is "
        "no GPU's speed."
    )
