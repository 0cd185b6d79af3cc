"""From a batch's stored chunks to its studies' reports."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcjax import engine
from mcjax._util.errors import InputError, warn
from mcjax._util.jax_helpers import own_settings
from mcjax.engine import Result
from mcjax.experiments._report._loaded import Reports
from mcjax.experiments._run import _planning, _recognition
from mcjax.experiments._run._job_files import JobFiles
from mcjax.experiments._run._manifest import Manifest
from mcjax.experiments._run._store import Store
from mcjax.experiments._spec._inputs import Inputs
from mcjax.experiments._spec._parameters import Parameters, parameters_of
from mcjax.experiments._spec._schema import Experiment
from mcjax.studies import AbstractJob, Plan, Report, RerunTooLongError, computing_in

_FEWEST_RUNS = 2  # of which a study can say something
_MOST_RERUN_STEPS = 10**9  # run-steps that opening a batch may spend on confirming a chunk

_OTHER_LIBRARIES = "Some runs were made with other libraries or another processor."
_CHANGED = (
    "Code or data that the experiment uses has changed since these runs were made, so its bounds "
    "and exact values may not describe them. Restore it, or run into a new directory."
)
_UNCONFIRMED = (
    "It is not confirmed that the experiment's code and data are still those that made these "
    "runs, since running them again would take long. `mcjax run` on this directory checks it, once."
)


@dataclass(frozen=True)
class _StoredJob:
    files: JobFiles
    chunks: list[Any]

    @property
    def runs(self) -> np.ndarray:
        """The numbers of the runs that are stored."""
        ranges = [self.files.kind.extent_of(chunk).runs for chunk in self.chunks]
        return np.concatenate([np.arange(each.start, each.stop) for each in [range(0), *ranges]])

    @property
    def count(self) -> int:
        return sum(len(self.files.kind.extent_of(chunk).runs) for chunk in self.chunks)


class PointReport(NamedTuple):
    label: str
    report: Report
    is_finished: bool


def load(out: str | os.PathLike[str]) -> Reports:
    """Read a batch back, and draw each point's conclusions from its stored runs.

    Of an unfinished batch it uses the runs that all of a point's plain jobs have and the stored
    ensembles of each deep tail, and says so in the notes. The study is rebuilt from the directory's
    own copies of its inputs, which runs any Python files among them.

    Args:
        out: The directory that `run` wrote.

    Returns:
        The `studies.Report` of each point, by its label, with the joined results. The dict's
        `to_xarray()` lays the findings out along the swept parameters.

    Examples:
        >>> import mcjax, pathlib, tempfile
        >>> text = '''
        ... sweep.steps = [10, 20]
        ... study = { use = "tails", runs = 100, problem = { use = "nonconvex_pl" } }
        ... '''
        >>> with tempfile.TemporaryDirectory() as out:
        ...     _ = pathlib.Path(out, "e.toml").write_text(text)
        ...     _ = mcjax.experiments.run(f"{out}/e.toml", f"{out}/batch")
        ...     reports = mcjax.experiments.load(f"{out}/batch")
        >>> list(reports), reports.to_xarray()["steps"].values.tolist()
        (['steps=10', 'steps=20'], [10, 20])
    """
    store = Store(out)
    manifest = store.existing_manifest()
    reports = {point.label: point.report for point in conclude(store, manifest)}
    return Reports(reports, swept_parameters(manifest))


def swept_parameters(manifest: Manifest) -> Parameters:
    """The batch's cases and swept settings."""
    return parameters_of(list(manifest.experiment.points()))


def conclude(store: Store, manifest: Manifest) -> Iterator[PointReport]:
    """Read and conclude one point at a time, so that a caller need not hold all the results."""
    experiment = manifest.experiment
    inputs = Inputs(Path(manifest.folder), store.copies(manifest))
    with _as_when_it_ran(manifest, inputs):
        plans_by_label = _planning.plans(experiment, inputs, manifest)

    for label, plan in plans_by_label.items():
        jobs = _read_jobs(store, manifest, label)
        results, shortfalls = _merged(jobs)
        notes = list(shortfalls)
        with _as_when_it_ran(manifest, inputs):
            notes += _notes_on_origin(plan, jobs, experiment)
            notes += inputs.notes
            has_every_job = bool(results) and _required_jobs(plan) <= set(results)
            report = plan.report(results) if has_every_job else Report({})
        report = dataclasses.replace(report, notes=(*notes, *report.notes), results=results)
        yield PointReport(label, report, is_finished=not shortfalls)


