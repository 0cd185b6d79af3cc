"""Code that calls back into Python, with a stand-in for where it cannot.

Whether a traced computation is exported, and for which platform, is known only when it is lowered.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import batching, mlir

Function = Callable[..., Sequence[jax.Array]]  # from arrays to a list of arrays

_either = core.Primitive("mcjax_on_host_or_else")
_either.multiple_results = True


def on_host_or_else(
    on_host: Function, portable: Function, *arrays: Any, platform: str | None
) -> list[jax.Array]:
    """`on_host(*arrays)` when compiled for `platform` in this process, or else `portable(*arrays)`.

    A platform of None stands for any. It works under `jit` and `vmap`, and has no derivative.
    """
    return _either.bind(*arrays, on_host=on_host, portable=portable, platform=platform)


def _run(*arrays: jax.Array, on_host: Function, **_: Any) -> Sequence[jax.Array]:
    return on_host(*arrays)


def _types(*types: Any, on_host: Function, **_: Any) -> Sequence[Any]:
    return jax.make_jaxpr(on_host)(*types).out_avals


def _lower(
    context: Any, *operands: Any, on_host: Function, portable: Function, platform: str | None
) -> Any:
    module = context.module_context
    is_served = len(module.platforms) == 1 and platform in (None, *module.platforms)
    is_here = is_served and not module.lowering_parameters.for_export
    return mlir.lower_fun(on_host if is_here else portable)(context, *operands)


def _map(
    axis: Any,
    arrays: Sequence[jax.Array],
    axes: Sequence[int | None],
    platform: str | None,
    **functions: Function,
) -> tuple[list[jax.Array], list[int | None]]:
    if all(mapped is None for mapped in axes):
        results = _either.bind(*arrays, platform=platform, **functions)
        return results, [None] * len(results)
    functions = {name: jax.vmap(function, tuple(axes)) for name, function in functions.items()}
    results = _either.bind(*arrays, platform=platform, **functions)
    return results, [0] * len(results)


_either.def_impl(_run)
_either.def_abstract_eval(_types)
mlir.register_lowering(_either, _lower, cacheable=False)
batching.fancy_primitive_batchers[_either] = _map
