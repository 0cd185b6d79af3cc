"""System identification and b-min-sep regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numba import prange
from scipy import linalg

import mcjax
from workloads.workload import JaxOutcome, NumbaOutcome, Workload, in_precision, parallel


class Identification(NamedTuple):
    key: jax.Array
    x: jax.Array
    z: jax.Array
    peak: jax.Array


class Subsampling(NamedTuple):
    key: jax.Array
    x: jax.Array
    rest: jax.Array  # the steps that each example must still sit out


def sysid() -> Workload:
    """Learning the 4 x 4 matrix of a linear system from one trajectory with uniform noise."""
    n = 4
    a = 6.0
    k0 = 60.0
    matrix = 0.5 * np.eye(n) + 0.3 * np.eye(n, k=1)
    covariance = linalg.solve_discrete_lyapunov(matrix, np.eye(n) / 3)
    arrays = in_precision(matrix, np.linalg.cholesky(covariance))
    dynamics, factor = map(jnp.asarray, arrays)

    def gap(x: jax.Array) -> jax.Array:
        return jnp.sum(((x - dynamics) @ factor) ** 2) / 2

    def step(state: Identification, k: jax.Array) -> tuple[Identification, None]:
        key, draw = jax.random.split(state.key)
        following = dynamics @ state.z + jax.random.uniform(draw, (n,), minval=-1)
        x = state.x - a / (k + k0) * jnp.outer(state.x @ state.z - following, state.z)
        peak = jnp.maximum(state.peak, gap(x) * (k + 1 + k0))
        return Identification(key, x, following, peak), None

    def jax_run(key: jax.Array, steps: int) -> JaxOutcome:
        first = Identification(key, x=jnp.zeros((n, n)), z=jnp.zeros(n), peak=0.0)
        last, _ = jax.lax.scan(step, first, jnp.arange(steps, dtype=float))
        return gap(last.x), last.peak

    @parallel
    def numba_runs(runs: int, steps: int, dynamics: np.ndarray, factor: np.ndarray) -> NumbaOutcome:
        gaps = np.empty(runs)
        peaks = np.empty(runs)
        real = dynamics.dtype.type
        for run in prange(runs):
            x = np.zeros_like(dynamics)
            z = np.zeros(n, real)
            following = np.zeros(n, real)
            gap = 0.0
            peak = 0.0
            for k in range(steps):
                size = real(a / (k + k0))
                twice_gap = real(0)
                for i in range(n):
                    ahead = real(2 * np.random.random() - 1)
                    predicted = real(0)
                    for j in range(n):
                        ahead += dynamics[i, j] * z[j]
                        predicted += x[i, j] * z[j]
                    following[i] = ahead
                    for j in range(n):
                        x[i, j] -= size * (predicted - ahead) * z[j]
                    for j in range(n):
                        entry = real(0)
                        for m in range(j, n):
                            entry += (x[i, m] - dynamics[i, m]) * factor[m, j]
                        twice_gap += entry * entry
                for i in range(n):
                    z[i] = following[i]
                gap = twice_gap / 2
                peak = max(peak, gap * (k + 1 + k0))
            gaps[run] = gap
            peaks[run] = peak
        return gaps, peaks

    return Workload(
        problem=mcjax.problems.system_identification(matrix),
        method=mcjax.sgd(mcjax.schedules.harmonic(a, k0)),
        envelopes={"1/k": lambda k: 1 / (k + k0)},
        jax_run=jax_run,
        numba_runs=lambda runs, steps: numba_runs(runs, steps, *arrays),
    )


def minsep(n: int) -> Workload:
    """b = 8 and a mean batch of 8, from a cold start. Numba skips geometrically too."""
    rng = np.random.default_rng(0)
    b = 8
    d = 8
    a = 4.0
    k0 = 80.0
    rho = 1 / (n / 8 - (b - 1))
    features = rng.normal(size=(n, d))
    targets = features.sum(axis=1) + rng.normal(size=n)
    sampler = mcjax.chains.min_sep(n, b, rho, warm=False)
    problem = mcjax.problems.supervised(features, targets, sampler)
    kappa = 1 - (1 - 8 / n) ** n  # the probability that a batch is not empty
    arrays = in_precision(features, targets, kappa * features.T @ features / n, problem.x_star)
    rows, labels, hessian, x_star = map(jnp.asarray, arrays)

    def step(state: Subsampling, k: jax.Array) -> tuple[Subsampling, None]:
        key, draw = jax.random.split(state.key)
        batch = (state.rest == 0) & jax.random.bernoulli(draw, rho, (n,))
        gradient = (batch * (rows @ state.x - labels)) @ rows / jnp.maximum(batch.sum(), 1)
        rest = jnp.where(batch, b - 1, jnp.maximum(state.rest - 1, 0))
        return Subsampling(key, state.x - a / (k + k0) * gradient, rest), None

    def jax_run(key: jax.Array, steps: int) -> JaxOutcome:
        first = Subsampling(key, x=jnp.zeros(d), rest=jnp.zeros(n, jnp.int8))
        last, _ = jax.lax.scan(step, first, jnp.arange(steps, dtype=float))
        return (last.x - x_star) @ hessian @ (last.x - x_star) / 2, None

    @parallel
    def numba_runs(
        runs: int,
        steps: int,
        rows: np.ndarray,
        labels: np.ndarray,
        hessian: np.ndarray,
        best: np.ndarray,
    ) -> NumbaOutcome:
        gaps = np.empty(runs)
        rate = -1 / np.log1p(-rho)
        for run in prange(runs):
            x = np.zeros(d, rows.dtype)
            total = np.zeros(d, rows.dtype)
            used = np.full(n, -b)
            for k in range(steps):
                size = 0
                example = int(rate * np.random.exponential())
                while example < n:
                    if k - used[example] >= b:
                        used[example] = k
                        size = size + 1
                        error = -labels[example]
                        for i in range(d):
                            error += rows[example, i] * x[i]
                        for i in range(d):
                            total[i] += error * rows[example, i]
                    example += 1 + int(rate * np.random.exponential())
                share = rows.dtype.type(a / (k + k0) / max(size, 1))
                for i in range(d):
                    x[i] -= share * total[i]
                    total[i] = 0
            gaps[run] = np.sum(np.outer(x - best, x - best) * hessian) / 2
        return gaps, None

    method = mcjax.sgd(mcjax.schedules.harmonic(a, k0))
    return Workload(
        problem=problem,
        method=method,
        envelopes={},
        jax_run=jax_run,
        numba_runs=lambda runs, steps: numba_runs(runs, steps, *arrays),
        runs=1024,
    )
