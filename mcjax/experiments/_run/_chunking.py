"""How large a job's chunks are, and which back end takes their steps."""

import math
from typing import NamedTuple

from mcjax import backends, engine
from mcjax._util import checks, prng
from mcjax.engine import Simulation
from mcjax.experiments._run._manifest import GROUP_RUNS
from mcjax.experiments._run._task import bytes_per_run
from mcjax.experiments._spec._schema import Batch
from mcjax.studies import Job, TailJob

_PIECE_BYTES_ON_A_CPU = 2**26
_COPIES_OF_A_PIECE = 4  # that the host holds while it joins and writes one
_PIECE_SECONDS = 20
_MOST_SUMMARIES = 64  # of one job, which is why the disk does not grow with the runs
_FEWEST_RUNS_ON_A_CPU = 1024  # that keep the hardware busy
_FEWEST_RUNS_ON_AN_ACCELERATOR = 2**18


class Division(NamedTuple):
    """The fields of a `Cut` that depend on the kind of job."""

    chunk_runs: int
    piece_runs: int
    backend: str


def of_runs(job: Job, batch: Batch, simulation: Simulation) -> Division:
    """A chunk is one piece, or in summary mode as many as keep the files few."""
    steps = int(job.steps)
    choice = simulation.choose(batch.backend, job.runs, steps, backends.cores())
    run_bytes = bytes_per_run(job, simulation)
    if not batch.summary:
        remedy = "Set batch.summary = true, or take fewer runs."
        checks.fits_in_memory("Its results", job.runs * run_bytes, remedy)
    run_seconds = steps * choice.cost.step_seconds
    piece_runs = batch.chunk_runs or _piece_runs(job.runs, run_seconds, run_bytes)
    pieces_per_chunk = math.ceil(job.runs / piece_runs / _MOST_SUMMARIES) if batch.summary else 1
    return Division(piece_runs * pieces_per_chunk, piece_runs, choice.name)


def of_ensembles(job: TailJob, batch: Batch, simulation: Simulation) -> Division:
    """A chunk is whole groups of ensembles. The back end is the one that `deep_tail` would take."""
    steps = int(job.steps)
    split_runs = engine.SIZE * max(int(job.ensembles), engine.ENSEMBLES)
    choice = simulation.choose(batch.backend, split_runs, prng.MOST_STEPS, backends.cores())
    # A group is one thread's work, and a chunk has no checkpoints.
    fewest = GROUP_RUNS * backends.cores() if backends.on_cpu() else _FEWEST_RUNS_ON_AN_ACCELERATOR
    seconds = min(_PIECE_SECONDS, batch.checkpoint_seconds)
    runs = batch.chunk_runs or max(seconds / (steps * choice.cost.step_seconds), fewest)
    groups = min(math.ceil(runs / GROUP_RUNS), math.ceil(job.ensembles / engine.GROUP))
    return Division(groups * GROUP_RUNS, groups * GROUP_RUNS, choice.name)


def _piece_bytes() -> float:
    """An accelerator needs large pieces to be busy; its launches are sized apart from them."""
    if backends.on_cpu():
        return _PIECE_BYTES_ON_A_CPU
    return min(backends.free_bytes(), checks.memory_bytes() / _COPIES_OF_A_PIECE)


def _piece_runs(runs: int, run_seconds: float, run_bytes: int) -> int:
    """The size of even pieces that take neither too long nor too much memory."""
    fewest = _FEWEST_RUNS_ON_A_CPU if backends.on_cpu() else _FEWEST_RUNS_ON_AN_ACCELERATOR
    most_for_time = max(_PIECE_SECONDS / run_seconds, fewest)
    most_for_memory = max(_piece_bytes() / run_bytes, 1)
    pieces = math.ceil(runs / min(most_for_time, most_for_memory))
    return math.ceil(runs / pieces)
