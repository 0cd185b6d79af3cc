"""Twenty steps of different kinds, on which `check_auto.py` tries the choice of a back end.

The estimates of cost were fitted to other steps. Do not tune them to these.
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
from workloads import sag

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


def relu_classifier() -> Case:
    inputs = gaussian(40, 12, 18)
    x0 = [gaussian(18, 44), gaussian(44, 28), gaussian(28, 5)]

    def loss(layers: list[jax.Array], z: jax.Array) -> jax.Array:
        hidden = inputs[z]
        for layer in layers[:-1]:
            hidden = jax.nn.relu(hidden @ layer)
        return -jax.nn.log_softmax(hidden @ layers[-1])[:, 0].mean()

    return Case(on_a_cycle(loss, x0, 40), mcjax.sgd(optax.sgd(0.01, momentum=0.9)))


def gelu_network() -> Case:
    inputs = gaussian(60, 16, 6)

    def loss(x: tuple[jax.Array, jax.Array], z: jax.Array) -> jax.Array:
        outputs = jax.nn.gelu(inputs[z] @ x[0], approximate=False) @ x[1]
        return jnp.mean((outputs - 1) ** 2)

    return Case(on_a_cycle(loss, (gaussian(6, 40), gaussian(40)), 60), mcjax.sgd(0.01))


def attention() -> Case:
    tokens = gaussian(30, 14, 16)

    def loss(x: jax.Array, z: jax.Array) -> jax.Array:
        queries, keys, values = tokens[z] @ x
        return jnp.mean((jax.nn.softmax(queries @ keys.T) @ values - tokens[z]) ** 2)

    return Case(on_a_cycle(loss, gaussian(3, 16, 16), 30), mcjax.sgd(optax.rmsprop(1e-3)))


def matrix_completion() -> Case:
    entries = gaussian(70, 45)

    def loss(x: tuple[jax.Array, jax.Array], z: jax.Array) -> jax.Array:
        return jnp.mean((x[1] @ x[0][z] - entries[z]) ** 2)

    return Case(on_a_cycle(loss, (gaussian(70, 6), gaussian(45, 6)), 70), mcjax.sgd(0.05))


def watched_quadratic(d: int) -> Case:
    """A cheap step with a dense gap, which an envelope needs at every step."""
    rows = gaussian(50, d)
    hessian = rows.T @ rows / 50
    problem = mcjax.Problem(
        mcjax.chains.lazy_cycle(50),
        x0=jnp.ones(d),
        loss=lambda x, z: (rows[z] @ x) ** 2 / 2,
        gap=lambda x: x @ hessian @ x / 2,
    )
    return Case(problem, mcjax.sgd(0.1), {"1/k": lambda k: 1 / (k + 1)})


def clipped_huber() -> Case:
    rows = gaussian(90, 7, 150)

    def loss(x: jax.Array, z: jax.Array) -> jax.Array:
        return optax.huber_loss(rows[z] @ x - 1).mean()

    method = mcjax.sgd(0.1, transform=optax.clip_by_global_norm(0.5), average="uniform")
    return Case(on_a_cycle(loss, jnp.zeros(150), 90), method)


def langevin() -> Case:
    """The posterior of a logistic regression, with all of its 450 rows in each gradient."""
    rows = gaussian(450, 35)

    def move(key: jax.Array, x: jax.Array) -> jax.Array:
        drift = jax.grad(lambda x: jax.nn.softplus(rows @ x).sum() + x @ x / 2)(x)
        return x - 0.005 * drift + 0.1 * random.normal(key, x.shape)

    return Case(Recursion(move, (35,)))


def reservoir() -> Case:
    weights = gaussian(330, 330)
    return Case(Recursion(lambda key, x: jnp.tanh(weights @ x + random.normal(key)), (330,)))


def oja() -> Case:
    def move(key: jax.Array, basis: jax.Array) -> jax.Array:
        sample = random.normal(key, (42,))
        image = sample @ basis
        moved = basis + 1e-3 * jnp.outer(sample - basis @ image, image)
        return moved / jnp.linalg.norm(moved, axis=0)

    return Case(Recursion(move, (42, 4)))


def lyapunov() -> Case:
    dynamics = 0.7 * gaussian(22, 22)

    def move(key: jax.Array, covariance: jax.Array) -> jax.Array:
        return dynamics @ covariance @ dynamics.T + random.uniform(key) * jnp.eye(22)

    return Case(Recursion(move, (22, 22)))


def consensus() -> Case:
    mixing = jax.nn.softmax(gaussian(140, 140))

    def move(key: jax.Array, x: jax.Array) -> jax.Array:
        return mixing @ (0.99 * x + random.rademacher(key, (140, 1), x.dtype))

    return Case(Recursion(move, (140, 9)))


def k_means() -> Case:
    points = gaussian(800, 11)

    def move(key: jax.Array, centres: jax.Array) -> jax.Array:
        point = points[random.randint(key, (), 0, len(points))]
        nearest = jnp.argmin(jnp.sum((centres - point) ** 2, axis=1))
        return centres.at[nearest].add(0.05 * (point - centres[nearest]))

    return Case(Recursion(move, (36, 11)))


def kuramoto() -> Case:
    def move(key: jax.Array, phases: jax.Array) -> jax.Array:
        pull = jnp.sin(phases[None] - phases[:, None]).mean(axis=1)
        return phases + 0.05 * pull + 0.1 * random.normal(key, phases.shape)

    return Case(Recursion(move, (26,)))


def heat() -> Case:
    def move(key: jax.Array, field: jax.Array) -> jax.Array:
        around = sum(jnp.roll(field, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return (0.5 * field + 0.12 * around).at[0, 0].add(random.normal(key))

    return Case(Recursion(move, (34, 34)))


def bearings() -> Case:
    beacons = gaussian(55, 2)

    def move(key: jax.Array, place: jax.Array) -> jax.Array:
        angles = jnp.arctan2(*(beacons - place).T)
        return 0.9 * place + 0.1 * angles.mean() + 0.1 * random.normal(key, (2,))

    return Case(Recursion(move, (2,)))


def bandit() -> Case:
    means = gaussian(75)

    def move(key: jax.Array, values: jax.Array) -> jax.Array:
        choice_key, reward_key = random.split(key)
        arm = random.categorical(choice_key, 3 * values)
        reward = means[arm] + random.normal(reward_key)
        return values.at[arm].add(0.1 * (reward - values[arm]))

    return Case(Recursion(move, (75,)))


def implicit_step() -> Case:
    """Each step solves its equation by Newton's method."""

    def move(key: jax.Array, x: jax.Array) -> jax.Array:
        target = x + random.t(key, 5.0, x.shape)

        def newton(y: jax.Array) -> jax.Array:
            return y - (y + y**3 - target) / (1 + 3 * y**2)

        return lax.while_loop(lambda y: jnp.abs(newton(y) - y).max() > 1e-4, newton, x)

    return Case(Recursion(move, (3,)))


