"""Scan as a back end: what it costs, and where its arrays lie."""

import threading
from collections.abc import Callable

import jax
import numpy as np

from mcjax._util.jax_helpers import PyTree
from mcjax.backends import _placement
from mcjax.backends._contract import Array, Arrays, Cost, Functions, Step
from mcjax.backends._placement import Placement
from mcjax.backends.scan import _cost
from mcjax.backends.scan._batched import batched
from mcjax.compiler import Program

_LIVE_FOOTPRINTS = 4  # XLA's unrolled loops keep the values of several steps


class Scan:
    name = "scan"

    def cost(self, program: Program) -> Cost:
        return _cost.cost(program)

    def compile(self, program: Program, runs: int, threads: int) -> "ScanExecutable":
        if _placement.on_cpu() and len(_placement.devices()) == 1:
            return ScanExecutable(program, _placement.on_threads(program, runs, threads))
        step_bytes = _LIVE_FOOTPRINTS * _placement.footprint(program, program.step)
        return ScanExecutable(program, _placement.on_devices(program, runs, step_bytes))


class ScanExecutable:
    """XLA compiles each function at its first call.

    Args:
        advance: A jitted function to take the steps in place of scan's.
    """

    def __init__(
        self, program: Program, placement: Placement, advance: Callable[..., Arrays] | None = None
    ) -> None:
        self.width = placement.width
        self.workers = placement.workers
        self.device = _placement.devices()[0].device_kind
        self._program = program
        self._placement = placement
        functions = batched(program, placement.is_tiled)
        self._begin = _FirstCallAlone(functions.begin)
        self._advance = _FirstCallAlone(advance or functions.advance)
        self._observe = _FirstCallAlone(functions.observe)

    def share(self, shared: Arrays) -> Arrays:
        return jax.device_put(list(shared), self._placement.everywhere)

    def begin(self, shared: Arrays, numbers: Array) -> tuple[Arrays, Arrays]:
        return self._begin(shared, self._spread(numbers))

    def advance(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step
    ) -> Arrays:
        integer = np.dtype(jax.dtypes.canonicalize_dtype(int)).type
        data, carry = self._spread((list(data), list(carry)))
        advanced = self._advance(shared, data, carry, integer(start), integer(stop))
        return jax.block_until_ready(advanced)

    def observe(self, shared: Arrays, data: Arrays, carry: Arrays) -> Arrays:
        return self._observe(shared, *self._spread((list(data), list(carry))))

    def traced(self, *, may_fall_back: bool) -> Functions:
        return batched(self._program, _placement.on_cpu())

    def _spread(self, arrays: PyTree) -> PyTree:
        """Arrays that lay anywhere else would make XLA compile again."""
        sharding = self._placement.over_runs
        leaves, structure = jax.tree.flatten(arrays)
        # `device_put` takes as long for an array that is in place as for one that it moves.
        misplaced = {
            place: leaf
            for place, leaf in enumerate(leaves)
            if not (isinstance(leaf, jax.Array) and leaf.committed and leaf.sharding == sharding)
        }
        moved = jax.device_put(misplaced, sharding) if misplaced else {}
        return structure.unflatten(moved.get(place, leaf) for place, leaf in enumerate(leaves))


class _FirstCallAlone:
    """Threads that all made the first call of a jitted function would each compile it."""

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._is_compiled = False

    def __call__(self, *arguments: PyTree) -> PyTree:
        with self._lock:
            if not self._is_compiled:
                result = self._function(*arguments)
                self._is_compiled = True
                return result
        return self._function(*arguments)
