"""Tracing users' functions as they are now.

JAX caches the trace of a function that it is handed, by `jit`, `cond`, `jnp.piecewise` and many
others, and with it the globals that the function read then. A new cache context makes JAX run
every function again, but its own too, which triples the time of a trace. So each kind of trace is
tested once for whether a cache hides users' code or arrays. Only those that fail get a
new context.
"""

import functools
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

from mcjax._jax import PyTree, fresh_numpy_copies

Trace = tuple[core.ClosedJaxpr, PyTree]  # a jaxpr, and the shapes of its result

_LIBRARIES = sys.stdlib_module_names.union(
    ["equinox", "jax", "jaxlib", "mcjax", "ml_dtypes", "numpy", "opt_einsum", "optax", "scipy"]
)

_cache_context = jax.make_user_context(default_value=None)


def trace(function: Callable[..., PyTree], *arguments: PyTree) -> Trace:
    """The function's jaxpr and the shapes of its result, from no cached trace of users' code."""
    trace_in = functools.partial(_trace_in, function, arguments)
    traced, kind = _with_caches(trace_in)
    if kind is None or kind.may_be_stale is False:
        return traced
    if kind.may_be_stale or sys.getprofile() is not None:  # the test would end a profiler
        return trace_in(object())

    with _users_calls() as all_calls:
        fresh = trace_in(object())
    with _users_calls() as uncached_calls:
        warm, warm_kind = _with_caches(trace_in)
    if warm_kind is not None:
        cached_arrays = _numpy_arrays(traced) & _numpy_arrays(warm) - _numpy_arrays(fresh)
        warm_kind.may_be_stale = uncached_calls != all_calls or bool(cached_arrays)
    return fresh


def check(function: Callable[[], None]) -> None:
    """Trace a function only for the errors that it raises."""
    _with_caches(functools.partial(_trace_in, function, ()))


def call(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`function(*arguments)`, from no cached trace of users' code."""
    return replay(*trace(function, *arguments), *arguments)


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


def _trace_in(function: Callable[..., PyTree], arguments: tuple, context: Hashable) -> Trace:
    with fresh_numpy_copies(), _cache_context(context):
        return jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)


def _with_caches(trace_in: Callable[[Hashable], Trace]) -> tuple[Trace, _Kind | None]:
    """A trace that may be stale, and its kind.

    A stale shape can make it fail. It is then made again without the caches, and has no kind.
    """
    context = _SharedContext()
    with suppress(Exception):
        jaxpr, shapes = trace_in(context)
        sources = hash(tuple(map(_source, _equations(jaxpr.jaxpr))))
        return (jaxpr, shapes), _kind(sources, context.look_ups)
    return trace_in(object()), None


@functools.lru_cache(4096)
def _kind(sources: int, look_ups: int) -> _Kind:
    return _Kind()


def _source(equation: core.JaxprEqn) -> Hashable:
    """The primitive and the functions on the stack. Places within them move as Python warms up."""
    traceback = equation.source_info.traceback
    codes = [] if traceback is None else traceback.raw_frames()[0]
    return equation.primitive, *map(id, codes)


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _numpy_arrays(traced: Trace) -> set[int]:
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
        if event == "call" and _is_users(frame.f_globals.get("__name__")):
            calls[frame.f_code] += 1

    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(None)


@functools.cache
def _is_users(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    return package not in _LIBRARIES and not package.startswith("namedtuple_")
