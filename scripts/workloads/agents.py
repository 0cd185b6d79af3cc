"""Many agents who evaluate a policy by TD(0), each on a Garnet of its own."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numba
import numpy as np
from numba import prange

import mcjax
from workloads.workload import Workload, in_precision, parallel

STATES = 30
ACTIONS = 2
BRANCHES = 2  # the states that one state and action can lead to
MOVES = ACTIONS * BRANCHES
D = 8
DISCOUNT = 0.9
SIZE = 0.05
EVERY = 10


@numba.njit(inline="always", fastmath=True)
def numba_steps(
    x: np.ndarray,
    states: np.ndarray,
    successors: np.ndarray,
    cumulative: np.ndarray,
    rewards: np.ndarray,
    features: np.ndarray,
) -> None:
    """One step of each agent, in place."""
    real = features.dtype.type
    for agent in range(len(states)):
        state = states[agent]
        u = np.random.random()
        move = 0
        for i in range(MOVES - 1):
            move += u >= cumulative[agent, state, i]
        following = successors[agent, state, move]
        error = rewards[agent, state, move]
        for i in range(D):
            error += (real(DISCOUNT) * features[following, i] - features[state, i]) * x[agent, i]
        for i in range(D):
            x[agent, i] += real(SIZE) * error * features[state, i]
        states[agent] = following


@numba.njit(inline="always", fastmath=True)
def numba_mean(x: np.ndarray, mean: np.ndarray) -> None:
    mean[:] = 0
    for agent in range(len(x)):
        for i in range(D):
            mean[i] += x[agent, i]
    for i in range(D):
        mean[i] /= len(x)


@parallel
def numba_local(
    runs: int,
    steps: int,
    successors: np.ndarray,
    cumulative: np.ndarray,
    rewards: np.ndarray,
    features: np.ndarray,
    x_star: np.ndarray,
) -> np.ndarray:
    agents = len(successors)
    gaps = np.empty(runs)
    for run in prange(runs):
        x = np.zeros((agents, D), features.dtype)
        mean = np.zeros(D, features.dtype)
        states = np.zeros(agents, np.int32)
        for k in range(steps):
            numba_steps(x, states, successors, cumulative, rewards, features)
            if (k + 1) % EVERY == 0:
                numba_mean(x, mean)
                for agent in range(agents):
                    for i in range(D):
                        x[agent, i] = mean[i]
        numba_mean(x, mean)
        gaps[run] = np.sum((mean - x_star) ** 2) / 2
    return gaps


@parallel
def numba_ring(
    runs: int,
    steps: int,
    successors: np.ndarray,
    cumulative: np.ndarray,
    rewards: np.ndarray,
    features: np.ndarray,
    x_star: np.ndarray,
) -> np.ndarray:
    third = features.dtype.type(1 / 3)
    agents = len(successors)
    gaps = np.empty(runs)
    for run in prange(runs):
        x = np.zeros((agents, D), features.dtype)
        mixed = np.zeros((agents, D), features.dtype)
        mean = np.zeros(D, features.dtype)
        states = np.zeros(agents, np.int32)
        for _ in range(steps):
            numba_steps(x, states, successors, cumulative, rewards, features)
            for agent in range(agents):
                left = agent - 1 if agent > 0 else agents - 1
                right = agent + 1 if agent + 1 < agents else 0
                for i in range(D):
                    mixed[agent, i] = third * (x[left, i] + x[agent, i] + x[right, i])
            x, mixed = mixed, x
        numba_mean(x, mean)
        gaps[run] = np.sum((mean - x_star) ** 2) / 2
    return gaps


def local(agents: int) -> Workload:
    """Local TD, with an averaging after every ten steps."""

    def communicate(k: jax.Array, x: jax.Array) -> jax.Array:
        def averaged() -> jax.Array:
            return jnp.broadcast_to(x.mean(axis=0), x.shape)

        return jax.lax.cond((k + 1) % EVERY == 0, averaged, lambda: x)

    method = mcjax.methods.local(mcjax.sgd(SIZE), every=EVERY)
    return _workload(agents, method, communicate, numba_local)


def ring(agents: int) -> Workload:
    """Gossip on a ring. The peers are written for a ring, and mcjax for any graph."""

    def communicate(k: jax.Array, x: jax.Array) -> jax.Array:
        return (jnp.roll(x, 1, axis=0) + x + jnp.roll(x, -1, axis=0)) / 3

    method = mcjax.methods.gossip(mcjax.sgd(SIZE), mcjax.io.read_graph(f"ring:{agents}"))
    return _workload(agents, method, communicate, numba_ring)


def _workload(
    agents: int,
    method: mcjax.Method,
    communicate: Callable[[jax.Array, jax.Array], jax.Array],
    numba_gaps: Callable[..., np.ndarray],
) -> Workload:
    """30 states and 8 features. The peers draw the action and the next state as one move."""
    worlds = [mcjax.problems.garnet(STATES, ACTIONS, BRANCHES, seed=seed) for seed in range(agents)]
    rows = np.random.default_rng(0).normal(size=(STATES, D))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    team = mcjax.problems.agents(
        [mcjax.problems.td(world, DISCOUNT, features=rows, start=0) for world in worlds]
    )

    transitions = np.array([world.transitions for world in worlds])
    moves = tuple(index.reshape(agents, STATES, MOVES) for index in np.nonzero(transitions))
    reals = in_precision(
        np.cumsum(transitions[moves] / ACTIONS, axis=-1),
        np.array([world.rewards for world in worlds])[moves],
        rows,
        team.x_star,
    )
    tables = [moves[-1].astype(np.int32), *reals]
    successors, cumulative, rewards, features, x_star = map(jnp.asarray, tables)

    def jax_run(key: jax.Array, steps: int) -> tuple[jax.Array, None]:
        everyone = jnp.arange(agents)

        def step(carry: tuple, k: jax.Array) -> tuple[tuple, None]:
            key, x, states = carry
            key, draw = jax.random.split(key)
            u = jax.random.uniform(draw, (agents, 1))
            move = jnp.sum(u >= cumulative[everyone, states, :-1], axis=1)
            following = successors[everyone, states, move]
            slopes = DISCOUNT * features[following] - features[states]
            errors = rewards[everyone, states, move] + jnp.sum(slopes * x, axis=1)
            x += SIZE * errors[:, None] * features[states]
            return (key, communicate(k, x), following), None

        carry = key, jnp.zeros((agents, D)), jnp.zeros(agents, jnp.int32)
        (_, x, _), _ = jax.lax.scan(step, carry, jnp.arange(steps))
        return jnp.sum((x.mean(axis=0) - x_star) ** 2) / 2, None

    def numba_runs(runs: int, steps: int) -> tuple[np.ndarray, None]:
        return numba_gaps(runs, steps, *tables), None

    return Workload(
        problem=team, method=method, envelopes={}, jax_run=jax_run, numba_runs=numba_runs
    )


WORKLOADS = {
    "local10": lambda: local(10),
    "local100": lambda: local(100),
    "gossip64": lambda: ring(64),
}
