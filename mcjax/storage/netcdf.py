"""netCDF files with a kind, a format version and a checksum.

A file ends in the SHA-256 of all its other bytes, which netCDF readers ignore. So damage is found
before HDF5 parses anything.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mcjax._util.errors import InputError
from mcjax.storage import atomic, checksums, migrations
from mcjax.storage.names import Names as Names

if TYPE_CHECKING:
    import xarray


class DamagedError(InputError):
    """A file of ours is cut short or altered."""


def write(dataset: "xarray.Dataset", path: str | os.PathLike[str], kind: str) -> None:
    from xarray.backends import H5NetCDFStore

    stamped = dataset.assign_attrs(mcjax_kind=kind, format_version=migrations.FORMAT_VERSION)
    # HDF5 handles a full disk badly, so it writes to memory.
    buffer = io.BytesIO()
    # `to_netcdf` would ask any Dask scheduler for a lock in the buffer's name, and that fails.
    with H5NetCDFStore.open(buffer, mode="w", lock=False) as store:
        stamped.dump_to_store(store)
    seal = checksums.seal(buffer.getvalue())
    buffer.seek(0, io.SEEK_END)
    buffer.write(seal)
    atomic.write(path, buffer.getbuffer())


@contextmanager
def reading(path: str | os.PathLike[str], *kinds: str) -> Iterator["xarray.Dataset"]:
    """The data set in a file. A failure to make sense of it inside the block counts as damage."""
    import xarray

    content = _bytes(path)
    is_sealed = checksums.has_seal(content)
    if is_sealed and not checksums.fits_seal(content):
        raise DamagedError(f"{path} was damaged or edited after it was saved: its checksum fails.")
    try:
        dataset = xarray.load_dataset(io.BytesIO(content), engine="h5netcdf", phony_dims="access")
        if dataset.attrs.get("mcjax_kind") not in kinds:
            raise DamagedError(f"{path} is not a {kinds[0]} that mcjax saved. Read it with xarray.")
        migrations.upgrade_dataset(dataset, path, is_sealed=is_sealed)
        yield dataset
    except (InputError, MemoryError):
        raise
    except Exception as error:  # HDF5 fails in many ways on a broken file
        raise DamagedError(
            f"{path} was damaged or edited, or is no netCDF file: {error}"
        ) from error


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
