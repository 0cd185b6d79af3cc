"""Running an experiment file as a batch, or going on with it."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcjax import backends
from mcjax._util import checks
from mcjax._util.errors import InputError, quiet, warn
from mcjax._util.jax_helpers import own_settings
from mcjax.experiments._run import _dry_run, _planning, _recognition
from mcjax.experiments._run._job_files import ChunkCheckpoints, JobFiles
from mcjax.experiments._run._manifest import JobEntry, Manifest
from mcjax.experiments._run._planning import Prepared
from mcjax.experiments._run._store import Store
from mcjax.experiments._spec._schema import Experiment
from mcjax.studies import AbstractJob, TracedJob, computing_in

_KEPT_TRACES = 16  # jobs take turns, and a deep tail's trace holds its pilot


@dataclass(frozen=True, eq=False)
class _Job:
    """A job of today's plan, with the files that its batch has of it.

    Attributes:
        planned: The entry that it would get if the batch began now.
    """

    job: AbstractJob
    planned: JobEntry
    files: JobFiles
    experiment: Experiment

    def trace(self) -> TracedJob[Any]:
        """On an accelerator `auto` chooses anew, as the batch may have begun on a CPU."""
        entry = self.files.entry if backends.on_cpu() else self.planned
        traced = _planning.trace(self.job, self.experiment, entry.backend)
        if traced.fingerprint != self.planned.fingerprint:
            raise InputError(
                "The numbers that the experiment uses changed while it ran. What is stored "
                "is from before; restore them and run it again."
            )
        return traced


class _Chunk(NamedTuple):
    job: _Job
    number: int  # within its job


_Trace = Callable[[_Job], TracedJob[Any]]


@own_settings()
def run(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    shard: tuple[int, int] = (0, 1),
    dry_run: bool = False,
    log: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Run an experiment file into a directory, or go on with it, as `mcjax run` does.

    The work is stored in chunks. After an interruption, the same call does only what is missing.

    Args:
        path: The experiment, as TOML.
        out: The batch's directory, which only a dry run may leave out. One that holds another
            experiment is refused.
        shard: (i, n) does every n-th chunk, starting with number i, counted from 0.
        dry_run: Write nothing, and return the plan with its estimated time, memory and disk.
        log: Gets a line for each note on the inputs and each finished chunk.

    Returns:
        The number of "chunks" in all, of those in this "shard", and of those "computed" now.

    Examples:
        >>> import mcjax, pathlib, tempfile
        >>> text = '''
        ... [study]
        ... use = "tails"
        ... runs = 100
        ... steps = 10
        ... problem = { use = "with_noise", problem = { use = "nonconvex_pl" }, C = 1 }
        ... '''
        >>> with tempfile.TemporaryDirectory() as out:
        ...     _ = pathlib.Path(out, "e.toml").write_text(text)
        ...     for _ in range(2):
        ...         print(mcjax.experiments.run(f"{out}/e.toml", f"{out}/batch"))
        {'chunks': 1, 'shard': 1, 'computed': 1}
        {'chunks': 1, 'shard': 1, 'computed': 0}
    """
    shards = checks.count("The number of shards", shard[1])
    index = checks.count("The shard, counted from 0,", shard[0], least=0, most=shards - 1)
    if out is None and not dry_run:
        raise InputError("Say where the results go, with --out DIR.")
    log = log or _discard
    store = Store(out or "")
    stored = None if out is None else store.manifest()
    prepared = _planning.prepare(path, stored)
    for note in prepared.inputs.notes:
        log(note)

    with computing_in(prepared.manifest.precision), prepared.inputs.importing():
        trace = functools.lru_cache(_KEPT_TRACES)(_Job.trace)
        if dry_run:
            return _estimate(prepared, store, stored, trace)
        manifest = stored or store.begin(prepared.manifest, prepared.inputs.used)
        chunks = _open(prepared, store, manifest, trace)
        mine = {place: chunks[place] for place in range(index, len(chunks), shards)}
        computed = _finish(mine, store, trace, log)
    return {"chunks": len(chunks), "shard": len(mine), "computed": computed}


