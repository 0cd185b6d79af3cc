"""The pace of many stacked instances, beside that of one instance with as many runs in all."""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import mcjax

INSTANCES = 300
RUNS = 128  # of each
STEPS = 10_000
ROUNDS = 3


class Paces(NamedTuple):
    """In millions of run-steps a second."""

    stacked: float
    single: float  # the faster of a plain call and one under jit

    @property
    def share(self) -> float:
        return self.stacked / self.single

    def line(self) -> str:
        return (
            f"{INSTANCES} stacked instances of {RUNS} runs take {self.stacked:,.0f} million steps "
            f"a second: {self.share:.2f} of the pace of one instance with as many runs in all"
        )


def instances(count: int) -> list[tuple[mcjax.Problem, mcjax.Method]]:
    """Quadratics in two dimensions, each with its own chain on three states and step sizes."""
    rng = np.random.default_rng(0)

    def instance() -> tuple[mcjax.Problem, mcjax.Method]:
        chain = mcjax.chains.finite(rng.dirichlet(np.ones(3), 3))
        roots = rng.normal(size=(3, 2, 2)) / 2
        hessians = np.eye(2) + roots @ roots.mT
        problem = mcjax.problems.quadratic(chain, hessians, rng.normal(size=(3, 2)))
        return problem, mcjax.sgd(mcjax.schedules.harmonic(*rng.uniform([2, 50], [4, 100])))

    return [instance() for _ in range(count)]


def measure(steps: int = STEPS, clock: Callable[[], float] = time.perf_counter) -> Paces:
    """Time both on the fused back end, in the precision and on the device in force.

    It exits unless every stacked instance gives the gaps that it gives alone.
    """
    members = instances(INSTANCES)
    family = jax.device_put(mcjax.stack(members))
    options = {"key": jax.random.key(0), "steps": steps, "backend": "fused"}

    def gaps(member: tuple[mcjax.Problem, mcjax.Method], runs: int = RUNS) -> np.ndarray:
        return mcjax.simulate(*member, runs=runs, progress=False, **options)["gap"]

    stacked = jax.jit(jax.vmap(gaps))
    in_jit = jax.jit(lambda: gaps(members[0], INSTANCES * RUNS))
    calls = [lambda: stacked(family), in_jit, lambda: gaps(members[0], INSTANCES * RUNS)]

    def pace(call: Callable[[], np.ndarray]) -> float:
        began = clock()
        jax.block_until_ready(call())
        return INSTANCES * RUNS * steps / (clock() - began) / 1e6

    _compiling, *rounds = ([pace(call) for call in calls] for _ in range(1 + ROUNDS))
    of_stack, *of_one = np.median(rounds, axis=0).tolist()

    for place, together in enumerate(np.asarray(stacked(family))):
        alone = gaps(members[place])
        rounding = np.finfo(alone.dtype).eps ** 0.5 * alone.max(axis=0)
        if not (np.abs(together - alone) <= rounding).all():
            sys.exit(f"The stacked instance {place} differs from the same instance run alone.")
    return Paces(of_stack, max(of_one))
