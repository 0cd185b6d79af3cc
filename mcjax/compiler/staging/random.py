"""JAX's key primitives in terms of the bare Threefry hash, which can then be inlined."""

import functools
import math
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax.extend import core

from mcjax._util import threefry
from mcjax.compiler.staging.jaxprs import input_shapes


def _each_counter(keys: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """The two words of each key's hash of 0, 1, 2, ..., in an array of this shape."""
    counters = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) if shape else 0
    return threefry.encrypt(keys.reshape(keys.shape + (1,) * len(shape)), counters)


def _bits(keys: jax.Array, *, shape: tuple[int, ...], bit_width: int) -> jax.Array:
    high, low = _each_counter(keys, shape)
    if bit_width == 64:
        return high.astype(jnp.uint64) << 32 | low.astype(jnp.uint64)
    return (high ^ low).astype(f"uint{bit_width}")


def _split(keys: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    return threefry.as_key(*_each_counter(keys, shape))


def _fold_in(keys: jax.Array, data: jax.Array) -> jax.Array:
    return threefry.as_key(*threefry.encrypt(keys, data))


_DEFINITIONS: dict[str, Callable[..., jax.Array]] = {
    "random_bits": _bits,
    "random_split": _split,
    "random_fold_in": _fold_in,
}


def definition(eqn: core.JaxprEqn) -> core.ClosedJaxpr | None:
    """The jaxpr that can replace a primitive on Threefry keys; None for any other equation."""
    if eqn.primitive.name not in _DEFINITIONS or eqn.params.get("num_streams", 1) != 1:
        return None
    inputs = input_shapes(eqn)
    keys, *_ = inputs
    if str(keys.dtype) != "key<fry>":
        return None
    params = {name: eqn.params[name] for name in ("shape", "bit_width") if name in eqn.params}
    return _trace(eqn.primitive.name, inputs, **params)


@functools.lru_cache(256)
def _trace(
    primitive: str, inputs: tuple[jax.ShapeDtypeStruct, ...], **params: Hashable
) -> core.ClosedJaxpr:
    with jax.numpy_rank_promotion("allow"):
        return jax.make_jaxpr(functools.partial(_DEFINITIONS[primitive], **params))(*inputs)
