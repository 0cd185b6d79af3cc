"""Handing a batch's chunks to a Dask cluster, and storing what its workers hand back.

A task takes a chunk's files to their next state: a checkpoint, or one more piece. Unless the chunk
is then complete, they are stored and submitted again. So a killed worker or submitter costs what a
killed command does. Where a task runs, and running it again, are left to Dask.
"""

import functools
import importlib
import operator
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import distributed
import jax
import jaxlib

from mcjax import engine
from mcjax._util.errors import InputError, quiet
from mcjax._util.progress import is_watched, progress_bar
from mcjax._version import __version__
from mcjax.experiments._run import _worker
from mcjax.experiments._run._chunks import Chunk, StoredChunk, Tally
from mcjax.experiments._run._job_files import ChunkFiles
from mcjax.experiments._run._planning import Hardware
from mcjax.experiments._run._shipment import Shipment
from mcjax.experiments._run._store import Store

_LEAST_WORKER_BYTES = 2e9  # for JAX, the compiler and the copies of a piece
_GOES_ON = "What was stored is intact, and the same command goes on from there."


class Cluster:
    """The workers behind a client.

    Args:
        platform: The kind of device on which they must compute; by default, their JAX's choice.
    """

    def __init__(
        self, client: distributed.Client, platform: str | None, log: Callable[[str], None]
    ) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise InputError(
                "client must be a synchronous distributed.Client, as from "
                f'Client("tcp://HOST:PORT"); got {client!r}.'
            )
        self._client = client
        self._platform = platform
        self._run_checked = _checking_versions()
        with self._explaining_failures():
            self._workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
        for note in _notes_on(self._workers):
            log(note)

    def hardware(self) -> Hardware:
        """That of a worker. Of several kinds it takes the smallest, whose chunks fit them all."""
        task = functools.partial(_worker.hardware, self._platform)
        with self._explaining_failures():
            futures = [self._submit("hardware", task) for _ in range(max(len(self._workers), 1))]
            found = [pickle.loads(future.result()) for future in futures]
        return min(found, key=operator.attrgetter("piece_bytes"))

    def finish(
        self, chunks: Sequence[Chunk], shipment: Shipment, store: Store, tally: Tally
    ) -> None:
        """See to it that these chunks are stored."""
        with self._explaining_failures(), _large_tasks(), _progress_bar(tally) as show_progress:
            # Dask can repeat a task, whereas scattered data would be lost with their worker.
            key = f"mcjax-shipment-{shipment.token}"
            shipped = self._client.submit(bytes, pickle.dumps(shipment), key=key)

            def submit(chunk: Chunk, files: ChunkFiles) -> distributed.Future:
                task = functools.partial(
                    _worker.advance,
                    platform=self._platform,
                    token=shipment.token,
                    job=chunk.job.files.number,
                    chunk=chunk.number,
                    files=files,
                )
                return self._submit("chunk", task, shipped, priority=-chunk.place)

            try:
                for wait in (False, True):  # the second pass waits for another command's chunks
                    one_pass = _Pass(self._client, submit, store, tally, wait=wait)
                    chunks = one_pass.run(chunks, show_progress)
            finally:
                shipped.release()

    def _submit(
        self, name: str, task: Callable[..., Any], *inputs: distributed.Future, priority: int = 0
    ) -> distributed.Future:
        key = f"mcjax-{name}-{uuid.uuid4().hex}"
        pickled = pickle.dumps(task)
        return self._client.submit(self._run_checked, pickled, *inputs, key=key, priority=priority)

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise InputError(str(error)) from None
        except distributed.KilledWorker as error:
            raise InputError(
                f"{error.allowed_failures + 1} workers died on one chunk, the last being "
                f"{error.last_worker.address}. See their logs. If they ran out of memory, give "
                f"them more; if out of time, lower batch.checkpoint_seconds. {_GOES_ON}"
            ) from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise InputError(
                f"The connection to the scheduler has ended, or it cancelled the work. {_GOES_ON}"
            ) from error


