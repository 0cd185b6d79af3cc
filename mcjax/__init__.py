"""Monte Carlo for SGD and SGDA whose samples come from a Markov chain."""

import importlib
from typing import TYPE_CHECKING, Any

from mcjax._util.errors import InputError, SimulationWarning
from mcjax._version import __version__

if TYPE_CHECKING:
    from mcjax import (
        chains,
        experiments,
        io,
        methods,
        plot,
        problems,
        projections,
        schedules,
        stats,
        studies,
        theory,
    )
    from mcjax.core import (
        Chain,
        ControlledChain,
        Method,
        Oracle,
        Problem,
        Process,
        SaddleProblem,
        stack,
    )
    from mcjax.engine import DeepTail, Result, deep_tail, explain, join, load, simulate
    from mcjax.methods import sgd, sgda
    from mcjax.problems import ExactTail, exact_tail

__all__ = [
    "Chain",
    "ControlledChain",
    "DeepTail",
    "ExactTail",
    "InputError",
    "Method",
    "Oracle",
    "Problem",
    "Process",
    "Result",
    "SaddleProblem",
    "SimulationWarning",
    "__version__",
    "chains",
    "deep_tail",
    "exact_tail",
    "experiments",
    "explain",
    "io",
    "join",
    "load",
    "methods",
    "plot",
    "problems",
    "projections",
    "schedules",
    "sgd",
    "sgda",
    "simulate",
    "stack",
    "stats",
    "studies",
    "theory",
]

# Names load on first use, so that the command line starts without importing JAX.
_HOMES = {
    "Chain": "core",
    "ControlledChain": "core",
    "DeepTail": "engine",
    "ExactTail": "problems",
    "Method": "core",
    "Oracle": "core",
    "Problem": "core",
    "Process": "core",
    "Result": "engine",
    "SaddleProblem": "core",
    "deep_tail": "engine",
    "exact_tail": "problems",
    "explain": "engine",
    "join": "engine",
    "load": "engine",
    "sgd": "methods",
    "sgda": "methods",
    "simulate": "engine",
    "stack": "core",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"mcjax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"mcjax.{name}")
    raise AttributeError(f"module 'mcjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
