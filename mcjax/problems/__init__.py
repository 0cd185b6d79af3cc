"""Problems: your own, and ready ones that know their constants."""

from mcjax.problems._problem import Problem
from mcjax.problems._quadratic import quadratic
from mcjax.problems._ready import ReadyProblem
from mcjax.problems._token import token_regression

__all__ = ["Problem", "ReadyProblem", "quadratic", "token_regression"]
