"""From format version 2, which mcjax 0.2.0 wrote.

It also rewrote the files of 0.1.0 that it resumed, so what those need is decided here.
"""

import json
import tomllib
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray


def upgrade_dataset(dataset: "xarray.Dataset") -> None:
    if dataset.attrs["mcjax_kind"] == "result":
        _upgrade_result(dataset.attrs)
    elif dataset.attrs["mcjax_kind"] == "summary":
        _upgrade_summary(dataset)
    elif dataset.attrs["mcjax_kind"] == "deep tail":
        _upgrade_tail(dataset)


def _upgrade_tail(dataset: "xarray.Dataset") -> None:
    """Its ensembles followed the gap alone, and it knew only of normal draws in float32."""
    dataset["by_gap_alone"] = "ensemble", np.ones(dataset.sizes["ensemble"], bool)
    settings = json.loads(dataset.attrs["settings"])
    settings["has_float32_draws"] = settings.pop("has_float32_normals")
    dataset.attrs["settings"] = json.dumps(settings)


def _upgrade_summary(dataset: "xarray.Dataset") -> None:
    """It had one count of crossings, where there is now a range beside it."""
    counts = dataset["crossings"].values[1:].reshape(-1, 1, dataset.sizes["edge"])
    del dataset["crossings"]
    dataset["crossings"] = "crossing", np.r_[0, counts.repeat(3, axis=1).ravel()]


def _upgrade_result(attributes: dict[Any, Any]) -> None:
    """The peaks of envelopes were its only accumulators, and it had no moments."""
    peaks = json.loads(attributes.pop("envelopes"))
    attributes["accumulators"] = json.dumps({f"peak_{name}": peaks[name] for name in peaks})
    state = json.loads(attributes["state"])
    attributes["state"] = json.dumps(state | {"moments": {}})
    if _may_be_permuted(state["final"]):
        settings = json.loads(attributes["settings"])
        attributes["settings"] = json.dumps(settings | {"is_suspect": True})


def _may_be_permuted(layout: dict[str, Any] | None) -> bool:
    """0.1.0 stored a dictionary's keys as text, and resumed its entries in that text's order."""
    if layout is None or "array" in layout:
        return False
    labels = [label for label, _ in layout["fields"]]
    has_keys_as_text = layout["type"] in ("dict", "RenamedKeys") and "keys" not in layout
    is_sorted = all(isinstance(label, int) for label in labels) or labels == sorted(labels, key=str)
    is_renamed = layout["type"] == "RenamedKeys" or (has_keys_as_text and not is_sorted)
    return is_renamed or any(_may_be_permuted(child) for _, child in layout["fields"])


def upgrade_manifest(manifest: dict[str, Any]) -> None:
    """Each job gets its kind. A batch of 0.1.0 scaled every gap by the shape of the step size."""
    is_summary = tomllib.loads(manifest["text"]).get("batch", {}).get("summary", False)
    for job in manifest["cuts"]:
        depth = job.pop("depth", None)
        plain_kind = "summary" if is_summary else "result"
        job |= {"kind": "deep tail" if depth else plain_kind, "arguments": depth or {}}
    manifest["jobs"] = manifest.pop("cuts")
    is_first_release = manifest["versions"]["mcjax"].startswith("0.1.")
    manifest["study_defaults"] = {"rate": "step size"} if is_first_release else {}
