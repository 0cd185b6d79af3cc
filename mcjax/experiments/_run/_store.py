"""A batch's directory: its manifest, the copies of its inputs, and its locks.

    manifest.json              the format version, the experiment and how its jobs are cut
    inputs/                    copies of the files that the experiment names
    probes/JOB.nc              a few runs for a few steps, by which the job is recognised
    chunks/JOB/CHUNK.nc        a result, a summary of the chunk's runs so far, or a deep tail
    chunks/JOB/CHUNK.begun.nc  a checkpoint: the runs in hand, up to the end of their last stretch

Every file appears atomically, and its content follows from the manifest, so writers cannot clash.
`JobFiles` reads and writes the probes and the chunks.
"""

import errno
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import pydantic

from mcjax._util.errors import InputError
from mcjax.experiments._run._manifest import Manifest
from mcjax.storage import atomic, netcdf

# Our own files, a scheduler's logs, and what file managers and file systems leave.
_HARMLESS = re.compile(
    r"inputs|lock|manifest\.json|.*\.(out|err|log)|\..*|Thumbs\.db|desktop\.ini|lost\+found"
)
_MANIFEST_BYTE = 0  # of the lock file; the chunks have the bytes after it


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
        """Store the manifest in the present format version."""
        content = manifest.model_dump() | {"format_version": netcdf.FORMAT_VERSION}
        text = json.dumps(content | {"checksum": _checksum(content)}, indent=1)
        atomic.write(self._manifest_path, text.encode())

    def copies(self, manifest: Manifest) -> dict[str, Path]:
        """The stored copy of each input, by the name that the experiment gives it."""
        paths = {name: self._copy_path(digest) for name, digest in manifest.inputs.items()}
        for name, path in paths.items():
            if not path.is_file() or file_digest(path) != manifest.inputs[name]:
                raise InputError(
                    f"The stored copy of {name} is damaged. Copy the original to {path}."
                )
        return paths

    def lock_manifest(self) -> AbstractContextManager[bool]:
        """Keep other commands from the manifest and the probes inside this block."""
        return self._lock(_MANIFEST_BYTE, wait=True)

    def lock_chunk(self, place: int, *, wait: bool) -> AbstractContextManager[bool]:
        """Claim a chunk by its place among all the batch's. Yields False if it is another's."""
        return self._lock(_MANIFEST_BYTE + 1 + place, wait=wait)

    @contextmanager
    def _lock(self, byte: int, *, wait: bool) -> Iterator[bool]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            file = open(self.folder / "lock", "ab")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"Cannot write into {self.folder}: {error.strerror}.") from error
        with file:
            yield _acquire(file, byte, wait=wait)

    def _copy_path(self, digest: str) -> Path:
        return self.folder / "inputs" / Path(digest).name

    def _read_manifest(self) -> Manifest:
        damaged = InputError(
            f"{self._manifest_path} is damaged or is not mcjax's. "
            "Restore it, or use a new directory."
        )
        try:
            content = json.loads(self._manifest_path.read_bytes())
            netcdf.check_version(content["format_version"], self.folder)
            manifest = Manifest.model_validate(content)
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, pydantic.ValidationError):
            raise damaged from None
        if manifest.format_version == 1 and "checksum" not in content:
            return manifest
        checksum = content.pop("checksum", None)
        if checksum != _checksum(content):
            raise damaged
        return manifest


def file_digest(path: Path) -> str:
    """The SHA-256 by which a manifest knows an input."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum(content: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _acquire(file: BinaryIO, byte: int, *, wait: bool) -> bool:
    """Lock a byte until the file is closed or the process dies. False if another holds it.

    Where the system has no locks, every claim succeeds: work may be done twice, to no harm.
    """
    try:
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, byte)
    except ImportError:
        return True
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
