"""Putting the stored chunks of a point's jobs together."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from mcjax.engine import DeepTail, Result, end_to_end, pooled, take_runs
from mcjax.experiments._run._job_files import Chunk, JobFiles
from mcjax.experiments._run._manifest import ensembles_of
from mcjax.studies import Outcome, Summary, tally

_FEWEST_RUNS = 2  # of which a study can say something


class StoredJob(NamedTuple):
    files: JobFiles
    chunks: list[Chunk]


class Joined(NamedTuple):
    """What is stored of some jobs.

    Attributes:
        results: By the jobs' names. A job of which too little is stored is absent.
        shortfalls: A note on what is missing, if anything is.
    """

    results: Mapping[str, Chunk]
    shortfalls: list[str]


def joined(jobs: Mapping[str, StoredJob]) -> Joined:
    """A study may pair its plain jobs, but each deep tail stands alone."""
    plain = {name: job for name, job in jobs.items() if job.files.cut.depth is None}
    parts = [_plain_jobs(plain)]
    parts += [_deep_tail(name, job) for name, job in jobs.items() if name not in plain]
    results = {name: result for part in parts for name, result in part.results.items()}
    in_order = {name: results[name] for name in jobs if name in results}
    return Joined(in_order, [note for part in parts for note in part.shortfalls])


def _deep_tail(name: str, job: StoredJob) -> Joined:
    tails = cast(list[DeepTail], job.chunks)
    stored = sum(len(tail.ensembles) for tail in tails)
    wanted = len(ensembles_of(range(job.files.cut.runs)))
    note = f"Unfinished: {stored:,} of {wanted:,} ensembles of the deep tail {name!r} are stored."
    shortfalls = [note] if stored < wanted else []
    if not tails:
        return Joined({}, shortfalls)
    tail = pooled(tails)
    has_holes = tail.ensembles.stop != tails[-1].ensembles.stop
    if has_holes:
        tail = dataclasses.replace(tail, settings=tail.settings | {"renumbered": True})
    return Joined({name: tail}, shortfalls)


def _plain_jobs(jobs: Mapping[str, StoredJob]) -> Joined:
    chunks = {name: cast(list[Outcome], job.chunks) for name, job in jobs.items()}
    stored = sum(tally(chunk)[0] for parts in chunks.values() for chunk in parts)
    wanted = sum(job.files.cut.runs for job in jobs.values())
    is_finished = stored == wanted
    shortfalls = [] if is_finished else [f"Unfinished: {stored:,} of {wanted:,} runs are stored."]
    return Joined(_outcomes(chunks, is_finished), shortfalls)


def _outcomes(chunks: Mapping[str, Sequence[Outcome]], is_finished: bool) -> Mapping[str, Outcome]:
    """Each job's runs as one outcome, by the job's name; nothing if there are too few."""
    if not all(chunks.values()):
        return {}
    if any(isinstance(parts[0], Summary) for parts in chunks.values()):
        summaries = cast(Mapping[str, Sequence[Summary]], chunks)
        return {job: functools.reduce(operator.add, parts) for job, parts in summaries.items()}
    results = cast(Mapping[str, Sequence[Result]], chunks)
    if is_finished:
        return {job: end_to_end(parts) for job, parts in results.items()}
    return _common_runs(results)


def _common_runs(chunks: Mapping[str, Sequence[Result]]) -> dict[str, Result]:
    """Only the runs that every job has, since a study may pair its jobs run by run."""
    runs = {job: np.concatenate([part.runs for part in parts]) for job, parts in chunks.items()}
    common = functools.reduce(np.intersect1d, runs.values())
    if len(common) < _FEWEST_RUNS:
        return {}
    has_holes = common[-1] >= len(common)
    results = {}
    for job, parts in chunks.items():
        result = end_to_end(parts)
        if len(common) < len(result.runs):
            result = take_runs(result, np.searchsorted(runs[job], common))
        results[job] = result.with_settings(renumbered=True) if has_holes else result
    return results
