"""The files of one job in a batch's directory: its chunks, their checkpoints and its probe."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from mcjax import engine
from mcjax._util.errors import warn
from mcjax.engine import DeepTail, Result
from mcjax.experiments._run._manifest import Depth, Manifest, ensembles_of
from mcjax.storage import netcdf
from mcjax.studies import Outcome, Summary

Chunk = Outcome | DeepTail

_Stored = TypeVar("_Stored", Result, Summary, DeepTail)


class JobFiles:
    """Finds and reads them. A file that is absent, damaged or not this job's reads as None.

    Attributes:
        keeps_summaries: Whether a chunk of plain runs is a `Summary`, and not a `Result`.
    """

    def __init__(self, folder: Path, manifest: Manifest, number: int) -> None:
        experiment = manifest.experiment
        self.cut = manifest.cuts[number]
        self.keeps_summaries = experiment.batch.summary
        self.probe_path = folder / "probes" / f"{number}.nc"
        self._chunk_folder = folder / "chunks" / str(number)
        self._seed = experiment.seed
        self._first_versions = manifest.versions

    def chunk_path(self, chunk: int) -> Path:
        return self._chunk_folder / f"{chunk}.nc"

    def checkpoint_path(self, chunk: int) -> Path:
        return self._chunk_folder / f"{chunk}.begun.nc"

    def stamped(self, result: Result) -> Result:
        """Mark a result as this job's. Under other libraries its own fingerprint is another."""
        return result.with_settings(batch=self.cut.fingerprint)

    def stamped_tail(self, tail: DeepTail) -> DeepTail:
        return dataclasses.replace(tail, settings=tail.settings | {"batch": self.cut.fingerprint})

    def read_probe(self) -> Result | None:
        return self._read(self.probe_path, engine.load_result)

    def read_chunk(self, chunk: int) -> Chunk | None:
        """A chunk's finished runs, in the form that the batch keeps."""
        if self.cut.depth is not None:
            return self.read_tail(chunk)
        return self.read_summary(chunk) if self.keeps_summaries else self.read_result(chunk)

    def read_result(self, chunk: int) -> Result | None:
        """All the runs of a chunk, at the horizon."""
        result = self._read(self.chunk_path(chunk), engine.load_result)
        if result is None:
            return None
        has_its_runs = result.runs == self.cut.chunks[chunk]
        return result if has_its_runs and result.horizon == self.cut.steps else None

    def read_summary(self, chunk: int) -> Summary | None:
        """The histograms of the first runs of a chunk, or of all."""
        summary = self._read(self.chunk_path(chunk), Summary.load)
        if summary is None:
            return None
        runs = self.cut.chunks[chunk]
        has_its_runs = summary.first == runs.start and summary.count <= len(runs)
        return summary if has_its_runs and summary.edges[-1] == self.cut.steps else None

    def read_tail(self, chunk: int) -> DeepTail | None:
        """All the ensembles of a chunk."""
        tail = self._read(self.chunk_path(chunk), engine.load_tail)
        if tail is None:
            return None
        has_its_ensembles = tail.ensembles == ensembles_of(self.cut.chunks[chunk])
        has_its_depth = Depth(after=tail.after, down_to=tail.down_to) == self.cut.depth
        is_whole = has_its_ensembles and tail.horizon == self.cut.steps
        return tail if is_whole and has_its_depth else None

    def read_checkpoint(self, chunk: int, runs: range) -> Result | None:
        """These runs of a chunk, if they were stopped on their way."""
        result = self._read(self.checkpoint_path(chunk), engine.load_result)
        if result is None or result.runs != runs or result.horizon >= self.cut.steps:
            return None
        return result

    def read_chunks(self) -> list[Chunk]:
        """The chunks that are stored, in the order of their runs."""
        outcomes = map(self.read_chunk, range(len(self.cut.chunks)))
        return [outcome for outcome in outcomes if outcome is not None]

    def read_chunks_and_checkpoints(self) -> Iterator[Chunk]:
        """All the runs that a resumed batch would build on, one file at a time."""
        for chunk in range(len(self.cut.chunks)):
            if (finished := self.read_chunk(chunk)) is not None:
                yield finished
            if (begun := self._read(self.checkpoint_path(chunk), engine.load_result)) is not None:
                yield begun

    def remove_temporary_files(self, chunk: int) -> None:
        """Remove a finished chunk's checkpoint, and the half-written files that a kill left."""
        half_written = self._chunk_folder.glob(f".{chunk}.*.partial")
        for path in (self.checkpoint_path(chunk), *half_written):
            path.unlink(missing_ok=True)

    def _read(self, path: Path, load: Callable[[Path], _Stored]) -> _Stored | None:
        if not path.exists():
            return None
        try:
            stored = load(path)
        except netcdf.DamagedError:
            warn(f"{path} is damaged and does not count; `mcjax run` does it again.")
            return None
        if not self._is_this_jobs(stored.settings):
            warn(f"{path} is another experiment's and does not count; `mcjax run` replaces it.")
            return None
        return stored

    def _is_this_jobs(self, settings: Mapping[str, object]) -> bool:
        if "batch" in settings:
            return settings["batch"] == self.cut.fingerprint
        if "identity" in settings:  # a result that no batch made
            return False
        # mcjax 0.1.0 left no stamp, and under other libraries its fingerprints differ.
        if settings.get("fingerprint") == self.cut.fingerprint:
            return True
        has_our_seed = settings.get("key") == [0, self._seed]
        return has_our_seed and settings.get("versions") != self._first_versions
