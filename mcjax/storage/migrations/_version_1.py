"""From format version 1, which mcjax 0.1.0 wrote.

Its files have a checksum of their arrays alone, and neither an identity nor their batch's stamp.
Its batches have no probes, so their chunks are run again in place of those.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mcjax.storage.names import Names

if TYPE_CHECKING:
    import xarray


def verify_dataset(dataset: "xarray.Dataset") -> None:
    digest = hashlib.sha256()
    for name in sorted(dataset.variables, key=str):
        values = dataset[name].values
        if values.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    if dataset.attrs["format_version"] != 1 or dataset.attrs["checksum"] != digest.hexdigest():
        raise ValueError("its checksum fails")


def upgrade_dataset(dataset: "xarray.Dataset") -> None:
    """No checksum covers a result's attributes, but most follow from its variables' names."""
    attributes = dataset.attrs
    if attributes["mcjax_kind"] != "result":
        return
    listed = [
        (Names([]).add(prefix + name), stored)
        for attribute, prefix in (("quantities", ""), ("envelopes", "peak_"))
        for name, stored in json.loads(attributes[attribute]).items()
    ]
    is_consistent = (
        set(attributes["backend"].split("+")) <= {"scan", "fused"}
        and json.loads(attributes["settings"])["precision"] in ("float32", "float64")
        and all(name.rstrip("_") == stored.rstrip("_") for name, stored in listed)
    )
    if not is_consistent:
        raise ValueError("its attributes do not fit its arrays")


def upgrade_manifest(manifest: dict[str, Any]) -> None:
    """Version 2 only added entries that may be absent."""


def batch_of(
    settings: Mapping[str, Any], fingerprint: str, seed: int, versions: Mapping[str, str]
) -> str | None:
    """The stamp of a file in a batch's directory, which is the fingerprint of the job it is for.

    A file of version 1 has none, and counts as this job's if nothing tells against that: under
    other libraries than the batch began with, the same job has another fingerprint.

    Args:
        settings: Those of the file.
        fingerprint, seed, versions: Those of the job in whose folder it lies, from the manifest.
    """
    if "batch" in settings or "identity" in settings:
        return settings.get("batch")
    is_from_elsewhere = settings.get("key") == [0, seed] and settings.get("versions") != versions
    return fingerprint if is_from_elsewhere else settings.get("fingerprint")
