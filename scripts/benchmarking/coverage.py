"""What `studies.coverage` costs without its bootstraps, beside `simulate` of the same runs."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from workloads import WORKLOADS

import mcjax
from benchmarking.device import Device, select
from benchmarking.measurement import ROUNDS
from mcjax.backends import Precision

INTERVALS = ["true covariance", "batch means", "random scaling"]
TRIAL_STEPS = 20_000  # so many that the fused back end is chosen, as in the timed calls


class CoverageCost(NamedTuple):
    """The median seconds of a warm call of each, with the study's tracing and its report."""

    precision: str
    runs: int
    steps: int
    simulate: float
    coverage: float

    @property
    def ratio(self) -> float:
        return self.coverage / self.simulate

    def line(self) -> str:
        return (
            f"coverage, {self.precision}, {self.runs:,} runs of {self.steps:,} steps: "
            f"{self.coverage:.2f} s, which is {self.ratio:.2f} times the {self.simulate:.2f} s "
            "of simulate"
        )


def measure_coverage(
    device: Device,
    precision: Precision,
    seconds: float,
    clock: Callable[[], float] = time.perf_counter,
) -> CoverageCost:
    """Time both on the workload "td", with the steps that `simulate` takes in so many seconds."""
    select(device.platform, precision)
    workload = WORKLOADS["td"]()
    subject = workload.problem, workload.method
    options = {"key": jax.random.key(0), "runs": workload.runs, "progress": False}

    def simulate(steps: int) -> None:
        mcjax.simulate(*subject, steps=steps, record=[steps], **options)

    def coverage(steps: int) -> None:
        mcjax.studies.coverage(
            *subject, steps=steps, intervals=INTERVALS, precision=precision, **options
        )

    def timed(call: Callable[[int], None], steps: int) -> float:
        began = clock()
        call(steps)
        return clock() - began

    simulate(TRIAL_STEPS)
    steps = max(int(TRIAL_STEPS * seconds / timed(simulate, TRIAL_STEPS)), TRIAL_STEPS)
    coverage(steps)
    # Taking turns spreads the machine's changes of pace evenly over the two.
    rounds = [[timed(simulate, steps), timed(coverage, steps)] for _ in range(ROUNDS)]
    return CoverageCost(precision, workload.runs, steps, *np.median(rounds, axis=0).tolist())
