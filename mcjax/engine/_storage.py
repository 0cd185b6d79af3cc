"""Results as xarray data sets and netCDF files."""

import collections
import json
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mcjax._errors import InputError
from mcjax._jax import PyTree
from mcjax.engine._host import is_key, to_host
from mcjax.engine._result import Result
from mcjax.io import _netcdf

_KIND = "result"


def to_xarray(result: Result) -> Any:
    import xarray

    if result._failed.ndim != 1:
        raise InputError(
            "This result has axes from jax.vmap. Take one element first: "
            "jax.tree.map(lambda array: array[i], result)."
        )
    variables = {"diverged": (("run",), np.asarray(result.diverged))}
    names = _netcdf.Names(taken=["run", "step", "interval_end", "diverged"])
    for name in result.names:
        variables[names.add(name)] = _variable(names, name, result[name], ("run", "step"))
    for name in result.envelopes:
        peaks = _variable(names, name, result._peaks[name], ("run", "interval_end"))
        variables[names.add(f"peak_{name}")] = peaks
    coordinates = {
        "run": np.arange(result.runs.start, result.runs.stop),
        "step": result.steps,
        "interval_end": np.array(result._edges, np.int64),
    }
    stored = list(variables)[1:]
    attributes = {
        "backend": result.backend,
        "backend_reason": result.backend_reason,
        "settings": result._settings,
        "quantities": json.dumps(dict(zip(result.names, stored))),
        "envelopes": json.dumps(dict(zip(result.envelopes, stored[len(result.names) :]))),
    }
    return xarray.Dataset(variables, coordinates, attributes)


def save(result: Result, path: str | os.PathLike[str]) -> None:
    dataset = to_xarray(result)
    names = _netcdf.Names(taken=[*dataset.variables, *dataset.dims])

    def store(name: str, leaf: Any) -> str:
        stored = names.add(name)
        dataset[stored] = _variable(names, name, leaf, ("run",))
        return stored

    layout = {"failed": store("failed", result._failed)}
    layout["final"] = _encode(result.final, "final", store)
    _netcdf.write(dataset.assign_attrs(state=json.dumps(layout)), path, _KIND)


def load(path: str | os.PathLike[str]) -> Result:
    """Read a result that `Result.save` wrote.

    No code is stored or run: classes in `final` come back as named tuples with the same fields.
    """
    dataset = _netcdf.read(path, _KIND)
    arrays = lambda kind: {n: dataset[v].values for n, v in json.loads(dataset.attrs[kind]).items()}
    layout, runs = json.loads(dataset.attrs["state"]), dataset["run"].values
    if np.any(np.diff(runs) != 1):
        raise InputError(f"The runs in {path} are not consecutive. Read it with xarray.")
    return Result(
        runs=range(int(runs[0]), int(runs[-1]) + 1),
        horizon=int(dataset["interval_end"][-1]),
        backend=dataset.attrs["backend"],
        backend_reason=dataset.attrs["backend_reason"],
        final=_decode(layout["final"], dataset),
        _steps=tuple(dataset["step"].values.tolist()),
        _settings=dataset.attrs["settings"],
        _values=arrays("quantities"),
        _failed=dataset[layout["failed"]].values,
        _peaks=arrays("envelopes"),
    )


def _variable(names: Any, name: str, array: Any, leading: tuple[str, ...]) -> tuple[Any, Any]:
    array = to_host(array)
    further = [names.add(f"{name}_axis{axis}") for axis in range(array.ndim - len(leading))]
    return (*leading, *further), array


def _children(node: PyTree) -> Iterator[tuple[Any, PyTree]]:
    one_level = lambda child: child is not node
    for (entry,), child in jax.tree.flatten_with_path(node, is_leaf=one_level)[0]:
        yield getattr(entry, "name", getattr(entry, "key", getattr(entry, "idx", None))), child


def _encode(node: PyTree, name: str, store: Any) -> Any:
    """A pytree's structure as JSON, with its leaves in order and stored by name."""
    if node is None:
        return None
    if jax.tree_util.all_leaves([node]):
        impl = str(jax.random.key_impl(node)) if is_key(node.dtype) else None
        return {"array": store(name, node), "key": impl}
    fields = [
        [
            field if isinstance(field, int | str) else str(field),
            _encode(child, f"{name}_{field}", store),
        ]
        for field, child in _children(node)
    ]
    return {"type": type(node).__name__, "fields": fields}


def _decode(layout: Any, dataset: Any) -> PyTree:
    if layout is None:
        return None
    if "array" in layout:
        array = dataset[layout["array"]].values
        return jax.random.wrap_key_data(array, impl=layout["key"]) if layout["key"] else array
    fields = {field: _decode(child, dataset) for field, child in layout["fields"]}
    match layout["type"]:
        case "dict":
            return fields
        case "OrderedDict" | "defaultdict":
            return collections.OrderedDict(fields)
        case "list":
            return list(fields.values())
        case "tuple":
            return tuple(fields.values())
    name = layout["type"] if layout["type"].isidentifier() else "Node"
    return collections.namedtuple(name, map(str, fields), rename=True)(*fields.values())
