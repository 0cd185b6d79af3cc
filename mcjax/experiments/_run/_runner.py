"""Running an experiment file as a batch, or going on with it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import jax

from mcjax import backends
from mcjax._util import checks
from mcjax._util.errors import InputError, quiet, warn
from mcjax._util.jax_helpers import own_settings
from mcjax.experiments._run import _dry_run, _planning, _recognition
from mcjax.experiments._run._chunks import BatchJob, Chunk, StoredChunk, Tally, Trace, caching_trace
from mcjax.experiments._run._job_files import ChunkCheckpoints, JobFiles
from mcjax.experiments._run._manifest import Manifest
from mcjax.experiments._run._planning import Prepared
from mcjax.experiments._run._shipment import Shipment
from mcjax.experiments._run._store import Store
from mcjax.studies import computing_in

if TYPE_CHECKING:
    from distributed import Client

    from mcjax.experiments._run._cluster import Cluster


@own_settings()
def run(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    shard: tuple[int, int] = (0, 1),
    dry_run: bool = False,
    log: Callable[[str], None] | None = None,
    client: "Client | None" = None,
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
        client: A `distributed.Client` whose workers compute the chunks. They need no shared disk,
            but the same mcjax and JAX. Inside `jax.default_device("gpu")` they must have a GPU.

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
    with _submitting(client, log) as cluster:
        hardware = cluster.hardware() if cluster and stored is None else None
        prepared = _planning.prepare(path, stored, hardware)
        for note in prepared.inputs.notes:
            log(note)

        with computing_in(prepared.manifest.precision), prepared.inputs.importing():
            trace = caching_trace()
            if dry_run:
                return _estimate(prepared, store, stored, trace)
            manifest = stored or store.begin(prepared.manifest, prepared.inputs.used)
            chunks = _open(prepared, store, manifest, trace, is_local=cluster is None)
            mine = chunks[index::shards]
            tally = Tally(len(mine), log)
            if cluster is None:
                _finish(mine, store, trace, tally)
            else:
                cluster.finish(mine, Shipment.of(prepared, store), store, tally)
    return {"chunks": len(chunks), "shard": len(mine), "computed": tally.computed}


@contextmanager
def _submitting(client: "Client | None", log: Callable[[str], None]) -> Iterator["Cluster | None"]:
    """Gives the client's cluster, if there is one. This process then leaves accelerators to it."""
    if client is None:
        yield None
        return
    from mcjax.experiments._run._cluster import Cluster  # Dask is an extra

    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    cluster = Cluster(client, getattr(chosen, "platform", chosen), log)
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        device = None
    with jax.default_device(device):
        yield cluster


def _discard(line: str) -> None:
    """The log of a caller who gave none."""


def _estimate(
    prepared: Prepared, store: Store, stored: Manifest | None, trace: Trace
) -> dict[str, Any]:
    """The costs of the batch, after the checks that a real run would make."""
    jobs = _jobs(prepared, store, stored or prepared.manifest)
    for job in jobs if stored is not None else ():
        _recognition.check_job(trace(job), job.files, store.folder)
    with quiet():
        return _dry_run.of_batch([_dry_run.of_job(trace(job), job.files.entry) for job in jobs])


def _open(
    prepared: Prepared, store: Store, manifest: Manifest, trace: Trace, *, is_local: bool
) -> list[Chunk]:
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
                    piece_runs = job.files.entry.piece_runs if is_local else None
                    job.files.write_probe(_recognition.probe(trace(job), piece_runs))
    numbered = [(job, number) for job in jobs for number in range(len(job.files.entry.chunks))]
    numbered.sort(key=lambda pair: pair[1])
    return [Chunk(job, number, place) for place, (job, number) in enumerate(numbered)]


def _jobs(prepared: Prepared, store: Store, manifest: Manifest) -> list[BatchJob]:
    """Today's jobs, divided as they were when the batch began."""
    _recognition.check_experiment(prepared.manifest, manifest, store.folder)
    has_no_kernel = not backends.on_cpu() and not backends.on_cuda()
    if has_no_kernel and manifest.experiment.batch.backend == "fused":
        warn('batch.backend is "fused", so the steps run on the CPU and not on the accelerator.')
    return [
        BatchJob(job, planned, JobFiles(store.folder, manifest, number), prepared.experiment)
        for number, (job, planned) in enumerate(zip(prepared.jobs, prepared.manifest.jobs))
    ]


def _finish(chunks: Sequence[Chunk], store: Store, trace: Trace, tally: Tally) -> None:
    """See to it that these chunks are stored, by computing in this process what is missing."""
    for wait in (False, True):  # the second pass waits for chunks that another command held
        left = []
        for chunk in chunks:
            with store.lock_chunk(chunk.place, wait=wait) as is_mine:
                if is_mine:
                    tally.add(was_computed=_complete(chunk, trace))
                else:
                    left.append(chunk)
        chunks = left


def _complete(chunk: Chunk, trace: Trace) -> bool:
    """Compute and store what is missing of a chunk, piece by piece. False if nothing was."""
    job, number, _ = chunk
    checkpoints = ChunkCheckpoints(job.files, number, job.experiment.batch.checkpoint_seconds)
    stored = StoredChunk(job.files, number)
    needs_work = not stored.is_complete
    while not stored.is_complete:
        stored.add_piece(trace(job), checkpoints)
    job.files.remove_temporary_files(number)
    return needs_work
