"""The contents of a result as an xarray data set and as a netCDF file."""

import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcjax._util.errors import InputError
from mcjax._util.host_arrays import to_host
from mcjax._util.jax_helpers import PyTree
from mcjax.backends import Array
from mcjax.stats import Moments
from mcjax.storage import netcdf, pytrees

if TYPE_CHECKING:
    import xarray

KIND = "result"
_FIXED_NAMES = ("run", "step", "interval_end", "diverged")


class Contents(NamedTuple):
    runs: range
    recorded: tuple[int, ...]
    edges: tuple[int, ...]
    backend: str
    backend_reason: str
    settings: dict[str, Any]
    quantities: dict[str, Array]
    accumulators: dict[str, Array]
    moments: dict[str, Moments]
    failed: Array
    diverged: Array
    final: PyTree


class _Variables:
    """A data set's variables, under names that netCDF accepts."""

    def __init__(self, taken: Iterable[Any]) -> None:
        self.by_name: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
        self._names = netcdf.Names(taken)

    def add(self, name: str, array: Array, axes: tuple[str, ...]) -> str:
        """Keep an array whose first axes are the given ones, and return the name that it got."""
        array = to_host(array)
        if array.dtype.kind not in "biufc":  # such as bfloat16, which netCDF lacks
            array = array.astype(np.float32)
        further = [self._names.add(f"{name}_axis{i}") for i in range(array.ndim - len(axes))]
        stored = self._names.add(name)
        self.by_name[stored] = (*axes, *further), array
        return stored


def to_xarray(contents: Contents) -> "xarray.Dataset":
    import xarray

    variables = _Variables(taken=_FIXED_NAMES)
    quantities = {
        name: variables.add(name, contents.quantities[name], ("run", "step"))
        for name in sorted(contents.quantities)
    }
    accumulators = {
        name: variables.add(name, contents.accumulators[name], ("run", "interval_end"))
        for name in sorted(contents.accumulators)
    }
    coordinates = {
        "run": np.arange(contents.runs.start, contents.runs.stop),
        "step": np.array(contents.recorded, np.int64),
        "interval_end": np.array(contents.edges, np.int64),
    }
    attributes = {
        "backend": contents.backend,
        "backend_reason": contents.backend_reason,
        "settings": json.dumps(contents.settings),
        "quantities": json.dumps(quantities),
        "accumulators": json.dumps(accumulators),
    }
    diverged = {"diverged": (("run",), np.asarray(contents.diverged))}
    return xarray.Dataset(diverged | variables.by_name, coordinates, attributes)


def write(contents: Contents, path: str | os.PathLike[str]) -> None:
    dataset = to_xarray(contents)
    variables = _Variables(taken=[*dataset.variables, *dataset.dims])

    def store(name: str, leaf: Array) -> str:
        return variables.add(name, leaf, ("run",))

    moments = {
        name: variables.add(f"moments_{name}", np.stack(arrays), ())
        for name, (_, *arrays) in contents.moments.items()
    }
    state = {
        "moments": moments,
        "failed": store("failed", contents.failed),
        "final": pytrees.encode(contents.final, "final", store),
    }
    dataset = dataset.assign(variables.by_name).assign_attrs(state=json.dumps(state))
    netcdf.write(dataset, path, KIND)


def read(dataset: "xarray.Dataset", path: str | os.PathLike[str]) -> Contents:
    def fetch(name: str) -> np.ndarray:
        return dataset[name].values

    def fetch_listed(attribute: str) -> dict[str, Array]:
        stored_names = json.loads(dataset.attrs[attribute])
        return {name: fetch(stored) for name, stored in stored_names.items()}

    runs = fetch("run")
    if np.any(np.diff(runs) != 1):
        raise InputError(f"The runs in {path} are not consecutive. Read it with xarray.")
    state = json.loads(dataset.attrs["state"])
    return Contents(
        runs=range(int(runs[0]), int(runs[-1]) + 1),
        recorded=tuple(fetch("step").tolist()),
        edges=tuple(fetch("interval_end").tolist()),
        backend=dataset.attrs["backend"],
        backend_reason=dataset.attrs["backend_reason"],
        settings=json.loads(dataset.attrs["settings"]),
        quantities=fetch_listed("quantities"),
        accumulators=fetch_listed("accumulators"),
        moments={
            name: Moments(len(runs), *fetch(stored)) for name, stored in state["moments"].items()
        },
        failed=fetch(state["failed"]),
        diverged=fetch("diverged"),
        final=pytrees.decode(state["final"], fetch),
    )
