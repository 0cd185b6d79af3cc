"""Tracing users' functions as they are now.

JAX caches the trace of a function that it is handed, by `jit`, `cond`, `jnp.piecewise` and many
others, and with it the globals that the function read then. A new cache context makes JAX run
every function again, but its own too, which triples the time of a trace. So each kind of trace is
tested once for whether a cache hides users' code or arrays, and gets a new context if one does.
"""

import functools
import os
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import CodeType, FrameType

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from mcjax._util.jax_helpers import NUMPY_COPIES_LOCK, PyTree, fresh_numpy_copies

Trace = tuple[core.ClosedJaxpr, PyTree]  # a jaxpr, and the shapes of its result

_LIBRARIES = {"equinox", "jax", "jaxlib", "mcjax", "ml_dtypes", "numpy", "opt_einsum", "optax"}
_PYTHON_FOLDER = os.path.dirname(os.__file__)

_cache_context = jax.make_user_context(default_value=None)


def afresh(make_trace: Callable[[], Trace]) -> Trace:
    """What a function that calls `trace` returns when it gets no cached trace of users' code."""
    first, kind = _with_caches(make_trace)
    if kind is None or kind.may_be_stale is False:
        return first
    if kind.may_be_stale or sys.getprofile() is not None:  # the test would end a profiler
        return _in_context(object(), make_trace)

    with _users_calls() as all_calls:
        fresh = _in_context(object(), make_trace)
    with _users_calls() as uncached_calls:
        second, warm_kind = _with_caches(make_trace)
    if warm_kind is not None:
        has_cached_arrays = not _numpy_copies(first).isdisjoint(_numpy_copies(second))
        warm_kind.may_be_stale = uncached_calls != all_calls or has_cached_arrays
    return fresh


def trace(function: Callable[..., PyTree], *arguments: PyTree) -> Trace:
    """The function's jaxpr and the shapes of its result. It belongs inside `afresh`."""
    return jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)


def check(function: Callable[[], None]) -> None:
    """Trace a function only for the errors that it raises."""
    _with_caches(functools.partial(trace, function))


def call(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`function(*arguments)`, from no cached trace of users' code."""
    return replay(*afresh(functools.partial(trace, function, *arguments)), *arguments)


def replay(jaxpr: core.ClosedJaxpr, shapes: PyTree, *arguments: PyTree) -> PyTree:
    """Call what `trace` returned, which is quicker than calling the function again."""
    results = core.jaxpr_as_fun(jaxpr)(*jax.tree.leaves(arguments))
    return jax.tree.structure(shapes).unflatten(map(jnp.asarray, results))  # some are literals


@dataclass
class _Kind:
    """Traces that make the same equations in the same functions, with as many cache look-ups."""

    may_be_stale: bool | None = None  # None until it has been tested


class _SharedContext:
    """The cache context of ordinary traces. All are equal, and each counts its own look-ups.

    The count tells of a cached function that leaves no equation, such as a constant schedule.
    """

    def __init__(self) -> None:
        self.look_ups = 0

    def __hash__(self) -> int:
        self.look_ups += 1
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SharedContext)


def _in_context(context: Hashable, make_trace: Callable[[], Trace]) -> Trace:
    with NUMPY_COPIES_LOCK, fresh_numpy_copies(), _cache_context(context):
        return make_trace()


def _with_caches(make_trace: Callable[[], Trace]) -> tuple[Trace, _Kind | None]:
    """A trace that may be stale, and its kind.

    A stale shape can make it fail. It is then made again without the caches, and has no kind.
    """
    context = _SharedContext()
    with suppress(Exception):
        jaxpr, shapes = _in_context(context, make_trace)
        sources = hash(tuple(map(_source, _equations(jaxpr.jaxpr))))
        return (jaxpr, shapes), _kind(sources, context.look_ups)
    return _in_context(object(), make_trace), None


@functools.lru_cache(4096)
def _kind(sources: int, look_ups: int) -> _Kind:
    return _Kind()


def _source(equation: core.JaxprEqn) -> Hashable:
    """The primitive and the functions on the stack. Places within them move as Python warms up.

    Those that only asked for the trace are left out, or each caller would repeat the test.
    """
    traceback = equation.source_info.traceback
    stack = [] if traceback is None else list(map(id, traceback.raw_frames()[0]))
    outermost = id(_in_context.__code__)
    return equation.primitive, *(stack[: stack.index(outermost)] if outermost in stack else stack)


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _numpy_copies(traced: Trace) -> set[int]:
    """The ids of the copies of NumPy arrays that a trace holds."""
    jaxpr, _ = traced
    parameters = (value for e in _equations(jaxpr.jaxpr) for value in e.params.values())
    constants = (value for part in (jaxpr, *parameters) for value in getattr(part, "consts", ()))
    return {id(value) for value in constants if isinstance(value, np.ndarray)}


@contextmanager
def _users_calls() -> Iterator[Counter[CodeType]]:
    """Count the calls of each Python function outside mcjax and the libraries that it uses."""
    calls: Counter[CodeType] = Counter()

    def count(frame: FrameType, event: str, _: object) -> None:
        names = frame.f_globals
        if event == "call" and _is_users(names.get("__name__"), names.get("__file__")):
            calls[frame.f_code] += 1

    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(None)


@functools.cache
def _is_users(module: str | None, file: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's statistics.py may shadow Python's
        return file is not None and not file.startswith(_PYTHON_FOLDER)
    return package not in _LIBRARIES and not package.startswith("namedtuple_")
