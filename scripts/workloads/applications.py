"""System identification and b-min-sep regression."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numba import prange
from scipy import linalg

import mcjax
from workloads.workload import Workload, in_precision, parallel


def sysid() -> Workload:
    n, a, k0 = 4, 6.0, 60.0
    matrix = 0.5 * np.eye(n) + 0.3 * np.eye(n, k=1)
    arrays = in_precision(
        matrix, np.linalg.cholesky(linalg.solve_discrete_lyapunov(matrix, np.eye(n) / 3))
    )
    dynamics, factor = map(jnp.asarray, arrays)
    gap = lambda x: jnp.sum(((x - dynamics) @ factor) ** 2) / 2

    def jax_run(key: jax.Array, steps: int) -> Any:
        def step(carry: Any, k: jax.Array) -> Any:
            key, x, z, peak = carry
            key, draw = jax.random.split(key)
            following = dynamics @ z + jax.random.uniform(draw, (n,), minval=-1)
            x = x - a / (k + k0) * jnp.outer(x @ z - following, z)
            return (key, x, following, jnp.maximum(peak, gap(x) * (k + 1 + k0))), None

        carry = key, jnp.zeros((n, n)), jnp.zeros(n), 0.0
        (_, x, _, peak), _ = jax.lax.scan(step, carry, jnp.arange(steps, dtype=float))
        return gap(x), peak

    @parallel
    def numba_runs(runs: int, steps: int, dynamics: Any, factor: Any) -> Any:
        gaps, peaks, real = np.empty(runs), np.empty(runs), dynamics.dtype.type
        for run in prange(runs):
            x, z, following = np.zeros_like(dynamics), np.zeros(n, real), np.zeros(n, real)
            gap, peak = 0.0, 0.0
            for k in range(steps):
                size, twice = real(a / (k + k0)), real(0)
                for i in range(n):
                    ahead, predicted = real(2 * np.random.random() - 1), real(0)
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
                        twice += entry * entry
                for i in range(n):
                    z[i] = following[i]
                gap = twice / 2
                peak = max(peak, gap * (k + 1 + k0))
            gaps[run], peaks[run] = gap, peak
        return gaps, peaks

    return Workload(
        mcjax.problems.system_identification(matrix),
        mcjax.sgd(mcjax.schedules.harmonic(a, k0)),
        {"1/k": lambda k: 1 / (k + k0)},
        jax_run,
        lambda runs, steps: numba_runs(runs, steps, *arrays),
    )


def minsep(n: int) -> Workload:
    """b = 8 and a mean batch of 8, from a cold start. Numba skips geometrically too."""
    rng, b, d, a, k0 = np.random.default_rng(0), 8, 8, 4.0, 80.0
    rho = 1 / (n / 8 - (b - 1))
    features = rng.normal(size=(n, d))
    targets = features.sum(axis=1) + rng.normal(size=n)
    problem = mcjax.problems.supervised(
        features, targets, mcjax.chains.min_sep(n, b, rho, warm=False)
    )
    kappa = 1 - (1 - 8 / n) ** n
    arrays = in_precision(features, targets, kappa * features.T @ features / n, problem.x_star)
    rows, labels, hessian, x_star = map(jnp.asarray, arrays)

    def jax_run(key: jax.Array, steps: int) -> Any:
        def step(carry: Any, k: jax.Array) -> Any:
            key, x, rest = carry
            key, draw = jax.random.split(key)
            batch = (rest == 0) & jax.random.bernoulli(draw, rho, (n,))
            gradient = (batch * (rows @ x - labels)) @ rows / jnp.maximum(batch.sum(), 1)
            rest = jnp.where(batch, b - 1, jnp.maximum(rest - 1, 0))
            return (key, x - a / (k + k0) * gradient, rest), None

        carry = key, jnp.zeros(d), jnp.zeros(n, jnp.int8)
        (_, x, _), _ = jax.lax.scan(step, carry, jnp.arange(steps, dtype=float))
        return (x - x_star) @ hessian @ (x - x_star) / 2, None

    @parallel
    def numba_runs(runs: int, steps: int, rows: Any, labels: Any, hessian: Any, best: Any) -> Any:
        gaps, rate = np.empty(runs), -1 / np.log1p(-rho)
        for run in prange(runs):
            x, total, used = np.zeros(d, rows.dtype), np.zeros(d, rows.dtype), np.full(n, -b)
            for k in range(steps):
                size, example = 0, int(rate * np.random.exponential())
                while example < n:
                    if k - used[example] >= b:
                        used[example], size, error = k, size + 1, -labels[example]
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
        problem, method, {}, jax_run, lambda *sizes: numba_runs(*sizes, *arrays), runs=1024
    )
