"""Decentralised SGD: each agent takes a step on its own rows, and then averages with the others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import networkx
import numpy as np
from numba import prange

import mcjax
from workloads.least_squares import LeastSquares, least_squares
from workloads.workload import Workload, in_precision, parallel

ROWS = 16  # of each agent, which walks on their lazy cycle
SIZE = 0.02


class Team(NamedTuple):
    x: jax.Array  # a row for each agent
    z: jax.Array


class Gossip(mcjax.Process):
    """x becomes W (x - size * gradients). The gap is that of the agents' mean."""

    task: LeastSquares
    mixing: jax.Array
    size: float

    def init(self, key: jax.Array) -> Team:
        agents = len(self.mixing)
        x = jnp.zeros((agents, len(self.task.x_star)))
        return Team(x, jax.random.randint(key, (agents,), 0, ROWS, jnp.int32))

    def step(self, key: jax.Array, k: jax.Array, state: Team) -> Team:
        x, z = state
        first_rows = ROWS * jnp.arange(len(z), dtype=z.dtype)
        gradients = jax.vmap(jax.grad(self.task.loss))(x, first_rows + z)
        u = jax.random.uniform(key, z.shape)
        following = (z + (u < 0.25) - (u > 0.75)) % ROWS
        return Team(self.mixing @ (x - self.size * gradients), following)

    def observe(self, state: Team) -> dict[str, jax.Array]:
        return {"gap": self.task.gap(state.x.mean(axis=0))}


@parallel
def numba_iterates(
    runs: int, steps: int, rows: np.ndarray, labels: np.ndarray, mixing: np.ndarray
) -> np.ndarray:
    real = rows.dtype.type
    agents = len(mixing)
    d = rows.shape[1]
    iterates = np.zeros((runs, agents, d), real)
    for run in prange(runs):
        x = iterates[run]
        moved = np.empty_like(x)
        z = np.random.randint(0, ROWS, agents)
        for _ in range(steps):
            for agent in range(agents):
                row = agent * ROWS + z[agent]
                error = -labels[row]
                for i in range(d):
                    error += rows[row, i] * x[agent, i]
                for i in range(d):
                    moved[agent, i] = x[agent, i] - real(SIZE) * error * rows[row, i]
                u = np.random.random()
                z[agent] = (z[agent] + (u < 0.25) - (u > 0.75)) % ROWS
            np.dot(mixing, moved, x)
    return iterates


def gossip(agents: int = 50, d: int = 12) -> Workload:
    """Least squares on a random graph, whose Metropolis weights are kept as a dense matrix."""
    task = least_squares(agents * ROWS, d)
    links = networkx.to_numpy_array(networkx.erdos_renyi_graph(agents, 0.3, seed=0))
    degrees = links.sum(axis=1)
    weights = links / (1 + np.maximum.outer(degrees, degrees))
    (mixing,) = in_precision(weights + np.diag(1 - weights.sum(axis=1)))
    process = Gossip(task, jnp.asarray(mixing), SIZE)

    def jax_run(key: jax.Array, steps: int) -> tuple[jax.Array, None]:
        def step(carry: tuple, k: jax.Array) -> tuple[tuple, None]:
            key, team = carry
            key, draw = jax.random.split(key)
            return (key, process.step(draw, k, team)), None

        key, draw = jax.random.split(key)
        (_, team), _ = jax.lax.scan(step, (key, process.init(draw)), jnp.arange(steps))
        return process.observe(team)["gap"], None

    gaps = jax.jit(jax.vmap(task.gap))

    def numba_runs(runs: int, steps: int) -> tuple[np.ndarray, None]:
        x = numba_iterates(runs, steps, np.asarray(task.rows), np.asarray(task.labels), mixing)
        return np.asarray(gaps(x.mean(axis=1))), None

    return Workload(
        problem=process,
        method=None,
        envelopes={},
        jax_run=jax_run,
        numba_runs=numba_runs,
        runs=256,
    )
