"""A network with two tanh layers, trained by Optax's Adam: a step is a few small products."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numba
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from numba import prange

import mcjax
from workloads.workload import Workload, in_precision, parallel

INPUTS = 20
EXAMPLES = 960
SIZE = 1e-3
DECAYS = 0.9, 0.999  # Adam's defaults
EPSILON = 1e-8


class Weights(NamedTuple):
    first: jax.Array
    bias: jax.Array
    second: jax.Array
    last: jax.Array


def squared_error(weights: Weights, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    hidden = jnp.tanh(inputs @ weights.first + weights.bias)
    return jnp.mean((jnp.tanh(hidden @ weights.second) @ weights.last - targets) ** 2)


@numba.njit(fastmath=True, error_model="numpy")  # a test for division by zero prevents vectors
def numba_adam(state: np.ndarray, gradient: np.ndarray, count: int) -> None:
    """Take a step in place. The rows of `state` are the weights and their two moments."""
    real = state.dtype.type
    weights, mean, square = state[0], state[1], state[2]
    size = real(SIZE / (1 - DECAYS[0] ** count))
    correction = real(1 / (1 - DECAYS[1] ** count))
    for i in range(len(weights)):
        mean[i] = real(DECAYS[0]) * mean[i] + real(1 - DECAYS[0]) * gradient[i]
        square[i] = real(DECAYS[1]) * square[i] + real(1 - DECAYS[1]) * gradient[i] * gradient[i]
        weights[i] -= size * mean[i] / (np.sqrt(correction * square[i]) + real(EPSILON))


@numba.njit
def unflattened(flat: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """Views of the four parts of `Weights`."""
    bias = INPUTS * width
    second = bias + width
    last = second + width * width
    return (
        flat[:bias].reshape(INPUTS, width),
        flat[bias:second],
        flat[second:last].reshape(width, width),
        flat[last:],
    )


@numba.njit(fastmath=True)
def numba_gradient(
    flat: np.ndarray, gradient: np.ndarray, inputs: np.ndarray, targets: np.ndarray, width: int
) -> None:
    """Backpropagation by hand, with the products left to BLAS."""
    real = flat.dtype.type
    first, bias, second, last = unflattened(flat, width)
    of_first, of_bias, of_second, of_last = unflattened(gradient, width)
    hidden = np.tanh(inputs @ first + bias)
    top = np.tanh(hidden @ second)
    errors = (top @ last - targets) * real(2 / len(targets))
    at_top = np.outer(errors, last) * (real(1) - top * top)
    at_hidden = (at_top @ second.T) * (real(1) - hidden * hidden)
    np.dot(errors, top, of_last)
    np.dot(hidden.T, at_top, of_second)
    np.dot(inputs.T, at_hidden, of_first)
    of_bias[:] = at_hidden.sum(axis=0)


@parallel
def numba_weights(
    runs: int, steps: int, start: np.ndarray, inputs: np.ndarray, targets: np.ndarray, width: int
) -> np.ndarray:
    batches = len(inputs)
    learned = np.empty((runs, len(start)), start.dtype)
    for run in prange(runs):
        state = np.zeros((3, len(start)), start.dtype)
        state[0] = start
        gradient = np.empty_like(start)
        z = np.random.randint(batches)
        for k in range(steps):
            numba_gradient(state[0], gradient, inputs[z], targets[z], width)
            numba_adam(state, gradient, k + 1)
            z = (z + int(3 * np.random.random()) - 1) % batches
        learned[run] = state[0]
    return learned


def network(width: int, batch: int = 1) -> Workload:
    """Adam along the lazy cycle of the minibatches. The training loss stands for the gap."""
    rng = np.random.default_rng(0)
    batches = EXAMPLES // batch
    features = rng.normal(size=(batches, batch, INPUTS))
    labels = np.tanh(features[..., 0] * features[..., 1])
    inputs, targets = map(jnp.asarray, in_precision(features, labels))
    shapes = (INPUTS, width), (width,), (width, width), (width,)
    x0 = Weights(*map(jnp.asarray, in_precision(*(0.2 * rng.normal(size=s) for s in shapes))))
    adam = optax.adam(SIZE, *DECAYS, EPSILON)

    def loss(weights: Weights, z: jax.Array) -> jax.Array:
        return squared_error(weights, inputs[z], targets[z])

    def risk(weights: Weights) -> jax.Array:
        return squared_error(weights, inputs.reshape(-1, INPUTS), targets.ravel())

    def jax_run(key: jax.Array, steps: int) -> tuple[jax.Array, None]:
        def step(carry: tuple, _: None) -> tuple[tuple, None]:
            key, weights, moments, z = carry
            key, draw = jax.random.split(key)
            move, moments = adam.update(jax.grad(loss)(weights, z), moments)
            following = (z + jax.random.randint(draw, (), -1, 2)) % batches
            return (key, optax.apply_updates(weights, move), moments, following), None

        key, draw = jax.random.split(key)
        carry = key, x0, adam.init(x0), jax.random.randint(draw, (), 0, batches)
        (_, weights, *_), _ = jax.lax.scan(step, carry, length=steps)
        return risk(weights), None

    start, from_flat = ravel_pytree(x0)
    risks = jax.jit(jax.vmap(lambda flat: risk(from_flat(flat))))

    def numba_runs(runs: int, steps: int) -> tuple[np.ndarray, None]:
        learned = numba_weights(runs, steps, *map(np.asarray, (start, inputs, targets)), width)
        return np.asarray(risks(learned)), None

    return Workload(
        problem=mcjax.Problem(mcjax.chains.lazy_cycle(batches), x0=x0, loss=loss, gap=risk),
        method=mcjax.sgd(adam),
        envelopes={},
        jax_run=jax_run,
        numba_runs=numba_runs,
        runs=256,
    )
