"""A program's blocks over a batch of runs, in tiles."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mcjax._util.jax_helpers import PyTree
from mcjax.backends._contract import Array, Arrays, Step
from mcjax.backends._placement import footprint
from mcjax.backends.scan._deferred import DeferredWrites, LoopState
from mcjax.backends.scan._evaluate import Values, evaluate
from mcjax.compiler import Block, Equation, Program, split_draws

_TILE_BYTES = 2**19  # about a core's second-level cache
_WIDEST_TILE = 1024
_NARROWEST_TILE = 8  # XLA unrolls a loop over two or three runs, and then makes no vectors
_LARGEST_NARROW_TILE_BYTES = 2**23
_LARGEST_WHOLE_PASS_BYTES = 2**22  # in one pass over so little, tiles do not repay their compiling
_SMALLEST_SLOW_SUM = 32  # entries


class _StaticLoop(NamedTuple):
    steps: int
    unroll: int  # each iteration launches kernels, but XLA compiles so many copies of the step


_STATIC_LOOPS = _StaticLoop(steps=256, unroll=8), _StaticLoop(steps=16, unroll=2)


@functools.lru_cache(32)
def preparation(block: Block) -> Callable[[Arrays], Arrays]:
    """The jitted function from a program's arguments to the values that all runs share."""
    return jax.jit(lambda arguments: evaluate(block, arguments))


