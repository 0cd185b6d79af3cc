"""Computing the jobs of a study's direct call, in stacks where that fills the device."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax

from mcjax import backends, engine
from mcjax._util.errors import warn
from mcjax.studies.jobs._contract import AbstractJob, Options, TracedJob
from mcjax.studies.jobs._plain import Job, PlainRuns

_RUNS_THAT_FILL_A_DEVICE = 2**18
_MOST_BYTES = 2**28  # of a stack's results, and of the copies of data that its traces hold


class _Member(NamedTuple):
    job: Job
    traced: PlainRuns


def outcomes(jobs: Iterable[AbstractJob], key: jax.Array, options: Options) -> Iterator[Any]:
    """The outcome of each job. Neighbours that differ only in their numbers may run as one."""
    stack: list[_Member] = []
    for job in jobs:
        traced = job.trace(key, options)
        member = _as_member(job, traced)
        if stack and not (member and _may_join(stack, member.traced)):
            yield from _results(stack)
            stack = []
        if member:
            stack.append(member)
        else:
            yield traced.run(traced.extent.runs)
    if stack:
        yield from _results(stack)


def _as_member(job: AbstractJob, traced: TracedJob[Any]) -> _Member | None:
    """A few runs fill a CPU, on which a stack's steps are slower than those of its members."""
    if backends.on_cpu() or not isinstance(job, Job) or type(traced) is not PlainRuns:
        return None
    return _Member(job, traced)


def _may_join(stack: list[_Member], job: PlainRuns) -> bool:
    first = stack[0].traced
    if (first.extent, first.record, first.precision) != (job.extent, job.record, job.precision):
        return False
    runs = len(job.extent.runs)
    held = runs * job.bytes_per_run + sum(var.nbytes for var in job.simulation.program.shared)
    members = len(stack) + 1
    if members * runs > _RUNS_THAT_FILL_A_DEVICE or members * held > _MOST_BYTES:
        return False
    with job.computing():
        return engine.can_stack(first.simulation, job.simulation)


def _results(stack: list[_Member]) -> list[engine.Result]:
    first = stack[0].traced
    if len(stack) == 1:
        return [first.run(first.extent.runs)]
    for _, traced in stack:
        for caution in traced.warnings():
            warn(caution)
    with first.computing():
        results = engine.run_together(
            [traced.simulation for _, traced in stack],
            runs=len(first.extent.runs),
            steps=first.extent.steps,
            record=first.record,
            backend=first.options.backend,
            threads=first.options.threads,
            progress=first.options.progress,
        )
        for (job, traced), result in zip(stack, results):
            if job.warns_of_divergence:
                engine.warn_of_divergence(result, traced.simulation)
    return [traced.finished(result) for (_, traced), result in zip(stack, results)]
