"""Holding a kernel against scan, for a few runs and steps, before it is trusted on a GPU."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from mcjax._util import checks
from mcjax._util.host_arrays import from_host, is_key, to_host
from mcjax._util.jax_helpers import in_this_setting
from mcjax.backends._contract import Array, Arrays, Executable
from mcjax.backends.fused.cuda_agreement import Stretch, nudged
from mcjax.backends.scan import batched, preparation
from mcjax.compiler import Program, Unfusable

RUNS_ON_EACH_GPU = 101  # a whole block of threads, and a ragged one
_EDGES = (0, 3, 8)  # each stretch begins from scan's state, so that rounding cannot build up


class FailedTrial(Unfusable):
    """A kernel has given other numbers than scan, or could not be launched."""


def makes_up_numbers(arguments: Arrays) -> bool:
    """Whether JAX is tracing any but the first, which is the key: any key will do."""
    return any(map(checks.is_traced, arguments[1:]))


def try_out(executable: Executable, program: Program, arguments: Arrays) -> bool:
    """Compare with scan. Returns whether that told something: not if no float moved.

    Args:
        arguments: Those of the program. For any that JAX is tracing, numbers are made up.

    Raises:
        FailedTrial: If the two differ, or a launch fails.
        Unfusable: If made-up numbers might keep a loop from ending.
    """
    if makes_up_numbers(arguments) and any(equation.name == "while" for equation in program.walk()):
        raise Unfusable(
            "has a while loop and traced numbers, with which its kernel cannot be tried on the "
            "GPU (one call outside jit would do that)"
        )
    try:
        with ThreadPoolExecutor(1) as outside_any_trace:
            compare = in_this_setting(_compare)
            return outside_any_trace.submit(compare, executable, program, arguments).result()
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # by the path of JAX's dispatch
        cause = str(error).strip().splitlines()[-1]
        raise FailedTrial(
            f"could not be launched on the {executable.device} ({cause}; after some errors a "
            "process cannot use the GPU again)"
        ) from error


def _compare(executable: Executable, program: Program, arguments: Arrays) -> bool:
    rng = np.random.default_rng(0)
    concrete = [_made_up(each, rng) if checks.is_traced(each) else each for each in arguments]
    shared = executable.share(preparation(program.prepare)(concrete))
    data, carry = executable.begin(shared, np.arange(executable.width, dtype=np.uint32))
    step = jax.jit(batched(program, False).step)

    def by_scan(carry: Arrays, start: int, stop: int) -> Arrays:
        for k in range(start, stop):
            carry = step(shared, data, program.k.dtype.type(k), carry)
        return carry

    types = {var.dtype for equation in program.step.walk() for var in equation.outputs}
    coarsest = float(np.finfo(np.float32 if np.dtype(np.float32) in types else np.float64).eps)
    has_moved = False
    for start, stop in itertools.pairwise(_EDGES):
        found = executable.advance(shared, data, carry, start, stop)
        expected = by_scan(carry, start, stop)
        from_nearby = by_scan([nudged(array, rng) for array in carry], start, stop)
        stretch = Stretch(_as_rows(carry), _as_rows(expected), _as_rows(from_nearby), coarsest)
        if differing := stretch.differing_runs(_as_rows(found)):
            raise FailedTrial(
                f"gave other numbers on the {executable.device} as a kernel than by scan, in "
                f"{differing} of {executable.width} runs by step {stop}"
            )
        has_moved |= stretch.has_moved
        carry = expected
    return has_moved


def _as_rows(carry: Arrays) -> list[np.ndarray]:
    arrays = map(to_host, carry)
    return [array.reshape(len(array), array.size // len(array)) for array in arrays]


def _made_up(tracer: Array, rng: np.random.Generator) -> Array:
    """Numbers that can pass for keys, step sizes, probabilities and counts."""
    if is_key(tracer.dtype):
        return from_host(
            rng.integers(2**32, size=(*tracer.shape, 2), dtype=np.uint32), tracer.dtype
        )
    if tracer.dtype == np.uint32:
        return rng.integers(2**32, size=tracer.shape, dtype=np.uint32)
    if tracer.dtype.kind == "f":
        return rng.uniform(0.25, 0.75, tracer.shape).astype(tracer.dtype)
    return np.ones(tracer.shape, tracer.dtype)
