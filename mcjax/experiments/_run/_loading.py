"""From a batch's stored chunks to its studies' reports."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import jax

from mcjax._util.errors import InputError, warn
from mcjax._util.jax_helpers import own_settings
from mcjax.experiments._report._loaded import Reports
from mcjax.experiments._run._job_files import Chunk, JobFiles
from mcjax.experiments._run._joining import StoredJob, joined
from mcjax.experiments._run._kinds import is_optional, kind_of
from mcjax.experiments._run._manifest import Manifest
from mcjax.experiments._run._planning import plans
from mcjax.experiments._run._probe import RerunTooLongError
from mcjax.experiments._run._store import Store
from mcjax.experiments._run._task import Task, trace
from mcjax.experiments._spec._build import Builder
from mcjax.experiments._spec._inputs import Inputs
from mcjax.experiments._spec._parameters import Parameters, parameters_of
from mcjax.studies import Job, Plan, Report, TailJob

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
    return Reports(reports, swept_parameters(store, manifest))


def swept_parameters(store: Store, manifest: Manifest) -> Parameters:
    """The batch's cases and swept settings."""
    inputs = Inputs(Path(manifest.folder), store.copies(manifest))
    with _as_when_it_ran(manifest, inputs):
        return parameters_of(list(manifest.experiment.points(Builder(inputs).takes_sweep)))


def conclude(store: Store, manifest: Manifest) -> Iterator[PointReport]:
    """Read and conclude one point at a time, so that a caller need not hold all the results."""
    experiment = manifest.experiment
    inputs = Inputs(Path(manifest.folder), store.copies(manifest))
    with _as_when_it_ran(manifest, inputs):
        plans_by_label = plans(experiment, inputs, manifest)

    for label, plan in plans_by_label.items():
        jobs = _read_jobs(store, manifest, label)
        results, shortfalls = joined(jobs)
        notes = list(shortfalls)
        with _as_when_it_ran(manifest, inputs):
            notes += _notes_on_origin(plan, jobs, experiment.seed)
            notes += inputs.notes
            has_every_job = bool(results) and _required_jobs(plan) <= set(results)
            report = plan.conclude(results) if has_every_job else Report({})
        report = dataclasses.replace(report, notes=(*notes, *report.notes), results=results)
        yield PointReport(label, report, is_finished=not shortfalls)


@contextmanager
def _as_when_it_ran(manifest: Manifest, inputs: Inputs) -> Iterator[None]:
    """The precision and the importable modules with which the batch was run."""
    with jax.enable_x64(manifest.precision == "float64"), own_settings(), inputs.importing():
        yield


def _read_jobs(store: Store, manifest: Manifest, label: str) -> dict[str, StoredJob]:
    jobs = {}
    for name, number in manifest.jobs_at(label).items():
        files = JobFiles(store.folder, manifest, number)
        jobs[name] = StoredJob(files, files.read_chunks())
    return jobs


def _required_jobs(plan: Plan) -> set[str]:
    return {name for name, job in plan.jobs.items() if not is_optional(job)}


def _notes_on_origin(plan: Plan, jobs: Mapping[str, StoredJob], seed: int) -> list[str]:
    """Why the runs may not be those of today's plan. That is never refused: stored work opens."""
    notes = []
    if any(_have_several_fingerprints(job.chunks) for job in jobs.values()):
        notes.append(_OTHER_LIBRARIES)

    has_changed = not _required_jobs(plan) <= set(jobs) <= set(plan.jobs)
    is_confirmed = True
    for name, stored in jobs.items():
        try:
            has_changed = has_changed or not _is_unchanged(plan.jobs[name], stored, seed)
        except RerunTooLongError:
            is_confirmed = False
    if has_changed:
        warn(_CHANGED)
        notes.append(_CHANGED)
    elif not is_confirmed:
        notes.append(_UNCONFIRMED)
    return notes


def _have_several_fingerprints(chunks: Sequence[Chunk]) -> bool:
    return len({chunk.settings["fingerprint"] for chunk in chunks}) > 1


def _is_unchanged(job: Job | TailJob, stored: StoredJob, seed: int) -> bool:
    cut = stored.files.cut.model_copy(update={"backend": "scan"})  # which every machine has
    try:
        kind = kind_of(job)
        plain = kind.plain
        if plain.runs != cut.runs or plain.steps != cut.steps or kind.depth != cut.depth:
            return False
        if not stored.chunks:
            return True
        with plain.precision():
            task = Task.of(plain, cut, trace(plain, seed))
        return kind.probe(task, stored.files, _MOST_RERUN_STEPS).confirms(stored.chunks)
    except InputError:  # the job that made the runs could be traced and run
        return False
