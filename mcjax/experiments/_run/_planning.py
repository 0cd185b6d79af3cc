"""Checking an experiment and cutting its jobs, before anything runs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax

from mcjax import backends, engine
from mcjax._util import checks, prng
from mcjax._util.errors import InputError, warn
from mcjax.experiments._run._kinds import Kind, is_optional, kind_of
from mcjax.experiments._run._manifest import Cut, Manifest
from mcjax.experiments._run._store import file_digest
from mcjax.experiments._run._task import Task, trace
from mcjax.experiments._spec._build import Builder
from mcjax.experiments._spec._inputs import Inputs
from mcjax.experiments._spec._schema import Experiment, Precision, parse
from mcjax.experiments._spec._sweeps import ONLY_POINT
from mcjax.studies import Job, Plan, TailJob

_WHERE_SWEEPS_GO = "A sweep is a table of lists, under [sweep] or [cases.NAME.sweep]."


class Checked(NamedTuple):
    """A job that has been traced and cut."""

    kind: Kind
    task: Task


@dataclass(frozen=True)
class Prepared:
    """An experiment that is ready to run.

    Attributes:
        manifest: What a batch would store if it began now.
        jobs: Every job of every point, in the order of the manifest's cuts.
    """

    experiment: Experiment
    manifest: Manifest
    inputs: Inputs
    jobs: list[Checked]


def prepare(path: str | os.PathLike[str], stored: Manifest | None) -> Prepared:
    """Read an experiment file, and build, trace and cut its jobs, so that any mistake shows.

    Args:
        stored: The manifest of the batch that it goes on with, whose precision is the default.
            An optional job that it lacks is left out.
    """
    path = Path(path)
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the experiment {path} as UTF-8 text: {error}.") from None
    experiment = parse(text, str(path))
    inputs = Inputs(path.absolute().parent)
    precision = experiment.batch.precision or _default_precision(stored)

    with jax.enable_x64(precision == "float64"), inputs.importing():
        jobs = [
            _checked(experiment, label, name, job)
            for label, plan in plans(experiment, inputs, stored).items()
            for name, job in _wanted_jobs(plan, label, stored)
        ]
    manifest = Manifest(
        text=text,
        folder=str(inputs.folder),
        inputs={name: file_digest(file) for name, file in inputs.used.items()},
        precision=precision,
        versions=engine.versions(),
        cuts=[job.task.cut for job in jobs],
    )
    return Prepared(experiment, manifest, inputs, jobs)


def plans(experiment: Experiment, inputs: Inputs, stored: Manifest | None) -> dict[str, Plan]:
    """The study's plan at each point, by the point's label, for a new batch or a stored one."""
    builder = Builder(inputs)
    by_label = {}
    for point in experiment.points(builder.takes_sweep):
        try:
            plan = builder.plan(point.study)
        except InputError as error:
            hint = f" {_WHERE_SWEEPS_GO}" if "sweep" in point.study else ""
            raise InputError(f"{error}{_at(point.label)}{hint}") from error
        if experiment.batch.summary and not plan.takes_summaries:
            raise InputError(
                f"batch.summary: {point.study['use']} needs every run. Use tails or tail_growth."
            )
        by_label[point.label] = plan
    return by_label


def _wanted_jobs(
    plan: Plan, label: str, stored: Manifest | None
) -> Iterator[tuple[str, Job | TailJob]]:
    for name, job in plan.jobs.items():
        is_lacking = stored is not None and name not in stored.jobs_at(label)
        if not (is_lacking and is_optional(job)):
            yield name, job


def _default_precision(stored: Manifest | None) -> Precision:
    return backends.widest_precision() if stored is None else stored.precision


def _at(label: str) -> str:
    """The end of a message that is about one point."""
    return "" if label == ONLY_POINT else f" (At the point {label}.)"


def _checked(experiment: Experiment, label: str, name: str, job: Job | TailJob) -> Checked:
    try:
        kind = kind_of(job)
        with kind.plain.precision():
            return Checked(kind, _task(experiment, label, name, kind))
    except InputError as error:
        raise InputError(f"study: {error}{_at(label)}") from error
    except Exception as error:  # a value of the wrong kind may show only when it is traced
        raise InputError(f"study: {type(error).__name__}: {error}{_at(label)}") from error


def _task(experiment: Experiment, label: str, name: str, kind: Kind) -> Task:
    job = kind.plain
    steps = checks.count("steps", job.steps, most=prng.MOST_STEPS)
    simulation = trace(job, experiment.seed)
    for caution in kind.cautions(simulation):
        warn(f"{caution}{_at(label)}")
    division = kind.divide(experiment.batch, simulation)
    cut = Cut(
        point=label,
        job=name,
        runs=job.runs,
        steps=steps,
        chunk_runs=division.chunk_runs,
        piece_runs=division.piece_runs,
        backend="fused" if division.backend == "fused" else "scan",
        fingerprint=simulation.settings["fingerprint"],
        depth=kind.depth,
    )
    return Task.of(job, cut, simulation)
