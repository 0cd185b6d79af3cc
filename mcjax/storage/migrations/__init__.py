"""Bringing what an earlier release stored up to the present format, as it is read.

Each module upgrades from the format version that it is named after to the next. A new version
needs one more module, and its functions in the tables below. Files on disk are not changed.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mcjax._util.errors import InputError
from mcjax.storage import checksums
from mcjax.storage.migrations import _version_1, _version_2
from mcjax.storage.migrations._version_1 import batch_of as batch_of

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 3

Document = dict[str, Any]

_OF_DATASETS: dict[int, Callable[["xarray.Dataset"], None]] = {
    1: _version_1.upgrade_dataset,
    2: _version_2.upgrade_dataset,
}
_OF_MANIFESTS: dict[int, Callable[[Document], None]] = {
    1: _version_1.upgrade_manifest,
    2: _version_2.upgrade_manifest,
}


def upgrade_dataset(dataset: "xarray.Dataset", source: object, *, is_sealed: bool) -> None:
    """Upgrade a netCDF file's contents in place.

    Args:
        is_sealed: Whether the file ended in a checksum of its bytes, which has been verified.

    Raises:
        ValueError: If the file is damaged.
    """
    if not is_sealed:
        _version_1.verify_dataset(dataset)
    for version in _versions_from(dataset.attrs["format_version"], source):
        _OF_DATASETS[version](dataset)


def upgrade_manifest(manifest: Document, source: object) -> None:
    """Verify a batch's manifest, and upgrade it in place.

    Raises:
        ValueError: If it is damaged.
    """
    versions = _versions_from(manifest["format_version"], source)
    is_exempt = manifest["format_version"] == 1 and "checksum" not in manifest
    if not is_exempt and manifest.get("checksum") != checksums.of_document(manifest):
        raise ValueError("its checksum fails")
    for version in versions:
        _OF_MANIFESTS[version](manifest)
    manifest["format_version"] = FORMAT_VERSION


def _versions_from(version: int, source: object) -> range:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this mcjax reads up to version "
            f"{FORMAT_VERSION}. Upgrade mcjax to open it."
        )
    return range(version, FORMAT_VERSION)
