"""A Dask worker's tasks. It computes in a scratch copy of the store, and hands back the files."""

import math
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import distributed
import jax

from mcjax import backends
from mcjax._util.errors import InputError, quiet
from mcjax._util.jax_helpers import own_settings
from mcjax.experiments._run import _planning, _recognition
from mcjax.experiments._run._chunks import BatchJob, StoredChunk, caching_trace
from mcjax.experiments._run._job_files import ChunkCheckpoints, ChunkFiles, JobFiles
from mcjax.experiments._run._planning import COPIES_OF_A_PIECE, Hardware
from mcjax.experiments._run._shipment import Shipment
from mcjax.experiments._run._store import Store
from mcjax.experiments._spec._build import Builder
from mcjax.experiments._spec._inputs import Inputs
from mcjax.studies import computing_in

_KEPT_WORKSPACES = 4  # several batches may share a cluster
_WHAT_IS_SENT = (
    "A worker is sent the experiment, the files that it names, and the modules that it imports "
    "from its own folder. Put any other file or package on every worker, as it is on this machine."
)

# A task uses the whole device, and changes Python's imports for the whole process.
_ONE_TASK_AT_A_TIME = threading.Lock()
_workspaces: dict[str, "_Workspace"] = {}  # by their shipments' tokens; the last used comes last


def hardware(platform: str | None) -> Hardware:
    """That of this worker, within the memory that Dask allows it."""
    with _task(platform):
        found = Hardware.here()
    limit = distributed.get_worker().memory_manager.memory_limit or math.inf
    piece_bytes = min(found.piece_bytes, limit / COPIES_OF_A_PIECE)
    return found._replace(piece_bytes=piece_bytes, is_worker=True)


def advance(
    shipment: bytes, platform: str | None, token: str, job: int, chunk: int, files: ChunkFiles
) -> tuple[ChunkFiles, bool]:
    """Compute a chunk from its files up to its next checkpoint, or to the end of its next piece.

    Returns:
        Its files after that, and whether it is complete.
    """
    with _task(platform):
        workspace = _workspaces.pop(token, None) or _Workspace(pickle.loads(shipment))
        _workspaces[token] = workspace
        if len(_workspaces) > _KEPT_WORKSPACES:
            del _workspaces[next(iter(_workspaces))]
        return workspace.advance(job, chunk, files)


@contextmanager
def _task(platform: str | None) -> Iterator[None]:
    """Take the device of this platform, or JAX's choice, and name the worker in any refusal."""
    with _ONE_TASK_AT_A_TIME, jax.default_device(platform), own_settings(), quiet():
        try:
            _check_device(platform)
            yield
        except InputError as error:
            raise InputError(f"On the worker {distributed.get_worker().address}: {error}") from None


def _check_device(platform: str | None) -> None:
    try:
        backends.devices()
    except (RuntimeError, AssertionError) as error:  # JAX asserts when "cuda" finds no GPU
        raise InputError(
            f"JAX finds no {platform or 'usable'} device. Install JAX for its accelerator (see "
            f"docs/gpu.md), and check its JAX_PLATFORMS. {error}".rstrip()
        ) from None


class _Paused(Exception):
    """A checkpoint has been written, and the submitting process should have it."""


class _PausingCheckpoints(ChunkCheckpoints):
    def write(self, checkpoint: Any) -> None:
        super().write(checkpoint)
        raise _Paused


class _Workspace:
    """A shipment, unpacked into a scratch folder. Each job is built when it is first needed."""

    def __init__(self, shipment: Shipment) -> None:
        # Dask removes its folder even after a kill, when the next worker starts.
        self._scratch = tempfile.TemporaryDirectory(dir=distributed.get_worker().local_directory)
        self._store = Store(Path(self._scratch.name, "store"))
        _unpack(shipment.store_files, self._store.folder)
        self._packages = _Packages(shipment.package_files, Path(self._scratch.name, "packages"))

        self._experiment = shipment.experiment
        self._manifest = self._store.existing_manifest()
        self._inputs = Inputs(Path(shipment.folder), self._store.copies(self._manifest))
        self._builder = Builder(self._inputs)
        self._studies = {point.label: point.study for point in self._experiment.points()}
        self._trace = caching_trace()
        self._jobs: dict[int, BatchJob] = {}

    def advance(self, job_number: int, number: int, files: ChunkFiles) -> tuple[ChunkFiles, bool]:
        precision = self._manifest.precision
        with computing_in(precision), self._inputs.importing(), self._packages.importing():
            if job_number not in self._jobs:
                self._jobs[job_number] = self._recognised_job(job_number)
            job = self._jobs[job_number]
            seconds = self._experiment.batch.checkpoint_seconds
            checkpoints = _PausingCheckpoints(job.files, number, seconds)
            try:
                job.files.write_files(number, files)
                stored = StoredChunk(job.files, number)
                with suppress(_Paused):
                    stored.add_piece(self._trace(job), checkpoints)
                    job.files.remove_temporary_files(number)
                return job.files.read_files(number), stored.is_complete
            finally:
                job.files.remove_files(number)

    def _recognised_job(self, number: int) -> BatchJob:
        """The job, once it is known to be the very one that the submitting process has built."""
        files = JobFiles(self._store.folder, self._manifest, number)
        try:
            job = self._built_job(files)
        except (InputError, OSError, ImportError) as error:
            raise InputError(f"{str(error).rstrip('.')}. {_WHAT_IS_SENT}") from error
        if job is None or not _recognition.is_same_job(self._trace(job), files):
            raise InputError(
                "The experiment comes out as another problem than on the machine that submitted "
                f"it, so no runs were made. {_WHAT_IS_SENT}"
            )
        return job

    def _built_job(self, files: JobFiles) -> BatchJob | None:
        entry = files.entry
        plan = self._builder.plan(self._studies[entry.point], self._manifest.study_defaults)
        if entry.job not in plan.jobs:
            return None
        job = plan.jobs[entry.job]
        traced = _planning.trace(job, self._experiment, self._manifest.experiment.batch.backend)
        batch = self._experiment.batch
        planned = _planning.entry_of(entry.point, entry.job, traced, batch, Hardware.here())
        return BatchJob(job, planned, files, self._experiment, progress=False)


class _Packages:
    """An experiment's packages, which are kept apart from any namesakes of another batch."""

    def __init__(self, files: Mapping[str, bytes], folder: Path) -> None:
        _unpack(files, folder)
        self._folder = os.fspath(folder)
        self._names = {path.partition("/")[0] for path in files}
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def importing(self) -> Iterator[None]:
        """The copies come last, since on a shared disk the originals have their data at hand."""
        hidden = self._take_imported()
        sys.modules |= self._modules
        sys.path.append(self._folder)
        try:
            yield
        finally:
            sys.path.remove(self._folder)
            self._modules = self._take_imported()
            sys.modules |= hidden

    def _take_imported(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in names}


def _unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
