"""netCDF files with a kind, a format version and a checksum."""

import hashlib
import io
import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from mcjax._errors import InputError
from mcjax.io import _atomic

FORMAT_VERSION = 1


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


def write(dataset: Any, path: str | os.PathLike[str], kind: str) -> None:
    stamp = {"mcjax_kind": kind, "format_version": FORMAT_VERSION, "checksum": _checksum(dataset)}
    # HDF5 handles a full disk badly, so it writes to memory.
    buffer = io.BytesIO()
    dataset.assign_attrs(stamp).to_netcdf(buffer, engine="h5netcdf")
    _atomic.write(path, buffer.getbuffer())


def read(path: str | os.PathLike[str], kind: str) -> Any:
    import xarray

    if not os.path.isfile(path):
        raise InputError(f"There is no file {os.fspath(path)!r}. Check the path.")
    try:
        dataset = xarray.load_dataset(path, engine="h5netcdf", phony_dims="access")
    except Exception as error:  # HDF5 fails in many ways on a broken file
        raise DamagedError(f"{path} is damaged or is no netCDF file: {error}") from error
    if dataset.attrs.get("mcjax_kind") != kind:
        raise DamagedError(f"{path} is not a {kind} that mcjax saved. Read it with xarray.")
    check_version(dataset.attrs.get("format_version", 0), path)
    if dataset.attrs.get("checksum") != _checksum(dataset):
        raise DamagedError(f"{path} was damaged or edited after it was saved: its checksum fails.")
    return dataset


def _checksum(dataset: Any) -> str:
    digest = hashlib.sha256()
    for name in sorted(dataset.variables):
        values = dataset[name].values
        if values.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
