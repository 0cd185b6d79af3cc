"""Averaged TD(0) with linear features, along one trajectory of a Garnet."""

import jax
import jax.numpy as jnp
import numpy as np
from numba import prange

import mcjax
from workloads.workload import Workload, in_precision, parallel

STATES = 100
ACTIONS = 2
BRANCHES = 3  # the states that one state and action can lead to
MOVES = ACTIONS * BRANCHES
D = 8
DISCOUNT = 0.9
SIZE = 0.1


@parallel
def numba_gaps(
    runs: int,
    steps: int,
    successors: np.ndarray,
    cumulative: np.ndarray,
    rewards: np.ndarray,
    features: np.ndarray,
    x_star: np.ndarray,
) -> np.ndarray:
    real = features.dtype.type
    gaps = np.empty(runs)
    for run in prange(runs):
        x = np.zeros(D, real)
        average = np.zeros(D, real)
        state = 0
        for k in range(steps):
            u = np.random.random()
            move = 0
            for i in range(MOVES - 1):
                move += u >= cumulative[state, i]
            following = successors[state, move]
            error = rewards[state, move]
            for i in range(D):
                error += (real(DISCOUNT) * features[following, i] - features[state, i]) * x[i]
            share = real(1) / real(k + 1)
            for i in range(D):
                x[i] += real(SIZE) * error * features[state, i]
                average[i] += share * (x[i] - average[i])
            state = following
        gaps[run] = np.sum((average - x_star) ** 2) / 2
    return gaps


def td() -> Workload:
    """100 states and 8 features. The peers draw the action and the next state as one move."""
    world = mcjax.problems.garnet(STATES, ACTIONS, BRANCHES)
    rows = np.random.default_rng(0).normal(size=(STATES, D))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    problem = mcjax.problems.td(world, DISCOUNT, features=rows, start=0)

    moves = tuple(index.reshape(STATES, MOVES) for index in np.nonzero(world.transitions))
    probabilities = world.transitions[moves] / ACTIONS
    reals = in_precision(
        np.cumsum(probabilities, axis=1), world.rewards[moves], rows, problem.x_star
    )
    tables = [moves[-1].astype(np.int32), *reals]
    successors, cumulative, rewards, features, x_star = map(jnp.asarray, tables)

    def jax_run(key: jax.Array, steps: int) -> tuple[jax.Array, None]:
        def step(carry: tuple, k: jax.Array) -> tuple[tuple, None]:
            key, x, average, state = carry
            key, draw = jax.random.split(key)
            move = jnp.sum(jax.random.uniform(draw) >= cumulative[state, :-1])
            following = successors[state, move]
            error = rewards[state, move] + (DISCOUNT * features[following] - features[state]) @ x
            x += SIZE * error * features[state]
            average += (x - average) / (k + 1)
            return (key, x, average, following), None

        carry = key, jnp.zeros(D), jnp.zeros(D), jnp.int32(0)
        (_, _, average, _), _ = jax.lax.scan(step, carry, jnp.arange(steps, dtype=float))
        return jnp.sum((average - x_star) ** 2) / 2, None

    def numba_runs(runs: int, steps: int) -> tuple[np.ndarray, None]:
        return numba_gaps(runs, steps, *tables), None

    return Workload(
        problem=problem,
        method=mcjax.methods.averaged(mcjax.sgd(SIZE)),
        envelopes={},
        jax_run=jax_run,
        numba_runs=numba_runs,
    )
