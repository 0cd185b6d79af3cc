"""Twenty steps of different kinds, on which `check_auto.py` tries the choice of a back end.

The estimates of cost were fitted to other steps, but corrected after a run on "probit" and on
"preconditioned". For an unbiased figure, write new ones.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax, random

import mcjax

Point = TypeVar("Point")
Move = Callable[[jax.Array, jax.Array], jax.Array]  # from a key and a state to the next state


class Case(NamedTuple):
    problem: mcjax.Problem | mcjax.Process
    method: mcjax.Method | None = None
    envelopes: dict[str, Callable[[jax.Array], jax.Array]] | None = None


class Recursion(mcjax.Process):
    """One array, which begins uniform on [0, 1) and is moved by a function."""

    move: Move = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)

    def init(self, key: jax.Array) -> jax.Array:
        return random.uniform(key, self.shape)

    def step(self, key: jax.Array, k: jax.Array, state: jax.Array) -> jax.Array:
        return self.move(key, state)

    def observe(self, state: jax.Array) -> dict[str, jax.Array]:
        return {"gap": jnp.mean(state**2)}


def gaussian(*shape: int) -> jax.Array:
    """Fixed numbers, scaled so that each row has about unit length."""
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape) / shape[-1] ** 0.5, float)


def on_a_cycle(
    loss: Callable[[Point, jax.Array], jax.Array], x0: Point, states: int
) -> mcjax.Problem:
    def gap(x: Point) -> jax.Array:
        return loss(x, jnp.int32(0))

    return mcjax.Problem(mcjax.chains.lazy_cycle(states), x0=x0, loss=loss, gap=gap)


def autoencoder() -> Case:
    inputs = gaussian(48, 5, 52)

    def loss(x: tuple[jax.Array, jax.Array], z: jax.Array) -> jax.Array:
        return jnp.mean((jax.nn.sigmoid(inputs[z] @ x[0]) @ x[1] - inputs[z]) ** 2)

    x0 = gaussian(52, 9), gaussian(9, 52)
    return Case(on_a_cycle(loss, x0, 48), mcjax.sgd(optax.adagrad(0.05)))


def recurrent_network() -> Case:
    sequences = gaussian(25, 6, 13)

    def loss(x: jax.Array, z: jax.Array) -> jax.Array:
        def cell(hidden: jax.Array, item: jax.Array) -> tuple[jax.Array, jax.Array]:
            return jnp.tanh(x @ hidden + item), jnp.sum((hidden - item) ** 2)

        return lax.scan(cell, jnp.zeros(13), sequences[z])[1].mean()

    return Case(on_a_cycle(loss, gaussian(13, 13), 25), mcjax.sgd(0.01))


def normalised_network() -> Case:
    inputs = gaussian(35, 3, 33)

    def loss(x: tuple[jax.Array, jax.Array], z: jax.Array) -> jax.Array:
        hidden = jax.nn.silu(jax.nn.standardize(inputs[z] @ x[0]))
        return jnp.mean((hidden @ x[1] - inputs[z, :, 0]) ** 2)

    return Case(on_a_cycle(loss, (gaussian(33, 96), gaussian(96)), 35), mcjax.sgd(optax.lion(1e-4)))


def lasso() -> Case:
    rows = gaussian(120, 420)

    def shrink(x: jax.Array) -> jax.Array:
        return jnp.sign(x) * jnp.maximum(jnp.abs(x) - 1e-4, 0)

    problem = on_a_cycle(lambda x, z: (rows[z] @ x - 1) ** 2 / 2, jnp.zeros(420), 120)
    return Case(problem, mcjax.sgd(0.2, project=shrink))


def poisson_regression() -> Case:
    rows = gaussian(64, 20, 11)

    def loss(x: jax.Array, z: jax.Array) -> jax.Array:
        scores = rows[z] @ x
        return jnp.mean(jnp.exp(scores) - 2 * scores)

    method = mcjax.sgd(0.05, average="step")
    return Case(on_a_cycle(loss, jnp.zeros(11), 64), method, {"one": lambda k: 1 + 0 * k})


def embeddings() -> Case:
    def loss(x: jax.Array, z: jax.Array) -> jax.Array:
        return jax.nn.softplus(-x[z] @ x[(7 * z + 1) % 85])

    return Case(on_a_cycle(loss, gaussian(85, 10), 85), mcjax.sgd(0.05))


def kernel_regression() -> Case:
    centres = gaussian(210, 4)

    def loss(x: jax.Array, z: jax.Array) -> jax.Array:
        features = jnp.exp(-jnp.sum((centres - centres[z]) ** 2, axis=1))
        return (features @ x - centres[z, 0]) ** 2 / 2

    return Case(on_a_cycle(loss, jnp.zeros(210), 210), mcjax.sgd(0.005))


def preconditioned(d: int) -> Case:
    """A step of least squares that a fixed dense matrix turns."""
    turn = gaussian(d, d) @ gaussian(d, d).T

    def move(key: jax.Array, x: jax.Array) -> jax.Array:
        return x - 0.05 * turn @ (x - random.uniform(key))

    return Case(Recursion(move, (d,)))


def hamiltonian() -> Case:
    def energy(x: jax.Array) -> jax.Array:
        return jnp.sum(x**4 / 4 + (x - jnp.roll(x, 1)) ** 2 / 2)

    def leapfrog(_: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        halfway = pair[0] + 0.05 * pair[1]
        momentum = pair[1] - 0.1 * jax.grad(energy)(halfway)
        return halfway + 0.05 * momentum, momentum

    def move(key: jax.Array, x: jax.Array) -> jax.Array:
        momentum_key, coin_key = random.split(key)
        first = random.normal(momentum_key, x.shape)
        y, last = lax.fori_loop(0, 5, leapfrog, (x, first))
        excess = energy(y) - energy(x) + (last @ last - first @ first) / 2
        return jnp.where(random.exponential(coin_key) > excess, y, x)

    return Case(Recursion(move, (17,)))


def spin_glass() -> Case:
    couplings = gaussian(190, 190)

    def move(key: jax.Array, spins: jax.Array) -> jax.Array:
        site_key, coin_key = random.split(key)
        site = random.randint(site_key, (), 0, len(spins))
        is_up = random.bernoulli(coin_key, jax.nn.sigmoid(couplings[site] @ spins))
        return spins.at[site].set(jnp.where(is_up, 1.0, -1.0))

    return Case(Recursion(move, (190,)))


def forward_filter() -> Case:
    transitions = jax.nn.softmax(3 * gaussian(58, 58))
    levels = gaussian(58)

    def move(key: jax.Array, belief: jax.Array) -> jax.Array:
        weights = (belief @ transitions) * jnp.exp(-((levels - random.normal(key)) ** 2) / 2)
        return weights / weights.sum()

    return Case(Recursion(move, (58,)))


def recursive_least_squares() -> Case:
    def move(key: jax.Array, inverse: jax.Array) -> jax.Array:
        row = random.uniform(key, (19,), minval=-1)
        gain = (inverse + inverse.T) @ row / 2
        return 0.5 * (inverse - jnp.outer(gain, gain) / (1 + gain @ gain)) + 0.5 * jnp.eye(19)

    return Case(Recursion(move, (19, 19)))


def value_iteration() -> Case:
    transitions = jax.nn.softmax(gaussian(5, 66, 66))
    rewards = gaussian(5, 66)

    def move(key: jax.Array, values: jax.Array) -> jax.Array:
        targets = jnp.max(rewards + 0.9 * transitions @ values, axis=0)
        return values + random.uniform(key) * (targets - values)

    return Case(Recursion(move, (66,)))


def particles() -> Case:
    """Stein's variational descent, with noise."""

    def move(key: jax.Array, places: jax.Array) -> jax.Array:
        offsets = places[:, None] - places[None]
        kernel = jnp.exp(-jnp.sum(offsets**2, axis=-1))
        drift = jnp.mean(kernel[..., None] * (2 * offsets - places[None]), axis=1)
        return places + 0.1 * drift + 0.01 * random.normal(key, (1, 3))

    return Case(Recursion(move, (21, 3)))


