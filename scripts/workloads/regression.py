"""Least squares on a finite chain."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import networkx
import numpy as np
from numba import prange
from sklearn.datasets import load_diabetes

import mcjax
from workloads.workload import Workload, in_precision, parallel


def jax_walk(
    chain: Any, gradient: Callable, gap: Callable, x0: Any, a: float, k0: float, every_step: bool
) -> Callable[[jax.Array, int], Any]:
    matrix, start = jnp.asarray(chain.analysis.matrix.toarray()), jnp.asarray(chain.start)

    def run(key: jax.Array, steps: int) -> Any:
        def step(carry: Any, k: jax.Array) -> Any:
            key, x, z, peak = carry
            key, draw = jax.random.split(key)
            x = x - a / (k + k0) * gradient(x, z)
            if every_step:
                peak = jnp.maximum(peak, gap(x) * (k + 1 + k0))
            return (key, x, jax.random.choice(draw, chain.n, p=matrix[z]), peak), None

        key, draw = jax.random.split(key)
        carry = key, jnp.asarray(x0), jax.random.choice(draw, chain.n, p=start), 0.0
        (_, x, _, peak), _ = jax.lax.scan(step, carry, jnp.arange(steps, dtype=float))
        return gap(x), peak

    return run


def cumulative(chain: Any) -> tuple[np.ndarray, np.ndarray]:
    rows = np.cumsum(np.vstack([chain.analysis.matrix.toarray(), chain.start]), axis=1)
    rows /= rows[:, -1:]
    return rows[:-1], rows[-1]


def scalar() -> Workload:
    chain, a, k0 = mcjax.chains.finite([[0.9, 0.1], [0.1, 0.9]]), 2.0, 10.0
    shifts = jnp.array([1.0, -1.0])
    loss, gap = (lambda x, z: (x - shifts[z]) ** 2 / 2), (lambda x: x**2 / 2)

    @parallel
    def numba_runs(runs: int, steps: int) -> Any:
        gaps, peaks = np.empty(runs), np.empty(runs)
        for run in prange(runs):
            x, shift, peak = 1.0, 1.0 if np.random.random() < 0.5 else -1.0, 0.0
            for k in range(steps):
                x -= a / (k + k0) * (x - shift)
                peak = max(peak, x * x / 2 * (k + 1 + k0))
                if np.random.random() < 0.1:
                    shift = -shift
            gaps[run], peaks[run] = x * x / 2, peak
        return gaps, peaks

    return Workload(
        mcjax.Problem(chain, x0=1.0, loss=loss, gap=gap),
        mcjax.sgd(mcjax.schedules.harmonic(a, k0)),
        {"1/k": lambda k: 1 / (k + k0)},
        jax_walk(chain, jax.grad(loss), gap, 1.0, a, k0, every_step=True),
        numba_runs,
    )


def token(d: int = 8, every_step: bool = True) -> Workload:
    """A lazy walk on a ring of 32 nodes with one row each, through an autodiff loss."""
    rng, n, a, k0 = np.random.default_rng(0), 32, 4.0, 10.0 * d
    chain = mcjax.chains.lazy_walk(networkx.cycle_graph(n))
    features = rng.normal(size=(n, d))
    targets = features.sum(axis=1) + 0.1 * rng.normal(size=n)
    optimum = np.linalg.lstsq(features, targets)[0]
    arrays = in_precision(features, targets, features.T @ features / n, optimum)
    rows, labels, hessian, x_star = map(jnp.asarray, arrays)
    loss = lambda x, z: (rows[z] @ x - labels[z]) ** 2 / 2
    gap = lambda x: (x - x_star) @ hessian @ (x - x_star) / 2

    @parallel
    def numba_runs(
        runs: int, steps: int, cdf: Any, start: Any, rows: Any, labels: Any, hessian: Any, best: Any
    ) -> Any:
        gaps, peaks = np.empty(runs), np.empty(runs)
        for run in prange(runs):
            x, gap, peak = np.zeros(d, rows.dtype), 0.0, 0.0
            z = np.searchsorted(start, np.random.random(), side="right")
            for k in range(steps):
                error = -labels[z]
                for i in range(d):
                    error += rows[z, i] * x[i]
                error = rows.dtype.type(error * a / (k + k0))
                for i in range(d):
                    x[i] -= error * rows[z, i]
                if every_step or k == steps - 1:
                    twice = rows.dtype.type(0)
                    for i in range(d):
                        for j in range(d):
                            twice += (x[i] - best[i]) * hessian[i, j] * (x[j] - best[j])
                    gap = twice / 2
                    peak = max(peak, gap * (k + 1 + k0))
                z = np.searchsorted(cdf[z], np.random.random(), side="right")
            gaps[run], peaks[run] = gap, peak
        return gaps, peaks

    tables = (*cumulative(chain), *arrays)
    return Workload(
        mcjax.Problem(chain, x0=jnp.zeros(d), loss=loss, gap=gap),
        mcjax.sgd(mcjax.schedules.harmonic(a, k0)),
        {"1/k": lambda k: 1 / (k + k0)} if every_step else {},
        jax_walk(chain, jax.grad(loss), gap, jnp.zeros(d), a, k0, every_step),
        lambda runs, steps: numba_runs(runs, steps, *tables),
    )


def demo() -> Workload:
    """The demo's ready problem. The peers also work from each node's Gram matrix."""
    table: Any = load_diabetes(scaled=False)
    columns = table.data[:, [2, 3, 8]]
    features = np.c_[(columns - columns.mean(0)) / columns.std(0), np.ones(len(columns))]
    problem = mcjax.problems.token_regression(features, table.target, networkx.karate_club_graph())
    parts = np.array_split(np.arange(len(features)), 34)
    d, a, k0 = 4, 4.0, 20.0
    arrays = in_precision(
        [features[part].T @ features[part] / len(part) for part in parts],
        [features[part].T @ table.target[part] / len(part) for part in parts],
        features.T @ features / len(features),
        problem.x_star,
    )
    grams, moments, hessian, x_star = map(jnp.asarray, arrays)
    gradient = lambda x, z: grams[z] @ x - moments[z]
    gap = lambda x: (x - x_star) @ hessian @ (x - x_star) / 2

    @parallel
    def numba_runs(
        runs: int,
        steps: int,
        cdf: Any,
        start: Any,
        grams: Any,
        moments: Any,
        hessian: Any,
        best: Any,
    ) -> Any:
        gaps, peaks = np.empty(runs), np.empty(runs)
        for run in prange(runs):
            x, slope, gap, peak = np.zeros(d, grams.dtype), np.zeros(d, grams.dtype), 0.0, 0.0
            z = np.searchsorted(start, np.random.random(), side="right")
            for k in range(steps):
                for i in range(d):
                    total = -moments[z, i]
                    for j in range(d):
                        total += grams[z, i, j] * x[j]
                    slope[i] = total
                size, twice = grams.dtype.type(a / (k + k0)), grams.dtype.type(0)
                for i in range(d):
                    x[i] -= size * slope[i]
                for i in range(d):
                    for j in range(d):
                        twice += (x[i] - best[i]) * hessian[i, j] * (x[j] - best[j])
                gap = twice / 2
                peak = max(peak, gap * (k + 1 + k0))
                z = np.searchsorted(cdf[z], np.random.random(), side="right")
            gaps[run], peaks[run] = gap, peak
        return gaps, peaks

    tables = (*cumulative(problem.chain), *arrays)
    return Workload(
        problem,
        mcjax.sgd(mcjax.schedules.harmonic(a, k0)),
        {"1/k": lambda k: 1 / (k + k0)},
        jax_walk(problem.chain, gradient, gap, jnp.zeros(d), a, k0, every_step=True),
        lambda runs, steps: numba_runs(runs, steps, *tables),
    )
