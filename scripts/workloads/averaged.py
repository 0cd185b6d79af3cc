"""Averaged, projected methods on the lazy cycle, with a constant step size."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np
from numba import prange

import mcjax
from workloads.workload import Workload, in_precision, parallel

SIZE = 0.02


def jax_cycle(n: int, update: Callable, x0: Any, gap: Callable) -> Callable[[jax.Array, int], Any]:
    def run(key: jax.Array, steps: int) -> Any:
        def step(carry: Any, _: None) -> Any:
            key, x, total, z = carry
            key, draw = jax.random.split(key)
            x = update(x, z)
            return (
                key,
                x,
                jax.tree.map(jnp.add, total, x),
                (z + jax.random.randint(draw, (), -1, 2)) % n,
            ), None

        key, draw = jax.random.split(key)
        (_, _, total, _), _ = jax.lax.scan(
            step, (key, x0, x0, jax.random.randint(draw, (), 0, n)), length=steps
        )
        return gap(jax.tree.map(lambda leaf: leaf / steps, total)), None

    return run


def into_ball(x: jax.Array, radius: float) -> jax.Array:
    return x * jnp.minimum(1, radius / jnp.linalg.norm(x))


@numba.njit(fastmath=True, inline="always")
def move_and_add(x: Any, direction: Any, scale: float, radius: float, total: Any) -> None:
    squared = x.dtype.type(0)
    for i in range(len(x)):
        x[i] += x.dtype.type(scale) * direction[i]
        squared += x[i] * x[i]
    shrink = x.dtype.type(radius / np.sqrt(squared) if squared > radius**2 else 1)
    for i in range(len(x)):
        x[i] *= shrink
        total[i] += x[i]


def logistic() -> Workload:
    rng, n, d, radius = np.random.default_rng(0), 1024, 16, 2.0
    features = rng.normal(size=(n, d)) / d**0.5
    (signed,) = in_precision(
        features * np.sign(features.sum(axis=1) + 0.5 * rng.normal(size=n))[:, None]
    )
    rows = jnp.asarray(signed)
    loss = lambda x, z: jax.nn.softplus(-rows[z] @ x)
    risk = lambda x: jax.nn.softplus(-rows @ x).mean()

    @parallel
    def numba_runs(runs: int, steps: int, rows: Any) -> Any:
        risks = np.empty(runs)
        for run in prange(runs):
            x, total, z = np.zeros(d, rows.dtype), np.zeros(d, rows.dtype), np.random.randint(n)
            for _ in range(steps):
                margin = rows.dtype.type(0)
                for i in range(d):
                    margin += rows[z, i] * x[i]
                move_and_add(x, rows[z], SIZE / (1 + np.exp(margin)), radius, total)
                z = (z + int(3 * np.random.random()) - 1) % n
            risks[run] = np.log1p(np.exp(-(rows * total).sum(axis=1) / steps)).mean()
        return risks, None

    update = lambda x, z: into_ball(x - SIZE * jax.grad(loss)(x, z), radius)
    return Workload(
        mcjax.Problem(mcjax.chains.lazy_cycle(n), x0=jnp.zeros(d), loss=loss, gap=risk),
        mcjax.sgd(SIZE, project=mcjax.projections.ball(radius), average="step"),
        {},
        jax_cycle(n, update, jnp.zeros(d), risk),
        lambda runs, steps: numba_runs(runs, steps, signed),
    )


def saddle() -> Workload:
    """A bilinear game in 8 + 8 dimensions, with a matrix and two vectors in each of 64 states."""
    rng, n, d = np.random.default_rng(0), 64, 8
    arrays = in_precision(rng.normal(size=(n, d, d)) / d, *rng.normal(size=(2, n, d)) / d**0.5)
    A, b, c = map(jnp.asarray, arrays)
    loss = lambda x, y, z: x @ (A[z] @ y + b[z]) - c[z] @ y

    def gap(x: jax.Array, y: jax.Array) -> jax.Array:
        replies = jnp.linalg.norm(x @ A.mean(0) - c.mean(0)) + jnp.linalg.norm(
            A.mean(0) @ y + b.mean(0)
        )
        return b.mean(0) @ x + c.mean(0) @ y + replies

    def update(pair: Any, z: jax.Array) -> Any:
        down, up = jax.grad(loss, (0, 1))(*pair, z)
        return into_ball(pair[0] - SIZE * down, 1), into_ball(pair[1] + SIZE * up, 1)

    @parallel
    def numba_averages(runs: int, steps: int, A: Any, b: Any, c: Any) -> Any:
        averages = np.empty((2, runs, d), A.dtype)
        for run in prange(runs):
            x, y, down, up = (
                np.zeros(d, A.dtype),
                np.zeros(d, A.dtype),
                np.zeros(d, A.dtype),
                np.zeros(d, A.dtype),
            )
            x_total, y_total, z = np.zeros(d, A.dtype), np.zeros(d, A.dtype), np.random.randint(n)
            for _ in range(steps):
                for j in range(d):
                    up[j] = -c[z, j]
                for i in range(d):
                    slope = b[z, i]
                    for j in range(d):
                        slope += A[z, i, j] * y[j]
                        up[j] += A[z, i, j] * x[i]
                    down[i] = slope
                move_and_add(x, down, -SIZE, 1.0, x_total)
                move_and_add(y, up, SIZE, 1.0, y_total)
                z = (z + int(3 * np.random.random()) - 1) % n
            averages[0, run], averages[1, run] = x_total / steps, y_total / steps
        return averages

    zero, gaps = jnp.zeros(d), jax.jit(jax.vmap(gap))
    return Workload(
        mcjax.SaddleProblem(mcjax.chains.lazy_cycle(n), x0=zero, y0=zero, loss=loss, gap=gap),
        mcjax.sgda(SIZE, project=mcjax.projections.ball(1.0), average="step"),
        {},
        jax_cycle(n, update, (zero, zero), lambda pair: gap(*pair)),
        lambda runs, steps: (np.asarray(gaps(*numba_averages(runs, steps, *arrays))), None),
    )
