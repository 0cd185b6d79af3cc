"""A batch's time, memory and disk, estimated from a short trial of each job."""

import math
import time
from collections.abc import Sequence
from typing import Any

from mcjax import backends
from mcjax.experiments._run._manifest import JobEntry
from mcjax.experiments._run._planning import COPIES_OF_A_PIECE
from mcjax.studies import TracedJob

_TRIAL_SECONDS = 0.3
_TRIAL_RUNS_ON_A_CPU = 4096
_TRIAL_RUNS_ON_AN_ACCELERATOR = 2**16
_SECONDS_PER_STORED_BYTE = 4e-9
_PROCESS_BYTES = 5e8  # with JAX loaded
_FILE_BYTES = 3e4  # of a netCDF file without data


def of_batch(jobs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The batch's "seconds", "memory_bytes", "disk_bytes" and "chunks", and those of its "jobs"."""
    return {
        "seconds": sum(job["seconds"] for job in jobs),
        "memory_bytes": max((job["memory_bytes"] for job in jobs), default=_PROCESS_BYTES),
        "disk_bytes": sum(job["disk_bytes"] for job in jobs),
        "chunks": sum(job["chunks"] for job in jobs),
        "jobs": list(jobs),
    }


def of_job(traced: TracedJob[Any], entry: JobEntry) -> dict[str, Any]:
    storing_seconds = entry.runs * traced.bytes_per_run * _SECONDS_PER_STORED_BYTE
    piece_bytes = min(entry.piece_runs, entry.runs) * traced.bytes_per_run
    return entry.model_dump(include={"point", "job", "runs", "steps", "backend"}) | {
        "chunks": len(entry.chunks),
        "seconds": _stepping_seconds(traced, entry) + traced.extra_seconds() + storing_seconds,
        "memory_bytes": _PROCESS_BYTES + COPIES_OF_A_PIECE * piece_bytes,
        "disk_bytes": sum(_FILE_BYTES + traced.stored_bytes(len(runs)) for runs in entry.chunks),
    }


def _stepping_seconds(traced: TracedJob[Any], entry: JobEntry) -> float:
    """Compiling, each call's overhead, and the steps, scaled up from ever longer trials."""
    plain = traced.probe_job()
    most_runs = _TRIAL_RUNS_ON_A_CPU if backends.on_cpu() else _TRIAL_RUNS_ON_AN_ACCELERATOR
    runs = min(entry.piece_runs, entry.runs, most_runs)

    def trial(steps: int) -> float:
        began = time.perf_counter()
        plain.simulate(runs, steps=steps, record=[steps], progress=False)
        return time.perf_counter() - began

    first_call = trial(1)
    overhead = trial(1)
    steps = 1
    elapsed = overhead
    while elapsed < _TRIAL_SECONDS + overhead and steps < entry.steps:
        steps = min(8 * steps, entry.steps)
        elapsed = trial(steps)

    compiling = max(first_call - overhead, 0)
    calls = 2 * math.ceil(entry.runs / entry.piece_runs)  # a piece takes about two segments
    seconds_per_run_step = max(elapsed - overhead, elapsed / 10) / (runs * steps)
    return compiling + calls * overhead + seconds_per_run_step * entry.runs * entry.steps
