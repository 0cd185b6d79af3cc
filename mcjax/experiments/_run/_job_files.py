"""The files of one job in a batch's directory: its chunks, their checkpoints and its probe."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mcjax._util.errors import warn
from mcjax.engine import Result
from mcjax.experiments._run._manifest import Manifest
from mcjax.storage import atomic, migrations, netcdf
from mcjax.studies import KINDS, PlainRuns, TracedJob


class ChunkFiles(NamedTuple):
    """The bytes of a chunk's files as they travel to a worker and back; None for an absent one."""

    outcome: bytes | None
    checkpoint: bytes | None


class JobFiles:
    """Reads and writes them. A file that is absent, damaged or not this job's reads as None."""

    def __init__(self, folder: Path, manifest: Manifest, number: int) -> None:
        self.number = number
        self.entry = manifest.jobs[number]
        self.kind = KINDS[self.entry.kind]
        self._probe_path = folder / "probes" / f"{number}.nc"
        self._chunk_folder = folder / "chunks" / str(number)
        self._seed = manifest.experiment.seed
        self._first_versions = manifest.versions

    def read_chunk(self, chunk: int) -> Any:
        """The outcome of a chunk's runs, or of its first pieces."""
        outcome = self._read(self._chunk_path(chunk), self.kind.load)
        if outcome is None:
            return None
        runs, *rest = self.kind.extent_of(outcome)
        is_its_start = runs == self.entry.chunk(chunk)[: len(runs)]
        return outcome if is_its_start and rest == [*self.entry.extent[1:]] else None

    def write_chunk(self, chunk: int, outcome: Any) -> None:
        self._write(self._chunk_path(chunk), self.kind, outcome)

    def read_chunks(self) -> list[Any]:
        """The chunks that are stored, in the order of their runs."""
        outcomes = map(self.read_chunk, range(len(self.entry.chunks)))
        return [outcome for outcome in outcomes if outcome is not None]

    def read_checkpoint(self, chunk: int) -> Any:
        return self._read(self._checkpoint_path(chunk), self.kind.load_checkpoint)

    def write_checkpoint(self, chunk: int, checkpoint: Any) -> None:
        kind = PlainRuns if isinstance(checkpoint, Result) else self.kind
        self._write(self._checkpoint_path(chunk), kind, checkpoint)

    def read_all(self) -> Iterator[Any]:
        """All that a resumed batch would build on, one file at a time.

        A checkpoint that is no `Result` counts only for a job of its very fingerprint.
        """
        for chunk in range(len(self.entry.chunks)):
            if (outcome := self.read_chunk(chunk)) is not None:
                yield outcome
            if isinstance(checkpoint := self.read_checkpoint(chunk), Result):
                yield checkpoint

    def read_probe(self) -> Result | None:
        return self._read(self._probe_path, PlainRuns.load)

    def write_probe(self, result: Result) -> None:
        self._write(self._probe_path, PlainRuns, result)

    def remove_temporary_files(self, chunk: int) -> None:
        """Remove a finished chunk's checkpoint, and the half-written files that a kill left."""
        half_written = self._chunk_folder.glob(f".{chunk}.*.partial")
        for path in (self._checkpoint_path(chunk), *half_written):
            path.unlink(missing_ok=True)

    def read_files(self, chunk: int) -> ChunkFiles:
        """A chunk's files, unchecked. Whoever reads them as outcomes finds any damage."""
        contents = (path.read_bytes() if path.exists() else None for path in self._paths(chunk))
        return ChunkFiles(*contents)

    def write_files(self, chunk: int, files: ChunkFiles) -> None:
        for path, content in zip(self._paths(chunk), files):
            if content is not None:
                atomic.write(path, content)

    def remove_files(self, chunk: int) -> None:
        for path in self._paths(chunk):
            path.unlink(missing_ok=True)

    def _paths(self, chunk: int) -> tuple[Path, Path]:
        return self._chunk_path(chunk), self._checkpoint_path(chunk)

    def _chunk_path(self, chunk: int) -> Path:
        return self._chunk_folder / f"{chunk}.nc"

    def _checkpoint_path(self, chunk: int) -> Path:
        return self._chunk_folder / f"{chunk}.begun.nc"

    def _write(self, path: Path, kind: type[TracedJob[Any]], outcome: Any) -> None:
        """Stamp it as this job's, since under other libraries its own fingerprint is another."""
        kind.with_settings(outcome, batch=self.entry.fingerprint).save(path)

    def _read(self, path: Path, load: Callable[[Path], Any]) -> Any:
        if not path.exists():
            return None
        try:
            outcome = load(path)
        except netcdf.DamagedError:
            warn(f"{path} is damaged and does not count; `mcjax run` does it again.")
            return None
        own = self.entry.fingerprint
        if migrations.batch_of(outcome.settings, own, self._seed, self._first_versions) != own:
            warn(f"{path} is another experiment's and does not count; `mcjax run` replaces it.")
            return None
        return outcome


@dataclass
class ChunkCheckpoints:
    """The checkpoint of one chunk, as a job's `Checkpoints`."""

    files: JobFiles
    chunk: int
    seconds: float

    def read(self, runs: range) -> Any:
        files = self.files
        checkpoint = files.read_checkpoint(self.chunk)
        if checkpoint is None or not files.kind.can_resume(checkpoint, runs, files.entry.steps):
            return None
        return checkpoint

    def write(self, checkpoint: Any) -> None:
        self.files.write_checkpoint(self.chunk, checkpoint)