def sinkhorn() -> Case:
    kernel = jnp.exp(gaussian(38, 38))

    def move(key: jax.Array, scales: jax.Array) -> jax.Array:
        marginal = 1 + random.uniform(key, scales.shape)
        scales = lax.fori_loop(0, 4, lambda _, u: marginal / (kernel @ (1 / (u @ kernel))), scales)
        return scales / scales.sum()

    return Case(Recursion(move, (38,)))


def small_sag() -> Case:
    workload = sag.sag(states=90)
    return Case(workload.problem, workload.method)


# Each with its precision.
CASES: dict[str, tuple[Callable[[], Case], str]] = {
    "relu classifier": (relu_classifier, "float32"),
    "gelu network": (gelu_network, "float32"),
    "attention": (attention, "float32"),
    "matrix completion": (matrix_completion, "float64"),
    "watched quadratic, d = 40": (lambda: watched_quadratic(40), "float64"),
    "watched quadratic, d = 170": (lambda: watched_quadratic(170), "float32"),
    "clipped huber": (clipped_huber, "float64"),
    "langevin": (langevin, "float32"),
    "reservoir": (reservoir, "float32"),
    "oja": (oja, "float64"),
    "lyapunov": (lyapunov, "float64"),
    "consensus": (consensus, "float32"),
    "k-means": (k_means, "float32"),
    "kuramoto": (kuramoto, "float64"),
    "heat": (heat, "float32"),
    "bearings": (bearings, "float64"),
    "bandit": (bandit, "float32"),
    "implicit step": (implicit_step, "float64"),
    "sinkhorn": (sinkhorn, "float32"),
    "sag": (small_sag, "float64"),
}
