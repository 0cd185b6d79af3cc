"""A batch's time, memory and disk, estimated from a short trial of each job."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from mcjax import backends, engine
from mcjax.experiments._run._manifest import GROUP_RUNS, Cut
from mcjax.experiments._run._task import TailTask, Task

_TRIAL_SECONDS = 0.3
_TRIAL_RUNS_ON_A_CPU = 4096
_TRIAL_RUNS_ON_AN_ACCELERATOR = 2**16
_SECONDS_PER_STORED_BYTE = 4e-9
_PROCESS_BYTES = 5e8  # with JAX loaded
_COPIES_IN_MEMORY = 4  # of a piece, while it is joined and saved
_FILE_BYTES = 3e4  # of a netCDF file without data
_HISTOGRAM_BUCKETS = 4000
_BUCKET_BYTES = 8
_TAIL_TRIAL_SECONDS = 1
_TAIL_TRIAL_GROWTH = 4
_ENSEMBLE_BYTES = 2**16  # stored: a weight at each level


class Costs(NamedTuple):
    seconds: float
    memory_bytes: float
    disk_bytes: float


def estimate(cuts: Sequence[Cut], costs: Sequence[Costs]) -> dict[str, Any]:
    """The batch's "seconds", "memory_bytes", "disk_bytes" and "chunks", and those of its "jobs"."""
    return {
        "seconds": sum(job.seconds for job in costs),
        "memory_bytes": max((job.memory_bytes for job in costs), default=_PROCESS_BYTES),
        "disk_bytes": sum(job.disk_bytes for job in costs),
        "chunks": sum(len(cut.chunks) for cut in cuts),
        "jobs": [_row(cut, job) for cut, job in zip(cuts, costs, strict=True)],
    }


def _row(cut: Cut, costs: Costs) -> dict[str, Any]:
    described = cut.model_dump(include={"point", "job", "runs", "steps", "backend"})
    return described | {"chunks": len(cut.chunks)} | costs._asdict()


def of_runs(task: Task, keeps_summaries: bool) -> Costs:
    cut = task.cut
    if keeps_summaries:
        histograms = len(task.columns.steps) * (1 + len(task.columns.envelopes))
        chunk_bytes = histograms * min(cut.chunk_runs, _HISTOGRAM_BUCKETS) * _BUCKET_BYTES
    else:
        chunk_bytes = cut.chunk_runs * task.bytes_per_run
    storing_seconds = cut.runs * task.bytes_per_run * _SECONDS_PER_STORED_BYTE
    return Costs(
        seconds=_simulating_seconds(task) + storing_seconds,
        memory_bytes=_PROCESS_BYTES + _COPIES_IN_MEMORY * cut.piece_runs * task.bytes_per_run,
        disk_bytes=len(cut.chunks) * (_FILE_BYTES + chunk_bytes),
    )


def of_ensembles(task: TailTask) -> Costs:
    plain = task.for_first_steps()
    cut = plain.cut
    threads = min(backends.cores(), cut.chunk_runs // GROUP_RUNS)
    rounds = 1 + math.ceil(cut.runs / GROUP_RUNS / threads)  # the pilot comes first
    runs_in_hand = threads * GROUP_RUNS if backends.on_cpu() else cut.chunk_runs
    shared_rows = 3  # of each file: the levels, the squared weights and the plain counts
    rows = task.job.ensembles + shared_rows * len(cut.chunks)
    return Costs(
        seconds=_simulating_seconds(plain) + rounds * _resampling_seconds(task),
        memory_bytes=_PROCESS_BYTES + _COPIES_IN_MEMORY * runs_in_hand * plain.bytes_per_run,
        disk_bytes=len(cut.chunks) * _FILE_BYTES + rows * _ENSEMBLE_BYTES,
    )


class _Trial(NamedTuple):
    steps: int
    stretches: int
    seconds: float


def _resampling_seconds(task: TailTask) -> float:
    """Of one group. Its stretches are taken to grow in number as between the last two trials."""
    cut = task.plain.cut
    horizon = cut.steps

    def trial(steps: int) -> _Trial:
        short = dataclasses.replace(task.job, steps=steps, after=0, envelope=task.early_envelope)
        splitter = short.splitter(task.plain.key, backend=cut.backend, progress=False)
        began = time.perf_counter()
        tail = splitter.run(range(engine.GROUP))
        seconds = (time.perf_counter() - began) / 2  # the pilot is a group too
        return _Trial(steps, tail.settings["stretches"], seconds)

    earlier = trial(1)  # which compiles
    latest = trial(min(_TAIL_TRIAL_GROWTH, horizon))
    while latest.steps < horizon and latest.seconds < _TAIL_TRIAL_SECONDS:
        earlier = latest
        latest = trial(min(_TAIL_TRIAL_GROWTH * latest.steps, horizon))
    power = math.log(latest.stretches / earlier.stretches, _TAIL_TRIAL_GROWTH)
    return latest.seconds * (horizon / latest.steps) ** min(power, 1)


def _simulating_seconds(task: Task) -> float:
    """Compiling, each call's overhead, and the steps, scaled up from ever longer trials."""
    cut = task.cut
    most_runs = _TRIAL_RUNS_ON_A_CPU if backends.on_cpu() else _TRIAL_RUNS_ON_AN_ACCELERATOR
    runs = min(cut.piece_runs, cut.runs, most_runs)

    def trial(steps: int) -> float:
        began = time.perf_counter()
        task.run(runs=range(runs), steps=steps, record=[steps])
        return time.perf_counter() - began

    first_call = trial(1)
    overhead = trial(1)
    steps = 1
    elapsed = overhead
    while elapsed < _TRIAL_SECONDS + overhead and steps < cut.steps:
        steps = min(8 * steps, cut.steps)
        elapsed = trial(steps)

    compiling = max(first_call - overhead, 0)
    calls = 2 * math.ceil(cut.runs / cut.piece_runs)  # a piece takes about two stretches
    seconds_per_run_step = max(elapsed - overhead, elapsed / 10) / (runs * steps)
    return compiling + calls * overhead + seconds_per_run_step * cut.runs * cut.steps
