"""Checking an experiment, and dividing its jobs into chunks, before anything runs."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mcjax import backends, engine
from mcjax._util import checks, prng
from mcjax._util.errors import InputError, warn
from mcjax.experiments._run._manifest import JobEntry, Manifest
from mcjax.experiments._spec._build import Builder
from mcjax.experiments._spec._inputs import Inputs
from mcjax.experiments._spec._schema import Batch, Experiment, parse
from mcjax.experiments._spec._sweeps import ONLY_POINT
from mcjax.storage import checksums
from mcjax.studies import AbstractJob, Options, Plan, TracedJob, computing_in

_WHERE_SWEEPS_GO = "A sweep is a table of lists, under [sweep] or [cases.NAME.sweep]."
_PIECE_SECONDS = 20
_PIECE_BYTES_ON_A_CPU = 2**26
COPIES_OF_A_PIECE = 4  # that the host holds while it joins and writes one
_FEWEST_RUNS_ON_A_CPU = 1024  # that keep the hardware busy
_FEWEST_RUNS_ON_AN_ACCELERATOR = 2**18
_COSTED_CORES = 2  # for which a CPU's cost of a step is estimated
_PIECES_ON_A_CLUSTER = 256  # of a job, so that the workers end at about the same time
_SHORTEST_SECONDS_ON_A_WORKER = 4  # of a piece, which must repay its task and its file


class Hardware(NamedTuple):
    """What a process computes on, as far as dividing a batch depends on it.

    Attributes:
        precision: The widest that its device has.
        piece_bytes: The memory that a piece may take.
        is_worker: Whether the process is one of a cluster's.
    """

    is_cpu: bool
    cores: int
    precision: backends.Precision
    piece_bytes: float
    is_worker: bool = False

    @staticmethod
    def here() -> "Hardware":
        is_cpu = backends.on_cpu()
        piece_bytes = _PIECE_BYTES_ON_A_CPU
        if not is_cpu:
            piece_bytes = min(backends.free_bytes(), checks.memory_bytes() / COPIES_OF_A_PIECE)
        return Hardware(is_cpu, backends.cores(), backends.widest_precision(), piece_bytes)


@dataclass(frozen=True)
class Prepared:
    """An experiment that is ready to run.

    Attributes:
        manifest: What a batch would store if it began now.
        jobs: Those of the manifest's entries. They are kept untraced, since each trace holds a
            copy of its data.
    """

    experiment: Experiment
    manifest: Manifest
    inputs: Inputs
    jobs: list[AbstractJob]


def prepare(
    path: str | os.PathLike[str], stored: Manifest | None, hardware: Hardware | None = None
) -> Prepared:
    """Read an experiment file, and build, trace and divide its jobs, so that any mistake shows.

    Args:
        stored: The manifest of the batch that it goes on with, whose precision is the default.
            An optional job that it lacks is left out.
        hardware: What will compute the chunks; by default, this process's.
    """
    hardware = hardware or Hardware.here()
    path = Path(path)
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the experiment {path} as UTF-8 text: {error}.") from None
    experiment = parse(text, str(path))
    inputs = Inputs(path.absolute().parent)
    default_precision = hardware.precision if stored is None else stored.precision
    precision = experiment.batch.precision or default_precision
    backend = (experiment if stored is None else stored.experiment).batch.backend

    with computing_in(precision), inputs.importing():
        jobs = {
            (label, name): job
            for label, plan in plans(experiment, inputs, stored).items()
            for name, job in plan.jobs.items()
            if stored is None or not job.is_optional or name in stored.jobs_at(label)
        }
        entries = [
            _checked_entry(experiment, backend, hardware, *place, job)
            for place, job in jobs.items()
        ]
    manifest = Manifest(
        text=text,
        folder=str(inputs.folder),
        inputs={name: checksums.of_file(file) for name, file in inputs.used.items()},
        precision=precision,
        versions=engine.versions(),
        jobs=entries,
    )
    return Prepared(experiment, manifest, inputs, list(jobs.values()))


def plans(experiment: Experiment, inputs: Inputs, stored: Manifest | None) -> dict[str, Plan]:
    """The study's plan at each point, by the point's label, for a new batch or a stored one."""
    builder = Builder(inputs)
    by_label = {}
    for point in experiment.points():
        try:
            plan = builder.plan(point.study, {} if stored is None else stored.study_defaults)
        except InputError as error:
            hint = f" {_WHERE_SWEEPS_GO}" if "sweep" in point.study else ""
            raise InputError(f"{error}{_at(point.label)}{hint}") from error
        if experiment.batch.summary and not plan.takes_summaries:
            raise InputError(
                f"batch.summary: {point.study['use']} needs every run. "
                "Use tails, tail_growth or coverage."
            )
        by_label[point.label] = plan
    return by_label


def trace(
    job: AbstractJob,
    experiment: Experiment,
    backend: backends.BackendName,
    progress: bool | None = None,
) -> TracedJob[Any]:
    options = Options(backend, progress=progress, summary=experiment.batch.summary)
    return job.trace(prng.from_seed(experiment.seed), options)


def _at(label: str) -> str:
    """The end of a message that is about one point."""
    return "" if label == ONLY_POINT else f" (At the point {label}.)"


def _checked_entry(
    experiment: Experiment,
    backend: backends.BackendName,
    hardware: Hardware,
    label: str,
    name: str,
    job: AbstractJob,
) -> JobEntry:
    try:
        traced = trace(job, experiment, backend)
        for warning in traced.warnings():
            warn(f"{warning}{_at(label)}")
        traced.check_size()
        return entry_of(label, name, traced, experiment.batch, hardware)
    except InputError as error:
        raise InputError(f"study: {error}{_at(label)}") from error
    except Exception as error:  # a value of the wrong kind may show only when it is traced
        raise InputError(f"study: {type(error).__name__}: {error}{_at(label)}") from error


def entry_of(
    label: str, name: str, traced: TracedJob[Any], batch: Batch, hardware: Hardware
) -> JobEntry:
    """How a job would be divided, and its back end in this process."""
    runs, steps, arguments = traced.extent
    choice = traced.choose_backend()
    run_seconds = steps * choice.cost.step_seconds
    wanted = batch.chunk_runs or _piece_runs(traced, batch, hardware, run_seconds)
    piece_runs = traced.grain * math.ceil(wanted / traced.grain)
    pieces = math.ceil(len(runs) / piece_runs)
    return JobEntry(
        point=label,
        job=name,
        kind=traced.kind,
        runs=len(runs),
        steps=steps,
        arguments=arguments,
        chunk_runs=piece_runs * math.ceil(pieces / (traced.most_chunks or pieces)),
        piece_runs=piece_runs,
        backend="fused" if choice.name == "fused" else "scan",
        fingerprint=traced.fingerprint,
    )


def _piece_runs(
    traced: TracedJob[Any], batch: Batch, hardware: Hardware, run_seconds: float
) -> int:
    """The size of even pieces that keep the device busy, and take neither too long nor too much."""
    runs = len(traced.extent.runs)
    fewest = _FEWEST_RUNS_ON_AN_ACCELERATOR
    if hardware.is_cpu:
        fewest = max(_FEWEST_RUNS_ON_A_CPU, traced.grain * hardware.cores)
    seconds = _PIECE_SECONDS
    if hardware.is_worker:
        run_seconds *= _COSTED_CORES / hardware.cores
        even_share = runs * run_seconds / _PIECES_ON_A_CLUSTER
        seconds = min(seconds, max(even_share, _SHORTEST_SECONDS_ON_A_WORKER))
    if not traced.has_checkpoints:
        seconds = min(seconds, batch.checkpoint_seconds)
    fitting = max(hardware.piece_bytes / traced.bytes_per_run, 1)
    most = min(max(seconds / run_seconds, fewest), fitting)
    return math.ceil(runs / math.ceil(runs / most))
