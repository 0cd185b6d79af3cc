"""Monte Carlo for SGD and SGDA whose samples come from a Markov chain."""

import importlib
from typing import TYPE_CHECKING, Any

from mcjax._errors import InputError, SimulationWarning
from mcjax._version import __version__

if TYPE_CHECKING:
    from mcjax import chains, experiments, io, plot, problems, stats, studies, theory
    from mcjax.chains import Chain
    from mcjax.engine import Process, Result, join, load, simulate
    from mcjax.methods import projections, schedules, sgd, sgda
    from mcjax.problems import Problem, SaddleProblem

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
    "chains": ("Chain",),
    "engine": ("Process", "Result", "join", "load", "simulate"),
    "methods": ("projections", "schedules", "sgd", "sgda"),
    "problems": ("Problem", "SaddleProblem"),
}


def __getattr__(name: str) -> Any:
    for package, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"mcjax.{package}"), name)
    if name in __all__:
        return importlib.import_module(f"mcjax.{name}")
    raise AttributeError(f"module 'mcjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
