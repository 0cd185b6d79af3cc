"""A CPU kernel as a JAX function."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.host_arrays import from_host, is_key
from mcjax.backends import _placement
from mcjax.backends._contract import Array, Arrays, Step
from mcjax.backends.fused import cpu
from mcjax.compiler import Program


@dataclass(frozen=True)
class Callback:
    kernel: cpu.Kernel
    threads: int
    width: int  # the runs that a thread takes at a time

    def __call__(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step
    ) -> list[jax.Array]:
        shared_words, data_words, carry_words = jax.tree.map(_as_words, (shared, data, carry))
        shapes = [jax.ShapeDtypeStruct(words.shape, words.dtype) for words in carry_words]
        ends = jnp.stack([start, stop]).astype(jnp.int32)
        arguments = shared_words, data_words, carry_words, ends
        advanced = jax.pure_callback(self._on_host, shapes, *arguments, vmap_method="sequential")
        return [_from_words(new, like=old) for new, old in zip(advanced, carry)]

    def of(self, program: Program, arguments: Arrays, runs: int) -> "Callback":
        placement = _placement.on_threads(program, runs, self.threads)
        return Callback(cpu.kernel(program), placement.workers, placement.width)

    def _on_host(self, *arguments: Arrays) -> list[np.ndarray]:
        shared, data, carry, ends = jax.tree.map(np.asarray, arguments)
        start, stop = ends.tolist()

        def advance(first: int) -> list[np.ndarray]:
            rows = slice(first, first + self.width)
            own_data = [array[rows] for array in data]
            own_carry = [array[rows] for array in carry]
            return self.kernel.advance(shared, own_data, own_carry, start, stop)

        with ThreadPoolExecutor(self.threads) as pool:
            parts = pool.map(advance, range(0, len(carry[0]), self.width))
            return [np.concatenate(pieces) for pieces in zip(*parts)]


def _as_words(array: jax.Array) -> jax.Array:
    """A callback's thread does not see `with jax.enable_x64()`, and would round 64-bit values."""
    if is_key(array.dtype):
        return jax.random.key_data(array)
    return jax.lax.bitcast_convert_type(array, jnp.uint32) if array.dtype.itemsize == 8 else array


def _from_words(words: jax.Array, like: Array) -> jax.Array:
    dtype = like.dtype
    if is_key(dtype):
        return from_host(words, dtype)
    return jax.lax.bitcast_convert_type(words, dtype) if dtype.itemsize == 8 else words
