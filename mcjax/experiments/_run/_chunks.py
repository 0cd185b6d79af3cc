"""Computing a chunk into its files, as the command and a cluster's workers both do."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcjax import backends
from mcjax._util.errors import InputError, quiet
from mcjax.experiments._run import _planning
from mcjax.experiments._run._job_files import ChunkCheckpoints, JobFiles
from mcjax.experiments._run._manifest import JobEntry
from mcjax.experiments._spec._schema import Experiment
from mcjax.studies import AbstractJob, TracedJob

_KEPT_TRACES = 16  # jobs take turns, and a deep tail's trace holds its pilot


@dataclass(frozen=True, eq=False)
class BatchJob:
    """A job of today's plan, with the files that its batch has of it.

    Attributes:
        planned: The entry that it would get if the batch began now, in this process.
        progress: Whether its runs show a progress bar, as in `simulate`.
    """

    job: AbstractJob
    planned: JobEntry
    files: JobFiles
    experiment: Experiment
    progress: bool | None = None

    def trace(self) -> TracedJob[Any]:
        """On an accelerator `auto` chooses anew, as the batch may have begun on a CPU."""
        entry = self.files.entry if backends.on_cpu() else self.planned
        traced = _planning.trace(self.job, self.experiment, entry.backend, self.progress)
        if traced.fingerprint != self.planned.fingerprint:
            raise InputError(
                "The numbers that the experiment uses changed while it ran. What is stored "
                "is from before; restore them and run it again."
            )
        return traced


Trace = Callable[[BatchJob], TracedJob[Any]]


def caching_trace() -> Trace:
    """`BatchJob.trace`, with the latest traces kept."""
    return functools.lru_cache(_KEPT_TRACES)(BatchJob.trace)


class Chunk(NamedTuple):
    """Some consecutive runs of a job, which are stored as one file.

    Attributes:
        number: Its place among its job's chunks.
        place: Its place among all the batch's, in the order in which they are computed.
    """

    job: BatchJob
    number: int
    place: int


class StoredChunk:
    """What a chunk's file holds so far. It grows piece by piece."""

    def __init__(self, files: JobFiles, number: int) -> None:
        self._files = files
        self._number = number
        self._outcome = files.read_chunk(number)

    @property
    def is_complete(self) -> bool:
        return not self._missing_runs()

    def add_piece(self, traced: TracedJob[Any], checkpoints: ChunkCheckpoints) -> None:
        """Compute the first piece that is missing, and store the chunk with it."""
        piece = self._missing_runs()[: self._files.entry.piece_runs]
        with quiet():  # the warnings were given while planning, and reports count diverged runs
            added = traced.run(piece, checkpoints)
        self._outcome = added if self._outcome is None else traced.merge([self._outcome, added])
        self._files.write_chunk(self._number, self._outcome)

    def _missing_runs(self) -> range:
        runs = self._files.entry.chunk(self._number)
        if self._outcome is None:
            return runs
        return runs[len(self._files.kind.extent_of(self._outcome).runs) :]


class Tally:
    """Counts the chunks that are stored, and logs each that needed work."""

    def __init__(self, total: int, log: Callable[[str], None]) -> None:
        self.total = total
        self.stored = 0
        self.computed = 0
        self._log = log

    def add(self, *, was_computed: bool) -> None:
        self.stored += 1
        if was_computed:
            self.computed += 1
            self._log(f"Stored chunk {self.stored} of {self.total}.")
