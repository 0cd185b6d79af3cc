"""Problems: your own, and ready ones that know their constants."""

from mcjax.problems._noise import with_noise
from mcjax.problems._nonconvex import nonconvex_pl
from mcjax.problems._problem import Problem
from mcjax.problems._quadratic import quadratic
from mcjax.problems._ready import ReadyProblem
from mcjax.problems._supervised import supervised, supervised_model, wide_network
from mcjax.problems._system import system_identification
from mcjax.problems._token import token_regression

__all__ = [
    "Problem",
    "ReadyProblem",
    "nonconvex_pl",
    "quadratic",
    "supervised",
    "supervised_model",
    "system_identification",
    "token_regression",
    "wide_network",
    "with_noise",
]