class Batched:
    """The jitted functions of a program. Arrays other than `shared` lead with the runs.

    If `is_tiled`, they loop over cache-sized tiles of the batch; otherwise they take it whole.
    """

    def __init__(self, program: Program, is_tiled: bool) -> None:
        self.program = program
        self.is_tiled = is_tiled
        self._writes = DeferredWrites(program)
        self.begin = jax.jit(self._begin)
        self.advance = jax.jit(self._advance)
        self.observe = jax.jit(self._observe)

    def step(self, shared: Arrays, data: Arrays, k: Step, carry: Arrays) -> Arrays:
        """The carry after the one step k."""

        def one_run(data: Arrays, carry: Arrays) -> Arrays:
            return evaluate(self.program.step, [*shared, *data, k, *carry], written_out=True)

        return jax.vmap(one_run)(data, carry)

    def _begin(self, shared: Arrays, numbers: Array) -> tuple[Arrays, Arrays]:
        def one_run(number: jax.Array) -> tuple[Arrays, Arrays]:
            outputs = evaluate(self.program.begin, [*shared, number], written_out=True)
            return self.program.data_and_carry(outputs)

        return self._in_tiles(self.program.begin, jax.vmap(one_run), numbers)

    def _observe(self, shared: Arrays, data: Arrays, carry: Arrays) -> Arrays:
        def one_run(data: Arrays, carry: Arrays) -> Arrays:
            return evaluate(self.program.observe, [*shared, *data, *carry])

        return self._in_tiles(self.program.observe, jax.vmap(one_run), data, carry)

    def _advance(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step
    ) -> Arrays:
        loop = self._pipelined if self.is_tiled else self._in_static_loops

        def advance_tile(data: Arrays, carry: Arrays) -> Arrays:
            state = loop(shared, data, jax.vmap(self._writes.enter)(carry), start, stop)
            return jax.vmap(self._writes.leave)(state)

        return self._in_tiles(self.program.step, advance_tile, list(data), list(carry))

    def _in_static_loops(
        self, shared: Arrays, data: Arrays, state: LoopState, start: Step, stop: Step
    ) -> LoopState:
        """An accelerator waits on the host at each iteration of a loop of unknown length.

        So such loops repeat static ones, the longest first, and take only the last steps singly.
        """

        @jax.jit
        def step(k: jax.Array, state: LoopState) -> LoopState:
            def one_run(data: Arrays, state: LoopState) -> LoopState:
                return self._writes.step(self.program.step, [*shared, *data, k], state)

            return jax.vmap(one_run)(data, state)

        def repeated(loop: _StaticLoop, start: Step, times: Step, state: LoopState) -> LoopState:
            def once(done: jax.Array, state: LoopState) -> LoopState:
                first = start + done * loop.steps

                def one_step(offset: jax.Array, state: LoopState) -> LoopState:
                    return step(first + offset, state)

                return lax.fori_loop(0, loop.steps, one_step, state, unroll=loop.unroll)

            return lax.fori_loop(jnp.zeros_like(times), times, once, state)

        for loop in _STATIC_LOOPS:
            times = (stop - start) // loop.steps
            state = repeated(loop, start, times, state)
            start = start + times * loop.steps
        return lax.fori_loop(start, stop, step, state)

    def _pipelined(
        self, shared: Arrays, data: Arrays, state: LoopState, start: Step, stop: Step
    ) -> LoopState:
        """Hash one step ahead, or XLA would copy the hash into every look-up that uses it."""
        draws, rest = split_draws(self.program)
        large_sums = functools.partial(_large_sum, rest)

        def draw(k: Step, written_out: bool) -> Arrays:
            def one_run(data: Arrays) -> Arrays:
                return evaluate(draws, [*shared, *data, k], written_out=written_out)

            return jax.vmap(one_run)(data)

        def step(k: jax.Array, loop: tuple[LoopState, Arrays]) -> tuple[LoopState, Arrays]:
            def one_run(data: Arrays, state: LoopState, drawn: Arrays) -> LoopState:
                return self._writes.step(rest, [*shared, *data, k], state, drawn, large_sums)

            return jax.vmap(one_run)(data, *loop), draw(k + 1, written_out=True)

        state, _ = lax.fori_loop(start, stop, step, (state, draw(start, written_out=False)))
        return state

    def _in_tiles(self, block: Block, function: Callable[..., PyTree], *batch: PyTree) -> PyTree:
        runs = len(jax.tree.leaves(batch)[0])
        is_step = block is self.program.step
        busy_bytes = footprint(self.program, block, self._writes.untouched if is_step else ())
        tiles = math.ceil(runs / _cache_tile(busy_bytes)) if self.is_tiled else 1
        if tiles == 1 or (not is_step and runs * busy_bytes <= _LARGEST_WHOLE_PASS_BYTES):
            return function(*batch)
        width = math.ceil(runs / tiles)

        def split(array: jax.Array) -> jax.Array:
            if tiles * width > runs:  # the last tile is filled with copies of the last run
                array = array[jnp.minimum(jnp.arange(tiles * width), runs - 1)]
            return array.reshape(tiles, width, *array.shape[1:])

        def merge(array: jax.Array) -> jax.Array:
            return array.reshape(tiles * width, *array.shape[2:])[:runs]

        outputs = lax.map(lambda tile: function(*tile), jax.tree.map(split, batch))
        return jax.tree.map(merge, outputs)


batched = functools.lru_cache(32)(Batched)


def _large_sum(step: Block, equation: Equation, operands: list) -> Values | None:
    """A large sum that goes into the carry, with a term times a 1 that XLA cannot see through.

    On a CPU, XLA gives a pass that broadcasts no number to an emitter whose code is up to eight
    times slower. A compensated sum is two such passes.
    """
    if equation.name not in ("add", "sub"):
        return None
    (total,) = equation.outputs
    if total not in step.outputs or total.dtype.kind != "f" or total.size < _SMALLEST_SLOW_SUM:
        return None
    one = lax.optimization_barrier(jnp.ones((), total.dtype))
    left, right = operands
    return [equation.primitive.bind(left, one * right)]


def _cache_tile(busy_bytes: int) -> int:
    """The most runs, as a power of two, that fit in a CPU core's cache."""
    narrowest = _NARROWEST_TILE if _NARROWEST_TILE * busy_bytes <= _LARGEST_NARROW_TILE_BYTES else 1
    fitting = min(max(_TILE_BYTES // max(busy_bytes, 1), narrowest), _WIDEST_TILE)
    return 1 << (fitting.bit_length() - 1)
