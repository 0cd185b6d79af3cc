"""Monte Carlo for SGD and SGDA whose samples come from a Markov chain."""

import importlib
from typing import TYPE_CHECKING, Any

from mcjax._errors import InputError, SimulationWarning
from mcjax._version import __version__

if TYPE_CHECKING:
    from mcjax import (
        chains,
        experiments,
        io,
        plot,
        problems,
        projections,
        schedules,
        stats,
        studies,
        theory,
    )
    from mcjax.chains._contract import Chain
    from mcjax.engine._joins import join
    from mcjax.engine._process import Process
    from mcjax.engine._result import Result
    from mcjax.engine._simulate import simulate
    from mcjax.engine._storage import load
    from mcjax.methods._sgd import sgd
    from mcjax.methods._sgda import sgda
    from mcjax.problems._problem import Problem
    from mcjax.problems._saddle import SaddleProblem

__all__ = [
    "Chain",
    "InputError",
    "Problem",
    "Process",
    "Result",
    "SaddleProblem",
    "SimulationWarning",
    "__version__",
    "chains",
    "experiments",
    "io",
    "join",
    "load",
    "plot",
    "problems",
    "projections",
    "schedules",
    "sgd",
    "sgda",
    "simulate",
    "stats",
    "studies",
    "theory",
]

# Names load on first use, so that the command line starts without importing JAX.
_HOMES = {
    "Chain": "chains._contract",
    "Problem": "problems._problem",
    "Process": "engine._process",
    "Result": "engine._result",
    "SaddleProblem": "problems._saddle",
    "join": "engine._joins",
    "load": "engine._storage",
    "sgd": "methods._sgd",
    "sgda": "methods._sgda",
    "simulate": "engine._simulate",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"mcjax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"mcjax.{name}")
    raise AttributeError(f"module 'mcjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
