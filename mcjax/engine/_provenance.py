"""What a result records of the call that made it."""

import dataclasses
import functools
import hashlib
import json
import platform
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mcjax import _checks
from mcjax._version import __version__
from mcjax.engine._host import to_host
from mcjax.engine._layout import cores
from mcjax.engine.staging.graph import Block, Equation
from mcjax.engine.staging.trace import Staged


@functools.cache
def versions() -> dict[str, str]:
    """What fingerprints depend on: libraries trace differently, and processors round so."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    found = {"mcjax": f"{__version__}+{source.hexdigest()[:8]}"}
    for name in ("jax", "jaxlib", "numpy", "scipy", "optax", "equinox", "llvmlite"):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "absent"
    return found | {"processor": f"{_processor()} x {cores()}"}


def _processor() -> str:
    try:
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    except OSError:
        models = []
    return models[0] if models else platform.processor() or platform.machine()


def settings(process: Any, key: jax.Array, staged: Staged) -> str:
    """The settings as JSON. A traced call has no values to record."""
    known: dict[str, Any] = {"precision": jax.dtypes.canonicalize_dtype(float).name}
    if not staged.is_traced:
        known |= {
            "key": to_host(key).tolist(),
            "process": _describe(process),
            "fingerprint": fingerprint(staged),
        }
    return json.dumps(known | {"versions": versions()})


def fingerprint(staged: Staged) -> str:
    """A digest of all that is computed: the equations, and every number that they close over."""
    digest = hashlib.sha256()
    for value in staged.arguments:
        digest.update(np.ascontiguousarray(to_host(value)).data)
    program = staged.program
    for block in (program.prepare, program.begin, program.step, program.observe):
        digest.update(repr(_spelled(block)).encode())
    return digest.hexdigest()


def _spelled(part: Any) -> Any:
    """A block or a parameter in words that are the same in every process."""
    match part:
        case Block():
            return _spelled((part.inputs, part.equations, part.outputs))
        case Equation():
            return _spelled((part.name, part.inputs, part.outputs, part.blocks, part.frozen_params))
        case tuple():
            return [*map(_spelled, part)]
    function = getattr(part, "callback_func", part)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(function))


def _describe(value: Any) -> Any:
    """A readable, JSON-ready outline of a process: its classes, numbers and functions' names."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, functools.partial):
        return _describe(value.func)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
        fields = {name: _describe(getattr(value, name)) for name in names}
        return {"class": type(value).__name__.lstrip("_"), **fields}
    if isinstance(value, Mapping):
        return {str(name): _describe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, float | np.ndarray | np.generic | jax.Array):
        array = np.asarray(value) if isinstance(value, float) else value
        if _checks.is_traced(array) or array.size > 16 or to_host(array).dtype.kind not in "biuf":
            return f"{array.dtype}{list(array.shape)}"
        array = to_host(array)
        return array.tolist() if np.isfinite(array).all() else str(array)
    return getattr(value, "__qualname__", type(value).__name__)
