"""What a result records of the call that made it."""

import dataclasses
import functools
import hashlib
import platform
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mcjax._util import checks
from mcjax._version import __version__
from mcjax.backends import cores
from mcjax.core import Process

_MOST_LISTED = 16


@functools.cache
def versions() -> dict[str, str]:
    """The libraries, which may trace differently, and the processor, which may round so."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        source.update(path.read_bytes())
    found = {"mcjax": f"{__version__}+{source.hexdigest()[:8]}"}
    for name in ("jax", "jaxlib", "numpy", "scipy", "optax", "equinox", "llvmlite"):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "absent"
    return found | {"processor": _processor()}


def _processor() -> str:
    try:
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    except OSError:
        models = []
    return models[0] if models else platform.processor() or platform.machine()


def settings(process: Process) -> dict[str, Any]:
    """What is known of a call also while it is traced."""
    return {
        "precision": jax.dtypes.canonicalize_dtype(float).name,
        "process": _describe(process),
        "versions": versions(),
        "cores": cores(),  # LAPACK may round otherwise with other threads
    }


def _describe(value: object) -> Any:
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
        return _describe_array(np.asarray(value) if isinstance(value, float) else value)
    return getattr(value, "__qualname__", type(value).__name__)


def _describe_array(array: np.ndarray | np.generic | jax.Array) -> Any:
    is_numbers = isinstance(array.dtype, np.dtype) and array.dtype.kind in "biuf"
    if checks.is_traced(array) or array.size > _MOST_LISTED or not is_numbers:
        return f"{array.dtype}{list(array.shape)}"
    array = np.asarray(array)
    return array.tolist() if np.isfinite(array).all() else str(array)
