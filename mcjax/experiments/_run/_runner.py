"""Running an experiment file as a batch, or going on with it."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from mcjax import backends
from mcjax._util import checks
from mcjax._util.errors import InputError, warn
from mcjax._util.jax_helpers import own_settings
from mcjax.experiments._run import _dry_run, _planning, _sameness
from mcjax.experiments._run._job_files import JobFiles
from mcjax.experiments._run._manifest import Cut, Manifest
from mcjax.experiments._run._planning import Checked, Prepared
from mcjax.experiments._run._probe import Probe
from mcjax.experiments._run._store import Store
from mcjax.experiments._run._worker import Worker


class _Chunk(NamedTuple):
    worker: Worker
    number: int  # within its job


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

    with jax.enable_x64(prepared.manifest.precision == "float64"), prepared.inputs.importing():
        if dry_run:
            return _estimate(prepared, store, stored)
        manifest = stored or store.begin(prepared.manifest, prepared.inputs.used)
        chunks = _open(prepared, store, manifest)
        mine = {place: chunks[place] for place in range(index, len(chunks), shards)}
        computed = _finish(mine, store, log)
    return {"chunks": len(chunks), "shard": len(mine), "computed": computed}


def _discard(line: str) -> None:
    """The log of a caller who gave none."""


def _estimate(prepared: Prepared, store: Store, stored: Manifest | None) -> dict[str, Any]:
    """The costs of the batch, after the checks that a real run would make."""
    jobs = _jobs(prepared, store, stored or prepared.manifest)
    if stored is not None:
        _checked_probes(jobs, store, stored)
    costs = [kind.costs(task, prepared.experiment.batch) for kind, task in jobs]
    return _dry_run.estimate([job.task.cut for job in jobs], costs)


def _open(prepared: Prepared, store: Store, manifest: Manifest) -> list[_Chunk]:
    """All the chunks of a directory, once it is known to hold this very experiment.

    Every job's first chunk comes first, so that an unfinished batch shows all its points.
    """
    jobs = _jobs(prepared, store, manifest)
    with store.lock_manifest():
        probes = _checked_probes(jobs, store, manifest)
        _update_manifest(prepared, store, manifest)
        for probe in probes:
            probe.save_if_missing()

    chunks = []
    for number, (kind, task) in enumerate(jobs):
        files = JobFiles(store.folder, manifest, number)
        worker = kind.worker(task, files, prepared.experiment.batch)
        chunks += [_Chunk(worker, chunk) for chunk in range(len(task.cut.chunks))]
    return sorted(chunks, key=lambda chunk: chunk.number)


def _jobs(prepared: Prepared, store: Store, manifest: Manifest) -> list[Checked]:
    """Today's jobs, cut as they were when the batch began."""
    _sameness.check_experiment(prepared.manifest, manifest, store.folder)
    asked_backend = manifest.experiment.batch.backend
    jobs = []
    for (kind, task), stored in zip(prepared.jobs, manifest.cuts, strict=True):
        cut = _for_this_device(stored, task.cut, asked_backend)
        jobs.append(Checked(kind, dataclasses.replace(task, cut=cut)))
    return jobs


def _for_this_device(stored: Cut, own: Cut, asked_backend: backends.BackendName) -> Cut:
    """On an accelerator `auto` chooses anew, since the batch may have begun on a CPU."""
    if backends.on_cpu():
        return stored
    if asked_backend == "fused" and not backends.on_cuda():
        warn('batch.backend is "fused", so the steps run on the CPU and not on the accelerator.')
    return stored.model_copy(update={"backend": own.backend})


def _checked_probes(jobs: Sequence[Checked], store: Store, manifest: Manifest) -> list[Probe]:
    """Each job's probe, if all of them recognise their jobs."""
    probes = [
        kind.probe(task, JobFiles(store.folder, manifest, number), math.inf)
        for number, (kind, task) in enumerate(jobs)
    ]
    if not all(probe.allows_resuming() for probe in probes):
        raise _sameness.refusal(store.folder, _sameness.CODE_OR_NUMBERS)
    return probes


def _update_manifest(prepared: Prepared, store: Store, manifest: Manifest) -> None:
    """Store a corrected title or caption, and bring the format up to date."""
    old = manifest.experiment
    new = prepared.experiment
    is_reworded = old.title != new.title or old.caption != new.caption
    if is_reworded or manifest.format_version == 1:
        store.write_manifest(manifest.model_copy(update={"text": prepared.manifest.text}))


def _finish(chunks: Mapping[int, _Chunk], store: Store, log: Callable[[str], None]) -> int:
    """See to it that these chunks, by their places, are stored. Returns how many needed work."""
    computed = 0
    remaining = dict(chunks)
    for wait in (False, True):  # the second pass waits for chunks that another command held
        for place, chunk in list(remaining.items()):
            with store.lock_chunk(place, wait=wait) as is_mine:
                if not is_mine:
                    continue
                del remaining[place]
                if chunk.worker.finish(chunk.number):
                    computed += 1
                    log(f"Stored chunk {len(chunks) - len(remaining)} of {len(chunks)}.")
    return computed
