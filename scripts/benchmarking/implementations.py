"""A workload as calls that can be timed: each returns only when its device has finished."""

from collections.abc import Callable

import jax
from numpy.typing import ArrayLike
from workloads import Workload

import mcjax

Call = Callable[[], ArrayLike]  # takes all the runs, and returns their final gaps
Implementation = Callable[[int], Call]  # gives the call for so many steps


def in_mcjax(workload: Workload, backend: str, *, inside_jit: bool) -> Implementation:
    def for_steps(steps: int) -> Call:
        def gaps_and_peaks(key: jax.Array) -> tuple[ArrayLike, list[ArrayLike]]:
            result = mcjax.simulate(
                workload.problem,
                workload.method,
                key=key,
                runs=workload.runs,
                steps=steps,
                record=[steps],
                envelopes=workload.envelopes,
                backend=backend,
                progress=False,
            )
            return result["gap"][:, -1], [result.sup(name) for name in result.envelopes]

        function = jax.jit(gaps_and_peaks) if inside_jit else gaps_and_peaks
        key = jax.random.key(0)  # beforehand, as are the JAX peer's

        def call() -> ArrayLike:
            gaps, _ = jax.block_until_ready(function(key))
            return gaps

        return call

    return for_steps


def jax_function(workload: Workload, steps: int) -> jax.stages.Wrapped:
    """All the runs in idiomatic JAX, as a function of their keys."""
    return jax.jit(jax.vmap(lambda key: workload.jax_run(key, steps)))


def in_jax(workload: Workload) -> Implementation:
    def for_steps(steps: int) -> Call:
        function = jax_function(workload, steps)
        keys = jax.random.split(jax.random.key(1), workload.runs)

        def call() -> ArrayLike:
            gaps, _ = jax.block_until_ready(function(keys))
            return gaps

        return call

    return for_steps


def in_numba(workload: Workload) -> Implementation:
    def for_steps(steps: int) -> Call:
        def call() -> ArrayLike:
            gaps, _ = workload.numba_runs(workload.runs, steps)
            return gaps

        return call

    return for_steps