def _discard(line: str) -> None:
    """The log of a caller who gave none."""


def _estimate(
    prepared: Prepared, store: Store, stored: Manifest | None, trace: _Trace
) -> dict[str, Any]:
    """The costs of the batch, after the checks that a real run would make."""
    jobs = _jobs(prepared, store, stored or prepared.manifest)
    for job in jobs if stored is not None else ():
        _recognition.check_job(trace(job), job.files, store.folder)
    with quiet():
        return _dry_run.of_batch([_dry_run.of_job(trace(job), job.files.entry) for job in jobs])


def _open(prepared: Prepared, store: Store, manifest: Manifest, trace: _Trace) -> list[_Chunk]:
    """All the chunks of a directory, once it is known to hold this very experiment.

    Every job's first chunk comes first, so that an unfinished batch shows all its points.
    """
    jobs = _jobs(prepared, store, manifest)
    with store.lock_manifest():
        for job in jobs:
            _recognition.check_job(trace(job), job.files, store.folder)
        old, new = manifest.experiment, prepared.experiment
        if (old.title, old.caption) != (new.title, new.caption):
            manifest = manifest.model_copy(update={"text": prepared.manifest.text})
        store.write_manifest(manifest)
        for job in jobs:
            with quiet():
                if job.files.read_probe() is None:
                    job.files.write_probe(
                        _recognition.probe(trace(job), job.files.entry.piece_runs)
                    )
    chunks = [_Chunk(job, chunk) for job in jobs for chunk in range(len(job.files.entry.chunks))]
    return sorted(chunks, key=lambda chunk: chunk.number)


def _jobs(prepared: Prepared, store: Store, manifest: Manifest) -> list[_Job]:
    """Today's jobs, divided as they were when the batch began."""
    _recognition.check_experiment(prepared.manifest, manifest, store.folder)
    has_no_kernel = not backends.on_cpu() and not backends.on_cuda()
    if has_no_kernel and manifest.experiment.batch.backend == "fused":
        warn('batch.backend is "fused", so the steps run on the CPU and not on the accelerator.')
    return [
        _Job(job, planned, JobFiles(store.folder, manifest, number), prepared.experiment)
        for number, (job, planned) in enumerate(zip(prepared.jobs, prepared.manifest.jobs))
    ]


def _finish(
    chunks: Mapping[int, _Chunk], store: Store, trace: _Trace, log: Callable[[str], None]
) -> int:
    """See to it that these chunks, by their places, are stored. Returns how many needed work."""
    computed = 0
    remaining = dict(chunks)
    for wait in (False, True):  # the second pass waits for chunks that another command held
        for place, chunk in list(remaining.items()):
            with store.lock_chunk(place, wait=wait) as is_mine:
                if not is_mine:
                    continue
                del remaining[place]
                if _complete(chunk, trace):
                    computed += 1
                    log(f"Stored chunk {len(chunks) - len(remaining)} of {len(chunks)}.")
    return computed


def _complete(chunk: _Chunk, trace: _Trace) -> bool:
    """Compute and store what is missing of a chunk, piece by piece. False if nothing was."""
    job, number = chunk
    files = job.files
    checkpoints = ChunkCheckpoints(files, number, job.experiment.batch.checkpoint_seconds)
    outcome = files.read_chunk(number)
    done = 0 if outcome is None else len(files.kind.extent_of(outcome).runs)
    pieces = files.entry.pieces(files.entry.chunks[number][done:])
    for piece in pieces:
        with quiet():  # the warnings were given while planning, and reports count diverged runs
            added = trace(job).run(piece, checkpoints)
        outcome = added if outcome is None else files.kind.merge([outcome, added])
        files.write_chunk(number, outcome)
    files.remove_temporary_files(number)
    return bool(pieces)
