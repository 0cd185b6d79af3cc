"""Timing every implementation of one workload, and checking that they agree."""

import dataclasses
import math
import resource
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from workloads import WORKLOADS

import mcjax
from benchmarking.device import Device, select
from benchmarking.implementations import Call, Implementation, in_jax, in_mcjax, in_numba

ROUNDS = 3
AGREEMENT_STEPS = 200
AGREEMENT_ERRORS = 5.5  # a false-alarm rate of 1e-6, over all the comparisons
# More runs would resolve the rounding of float32, and that of a GPU's tensor cores in the peer.
MOST_AGREEMENT_RUNS = 4096


class Job(NamedTuple):
    """What one row of the table measures."""

    workload: str
    precision: str
    runs: int | None  # None for the workload's own number
    device: Device
    backends: list[str]
    seconds: float  # the length of a timed call


class Calibrated(NamedTuple):
    """An implementation that is ready to be timed."""

    call: Call
    steps: int
    compile_seconds: float
    short_gaps: np.ndarray  # after AGREEMENT_STEPS


class Timing(NamedTuple):
    rate: float  # in millions of run-steps a second
    compile: float  # in seconds
    steps: int  # of the timed call; with very few, its start and end are most of it


class Row(NamedTuple):
    job: Job
    runs: int
    peak_megabytes: float
    timings: dict[str, Timing]  # by implementation
    refusals: dict[str, str]  # why each of the others could not run

    def as_json(self) -> dict[str, object]:
        about = {
            "workload": self.job.workload,
            "precision": self.job.precision,
            "device": self.job.device.kind,
            "runs": self.runs,
            "peak MB": self.peak_megabytes,
            "refusals": self.refusals,
        }
        return about | {label: timing._asdict() for label, timing in self.timings.items()}


def timed(call: Call) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def calibrate(implementation: Implementation, seconds: float) -> Calibrated:
    """Compile it, and find the steps that take about so many seconds."""
    short = implementation(AGREEMENT_STEPS)
    cold = timed(short)
    warm = timed(short)
    steps = AGREEMENT_STEPS
    elapsed = warm
    while True:
        growth = min(seconds / elapsed, 30)
        steps = max(int(steps * growth), 20)
        call = implementation(steps)
        elapsed = min(timed(call), timed(call))  # the first may compile
        if elapsed > 0.7 * seconds:
            return Calibrated(call, steps, max(cold - warm, 0), np.asarray(short(), np.float64))


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def check_agreement(name: str, gaps: Mapping[str, np.ndarray]) -> None:
    """Exit unless all implementations have the first one's mean gap, within standard errors."""

    def variance_of_mean(sample: np.ndarray) -> float:
        return sample.var() / min(len(sample), MOST_AGREEMENT_RUNS)

    reference = next(iter(gaps.values()))
    for label, sample in gaps.items():
        error = math.sqrt(variance_of_mean(reference) + variance_of_mean(sample))
        agrees = abs(sample.mean() - reference.mean()) <= AGREEMENT_ERRORS * error
        if not agrees:
            sys.exit(f"{name}: {label} gives {sample.mean():.5g}, not {reference.mean():.5g}")


def measure(job: Job) -> Row:
    """Time every implementation of one workload."""
    select(job.device.platform, job.precision)
    original = WORKLOADS[job.workload]()
    workload = dataclasses.replace(original, runs=job.runs or original.runs)
    # Numba stays on the host, whose cores the workload's own number of runs fills.
    for_numba = workload if job.device.platform == "cpu" else original
    entries: dict[str, Calibrated] = {}
    refusals: dict[str, str] = {}

    def enter(label: str, implementation: Implementation) -> None:
        try:
            entries[label] = calibrate(implementation, job.seconds)
        except mcjax.InputError as error:
            refusals[label] = str(error)
        except jax.errors.JaxRuntimeError as error:
            if error.error_code_string != "RESOURCE_EXHAUSTED":
                raise
            refusals[label] = "The device ran out of memory."

    for backend in job.backends:
        enter(backend, in_mcjax(workload, backend, inside_jit=False))
        enter(f"{backend} in jit", in_mcjax(workload, backend, inside_jit=True))
    peak = peak_megabytes()  # before the peers add theirs
    enter("JAX", in_jax(workload))
    enter("Numba", in_numba(for_numba))
    check_agreement(job.workload, {label: entry.short_gaps for label, entry in entries.items()})

    # Taking turns spreads the machine's changes of pace evenly over the implementations.
    rounds = [[timed(entry.call) for entry in entries.values()] for _ in range(ROUNDS)]
    timings = {}
    for (label, entry), elapsed in zip(entries.items(), np.median(rounds, axis=0)):
        rate = len(entry.short_gaps) * entry.steps / elapsed / 1e6
        timings[label] = Timing(rate, entry.compile_seconds, entry.steps)
    return Row(job, workload.runs, peak, timings, refusals)
