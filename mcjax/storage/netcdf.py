"""netCDF files with a kind, a format version and a checksum.

A file ends in the SHA-256 of all its other bytes, which netCDF readers ignore. So damage is found
before HDF5 parses anything. Version 1 had a checksum of the arrays alone, as an attribute.
"""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mcjax._util.errors import InputError
from mcjax.storage import atomic

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 2
_SEAL = b"\nmcjax sha256 "
_SEAL_BYTES = len(_SEAL) + 64


class DamagedError(InputError):
    """A file of ours is cut short or altered."""


class Names:
    """Distinct names that netCDF accepts, as close to the given ones as they can be."""

    def __init__(self, taken: Iterable[Any]) -> None:
        self._taken = set(taken)

    def add(self, name: str) -> str:
        name = re.sub(r"[/\x00-\x1f]", "_", name).strip()[:200]
        name = name if name[:1].isalnum() else f"v{name}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def check_version(version: Any, source: Any) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this mcjax reads up to version "
            f"{FORMAT_VERSION}. Upgrade mcjax to open it."
        )


def write(dataset: "xarray.Dataset", path: str | os.PathLike[str], kind: str) -> None:
    stamped = dataset.assign_attrs(mcjax_kind=kind, format_version=FORMAT_VERSION)
    # HDF5 handles a full disk badly, so it writes to memory.
    buffer = io.BytesIO()
    stamped.to_netcdf(buffer, engine="h5netcdf")
    seal = _seal(buffer.getvalue())
    buffer.seek(0, io.SEEK_END)
    buffer.write(seal)
    atomic.write(path, buffer.getbuffer())


@contextmanager
def reading(path: str | os.PathLike[str], *kinds: str) -> Iterator["xarray.Dataset"]:
    """The data set in a file. A failure to make sense of it inside the block counts as damage."""
    import xarray

    content = _bytes(path)
    body = memoryview(content)[:-_SEAL_BYTES]
    seal = content[-_SEAL_BYTES:]
    is_sealed = seal.startswith(_SEAL)
    edited = DamagedError(f"{path} was damaged or edited after it was saved: its checksum fails.")
    if is_sealed and seal != _seal(body):
        raise edited
    try:
        dataset = xarray.load_dataset(io.BytesIO(content), engine="h5netcdf", phony_dims="access")
        if dataset.attrs.get("mcjax_kind") not in kinds:
            raise DamagedError(f"{path} is not a {kinds[0]} that mcjax saved. Read it with xarray.")
        if is_sealed:
            check_version(dataset.attrs["format_version"], path)
        elif not _is_whole_version_1(dataset):
            raise edited
        yield dataset
    except (InputError, MemoryError):
        raise
    except Exception as error:  # HDF5 fails in many ways on a broken file
        raise DamagedError(f"{path} is damaged or is no netCDF file: {error}") from error


def _bytes(path: str | os.PathLike[str]) -> bytes:
    """HDF5 would lock the file, which some cluster file systems refuse."""
    try:
        return Path(path).read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no file {os.fspath(path)!r}. Check the path.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. The file was left as it is; "
            "check its permissions and its file system, and try again."
        ) from error


def _seal(body: bytes | memoryview) -> bytes:
    return _SEAL + hashlib.sha256(body).hexdigest().encode()


def _is_whole_version_1(dataset: "xarray.Dataset") -> bool:
    digest = hashlib.sha256()
    for name in sorted(dataset.variables, key=str):
        values = dataset[name].values
        if values.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return dataset.attrs["format_version"] == 1 and dataset.attrs["checksum"] == digest.hexdigest()
