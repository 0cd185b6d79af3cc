"""Running many copies of a Process."""

from mcjax.engine._joins import join
from mcjax.engine._process import Process
from mcjax.engine._result import Result
from mcjax.engine._simulate import simulate
from mcjax.engine._storage import load

__all__ = ["Process", "Result", "join", "load", "simulate"]