def lorenz() -> Case:
    def move(key: jax.Array, x: jax.Array) -> jax.Array:
        drift = (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8
        return x + 0.005 * drift + 0.05 * random.laplace(key, x.shape)

    return Case(Recursion(move, (40,)))


def queues() -> Case:
    def move(key: jax.Array, lengths: jax.Array) -> jax.Array:
        served = jnp.minimum(lengths, random.uniform(key, lengths.shape))
        return (lengths - served).at[jnp.argmin(lengths)].add(3.0)

    return Case(Recursion(move, (9,)))


def hedge() -> Case:
    payoffs = gaussian(27, 27)

    def move(key: jax.Array, scores: jax.Array) -> jax.Array:
        reply = jnp.sum(jnp.cumsum(jax.nn.softmax(scores[1]))[:-1] < random.uniform(key))
        gains = jnp.stack([payoffs[:, reply], -jax.nn.softmax(scores[0]) @ payoffs])
        return 0.99 * scores + 0.1 * gains

    return Case(Recursion(move, (2, 27)))


def pendulums() -> Case:
    def move(key: jax.Array, state: jax.Array) -> jax.Array:
        angles, speeds = state
        torques = jnp.cos(angles) * random.normal(key) - jnp.sin(angles) - 0.1 * speeds
        return state + 0.02 * jnp.stack([speeds, torques])

    return Case(Recursion(move, (2, 7)))


def probit() -> Case:
    rows = gaussian(45, 30, 5)

    def loss(x: jax.Array, z: jax.Array) -> jax.Array:
        return -jnp.log1p(lax.erf(rows[z] @ x)).mean() + x @ x

    return Case(on_a_cycle(loss, jnp.zeros(5), 45), mcjax.sgd(0.02))


# Each with its precision.
CASES: dict[str, tuple[Callable[[], Case], str]] = {
    "autoencoder": (autoencoder, "float32"),
    "recurrent network": (recurrent_network, "float32"),
    "normalised network": (normalised_network, "float32"),
    "lasso": (lasso, "float32"),
    "poisson regression": (poisson_regression, "float64"),
    "embeddings": (embeddings, "float64"),
    "kernel regression": (kernel_regression, "float64"),
    "preconditioned, d = 72": (lambda: preconditioned(72), "float64"),
    "preconditioned, d = 260": (lambda: preconditioned(260), "float32"),
    "hamiltonian": (hamiltonian, "float64"),
    "spin glass": (spin_glass, "float32"),
    "forward filter": (forward_filter, "float32"),
    "recursive least squares": (recursive_least_squares, "float64"),
    "value iteration": (value_iteration, "float64"),
    "particles": (particles, "float32"),
    "lorenz": (lorenz, "float32"),
    "queues": (queues, "float64"),
    "hedge": (hedge, "float32"),
    "pendulums": (pendulums, "float64"),
    "probit": (probit, "float32"),
}