class _Pass:
    """Takes chunks to their end, but for those that another command turns out to hold.

    A chunk is locked only while its files are read or written, since thousands may be under way.
    """

    def __init__(
        self,
        client: distributed.Client,
        submit: Callable[[Chunk, ChunkFiles], distributed.Future],
        store: Store,
        tally: Tally,
        *,
        wait: bool,
    ) -> None:
        self._submit = submit
        self._lock = functools.partial(store.lock_chunk, wait=wait)
        self._tally = tally
        self._chunks: dict[distributed.Future, Chunk] = {}
        self._completed = distributed.as_completed(loop=client.loop)

    def run(self, chunks: Sequence[Chunk], show_progress: Callable[[], None]) -> list[Chunk]:
        """Returns the chunks that are left."""
        left = []
        try:
            for chunk, visit in self._visits(chunks):
                with self._lock(chunk.place) as is_mine:
                    if is_mine:
                        visit(chunk)
                    else:
                        left.append(chunk)
                show_progress()
        finally:
            for future in self._chunks:
                future.release()
        return left

    def _visits(self, chunks: Sequence[Chunk]) -> Iterator[tuple[Chunk, Callable[[Chunk], None]]]:
        """What to do with a chunk's files: once at its start, and then after each of its tasks."""
        for chunk in chunks:
            yield chunk, self._begin
        for future in self._completed:
            assert isinstance(future, distributed.Future)
            files, is_complete = pickle.loads(future.result())
            future.release()
            yield self._chunks.pop(future), functools.partial(self._store, files, is_complete)

    def _begin(self, chunk: Chunk) -> None:
        if StoredChunk(chunk.job.files, chunk.number).is_complete:
            self._end(chunk, was_computed=False)
        else:
            self._go_on(chunk, chunk.job.files.read_files(chunk.number))

    def _store(self, files: ChunkFiles, is_complete: bool, chunk: Chunk) -> None:
        with quiet():  # a damaged file was warned of at the start
            is_done_already = StoredChunk(chunk.job.files, chunk.number).is_complete
        if is_done_already:
            self._end(chunk, was_computed=False)
            return
        chunk.job.files.write_files(chunk.number, files)
        if is_complete:
            self._end(chunk, was_computed=True)
        else:
            self._go_on(chunk, files)

    def _go_on(self, chunk: Chunk, files: ChunkFiles) -> None:
        future = self._submit(chunk, files)
        self._chunks[future] = chunk
        self._completed.add(future)

    def _end(self, chunk: Chunk, *, was_computed: bool) -> None:
        chunk.job.files.remove_temporary_files(chunk.number)
        self._tally.add(was_computed=was_computed)


def _notes_on(workers: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Why the batch may be slow, or seem to hang."""
    if not workers:
        yield "The cluster has no worker yet. The batch waits for the first."
    if any(worker["nthreads"] > 1 for worker in workers):
        yield (
            "A worker takes one chunk at a time, with all its cores. Start workers with "
            "--nthreads 1, or they hold back chunks that others could take."
        )
    if any(0 < (worker["memory_limit"] or 0) < _LEAST_WORKER_BYTES for worker in workers):
        yield (
            f"Dask limits a worker to under {_LEAST_WORKER_BYTES / 1e9:g} GB, and may pause it for "
            "good. Start workers with a higher --memory-limit, or with 0 for none."
        )


def _checking_versions() -> Callable[..., bytes]:
    """A function that runs a pickled task on a worker which has this process's mcjax and JAX.

    Dask sends a nested function whole, and this one names nothing of mcjax until it has checked.
    So it can explain itself on a worker with any mcjax or none, and the scheduler needs none.
    """
    releases = {"mcjax": __version__, "jax": jax.__version__, "jaxlib": jaxlib.__version__}
    source = engine.versions()["mcjax"]  # with a digest, which tells two checkouts apart

    def run_checked(task: bytes, *inputs: bytes) -> bytes:
        worker = f"The worker {distributed.get_worker().address}"
        remedy = "Install the same mcjax and JAX on every worker, and start it again."

        def check(name: str, found: str, wanted: str) -> None:
            if found != wanted:
                raise ImportError(
                    f"{worker} has {name} {found}, and the submitting process {wanted}. {remedy}"
                )

        for name, release in releases.items():
            try:
                module = importlib.import_module(name)
            except ImportError as error:
                raise ImportError(f"{worker} cannot import {name}: {error}. {remedy}") from None
            check(name, module.__version__, release)
        versions = getattr(importlib.import_module("mcjax.engine"), "versions", dict)()
        check("mcjax", versions.get("mcjax", "of another source"), source)
        return pickle.dumps(pickle.loads(task)(*inputs))

    return run_checked


@contextmanager
def _large_tasks() -> Iterator[None]:
    """Dask would advise the user to let the workers read the data, which they cannot."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@contextmanager
def _progress_bar(tally: Tally) -> Iterator[Callable[[], None]]:
    """Gives a function that updates it. It shows in a terminal or a notebook, as `simulate`'s."""
    if not is_watched():
        yield lambda: None
        return
    with progress_bar("Simulating", tally.total) as show:
        yield lambda: show(tally.stored)
