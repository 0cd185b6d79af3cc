"""A batch's directory: its manifest, the copies of its inputs, and its locks.

    manifest.json              the format version, the experiment and how its jobs are divided
    inputs/                    copies of the files that the experiment names
    probes/JOB.nc              a few runs for a few steps, by which the job is recognised
    chunks/JOB/CHUNK.nc        a result, a summary of the chunk's runs so far, or a deep tail
    chunks/JOB/CHUNK.begun.nc  a checkpoint: the runs in hand, up to the end of their last segment
    locks/                     an empty file for each chunk, locked while it is computed

Every file appears atomically, and its content follows from the manifest, so writers cannot clash.
`JobFiles` reads and writes the probes and the chunks.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import filelock

from mcjax._util.errors import InputError
from mcjax.experiments._run._manifest import Manifest
from mcjax.storage import atomic, checksums, migrations

# Our own files, a scheduler's logs, and what file managers and file systems leave.
_HARMLESS = re.compile(
    r"inputs|locks?|manifest\.json|.*\.(out|err|log)|\..*|Thumbs\.db|desktop\.ini|lost\+found"
)


class Store:
    """The directory of one batch, which need not exist yet."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._manifest_path = self.folder / "manifest.json"

    def manifest(self) -> Manifest | None:
        """The stored manifest, or None if a batch may be begun here."""
        # Listing comes first: another command writes its manifest before any chunk.
        names = sorted(path.name for path in self.folder.glob("*"))
        if self._manifest_path.exists():
            return self._read_manifest()
        if foreign := [name for name in names if not _HARMLESS.fullmatch(name)]:
            raise InputError(
                f"{self.folder} holds {foreign[:3]} but no batch. Choose an empty directory."
            )
        return None

    def existing_manifest(self) -> Manifest:
        """The manifest of a directory that must hold a batch."""
        if not self._manifest_path.is_file():
            raise InputError(
                f"{self.folder} holds no batch. Make one with `mcjax run FILE --out DIR`."
            )
        return self._read_manifest()

    def begin(self, manifest: Manifest, inputs: Mapping[str, Path]) -> Manifest:
        """Store the manifest unless another command was first, and return the one that counts."""
        with self.lock_manifest():
            if (stored := self.manifest()) is not None:
                return stored
            for name, path in inputs.items():
                atomic.write(self._copy_path(manifest.inputs[name]), path.read_bytes())
            self.write_manifest(manifest)
            return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        """Store the manifest in the present format version, unless the file has it already."""
        content = manifest.model_dump()
        text = json.dumps(content | {"checksum": checksums.of_document(content)}, indent=1).encode()
        if not self._manifest_path.exists() or self._manifest_path.read_bytes() != text:
            atomic.write(self._manifest_path, text)

    def copies(self, manifest: Manifest) -> dict[str, Path]:
        """The stored copy of each input, by the name that the experiment gives it."""
        paths = {name: self._copy_path(digest) for name, digest in manifest.inputs.items()}
        for name, path in paths.items():
            if not path.is_file() or checksums.of_file(path) != manifest.inputs[name]:
                raise InputError(
                    f"The stored copy of {name} is damaged. Copy the original to {path}."
                )
        return paths

    def defining_files(self) -> Iterator[Path]:
        """The files from which another process can build the batch's jobs and recognise them."""
        yield self._manifest_path
        yield from self.copies(self.existing_manifest()).values()
        yield from self.folder.glob("probes/*.nc")

    def lock_manifest(self) -> AbstractContextManager[bool]:
        """Keep other commands from the manifest and the probes inside this block."""
        return self._lock("manifest", wait=True)

    def lock_chunk(self, place: int, *, wait: bool) -> AbstractContextManager[bool]:
        """Claim a chunk by its place among all the batch's. Yields False if it is another's."""
        return self._lock(str(place), wait=wait)

    @contextmanager
    def _lock(self, name: str, *, wait: bool) -> Iterator[bool]:
        """The system releases the lock if the process dies; a lock by a mere file would stay."""
        path = self.folder / "locks" / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write into {self.folder}: {error.strerror}.") from error
        with ExitStack() as held:
            try:
                held.enter_context(filelock.FileLock(path, blocking=wait, fallback_to_soft=False))
                is_mine = True
            except filelock.Timeout:
                is_mine = False
            except OSError:  # the file system has no locks, so work may be done twice, to no harm
                is_mine = True
            yield is_mine

    def _copy_path(self, digest: str) -> Path:
        return self.folder / "inputs" / Path(digest).name

    def _read_manifest(self) -> Manifest:
        try:
            content = json.loads(self._manifest_path.read_bytes())
            migrations.upgrade_manifest(content, self.folder)
            return Manifest.model_validate(content)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self._manifest_path} is damaged or is not mcjax's. "
                "Restore it, or use a new directory."
            ) from None