@contextmanager
def _as_when_it_ran(manifest: Manifest, inputs: Inputs) -> Iterator[None]:
    """The precision and the importable modules with which the batch was run."""
    with computing_in(manifest.precision), own_settings(), inputs.importing():
        yield


def _read_jobs(store: Store, manifest: Manifest, label: str) -> dict[str, _StoredJob]:
    jobs = {}
    for name, number in manifest.jobs_at(label).items():
        files = JobFiles(store.folder, manifest, number)
        jobs[name] = _StoredJob(files, files.read_chunks())
    return jobs


def _merged(jobs: Mapping[str, _StoredJob]) -> tuple[dict[str, Any], list[str]]:
    """Each job's chunks as one outcome, unless there are too few, and notes on what is missing."""
    paired = {name: job for name, job in jobs.items() if job.files.kind.is_paired}
    groups = [paired, *({name: job} for name, job in jobs.items() if name not in paired)]
    outcomes = {}
    notes = []
    for group in filter(None, groups):
        stored = sum(job.count for job in group.values())
        wanted = sum(job.files.entry.runs for job in group.values())
        if stored < wanted:
            name, job = next(iter(group.items()))
            shortfall = job.files.kind.shortfall(name, stored, wanted)
            notes.append(f"Unfinished: {shortfall} are stored.")
        if all(job.chunks for job in group.values()):
            merged = {name: _merged_chunks(job) for name, job in group.items()}
            outcomes |= merged if stored == wanted else _common_runs(group, merged)
    return {name: outcomes[name] for name in jobs if name in outcomes}, notes


def _merged_chunks(job: _StoredJob) -> Any:
    kind = job.files.kind
    has_holes = kind.extent_of(job.chunks[-1]).runs.stop > job.count
    merged = kind.merge(job.chunks)
    return kind.with_settings(merged, renumbered=True) if has_holes else merged


def _common_runs(jobs: Mapping[str, _StoredJob], merged: dict[str, Any]) -> dict[str, Any]:
    """Of results, only the runs that every job has, since a study may pair them run by run."""
    if not all(isinstance(outcome, Result) for outcome in merged.values()):
        return merged
    common = functools.reduce(np.intersect1d, (job.runs for job in jobs.values()))
    if len(common) < _FEWEST_RUNS:
        return {}

    def restricted(name: str) -> Result:
        result = merged[name]
        if len(common) < len(result.runs):
            result = engine.take_runs(result, np.searchsorted(jobs[name].runs, common))
        result = dataclasses.replace(result, runs=range(len(common)))
        return result.with_settings(renumbered=True) if common[-1] >= len(common) else result

    return {name: restricted(name) for name in jobs}


def _required_jobs(plan: Plan) -> set[str]:
    return {name for name, job in plan.jobs.items() if not job.is_optional}


def _notes_on_origin(
    plan: Plan, jobs: Mapping[str, _StoredJob], experiment: Experiment
) -> list[str]:
    """Why the runs may not be those of today's plan. That is never refused: stored work opens."""
    notes = []
    if any(len({each.settings["fingerprint"] for each in job.chunks}) > 1 for job in jobs.values()):
        notes.append(_OTHER_LIBRARIES)

    has_changed = not _required_jobs(plan) <= set(jobs) <= set(plan.jobs)
    is_confirmed = True
    for name, stored in jobs.items():
        try:
            has_changed = has_changed or not _is_unchanged(plan.jobs[name], stored, experiment)
        except RerunTooLongError:
            is_confirmed = False
    if has_changed:
        warn(_CHANGED)
        notes.append(_CHANGED)
    elif not is_confirmed:
        notes.append(_UNCONFIRMED)
    return notes


def _is_unchanged(job: AbstractJob, stored: _StoredJob, experiment: Experiment) -> bool:
    try:
        traced = _planning.trace(job, experiment, "scan")  # which every machine has
        if traced.extent != stored.files.entry.extent:
            return False
        return _recognition.has_made(traced, stored.files, stored.chunks, _MOST_RERUN_STEPS)
    except InputError:  # the job that made the runs could be traced and run
        return False
