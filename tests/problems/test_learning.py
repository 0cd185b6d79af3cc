import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from sklearn.datasets import load_breast_cancer
from support import KEY, means_agree, paths

import mcjax
from mcjax import chains, problems, projections

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(30, 3))
SCORES = FEATURES.sum(axis=1) + RNG.normal(size=30)
GAME = RNG.normal(size=(9, 3, 2)), RNG.normal(size=(9, 3)), RNG.normal(size=(9, 2))
TASKS = {
    **{
        loss: (problems.linear_model, FEATURES, SCORES > 0, loss)
        for loss in ("linear", "logistic", "hinge", "sigmoid")
    },
    **{loss: (problems.linear_model, FEATURES, SCORES / 3, loss) for loss in ("huber", "absolute")},
    "pairwise": (problems.pairwise_auc, FEATURES, SCORES > 0),
    "auc": (problems.square_auc, FEATURES, SCORES > 0.5),
    "bilinear": (problems.saddle_family, *GAME),
    "concave": (functools.partial(problems.saddle_family, rho=0.5, radii=(1, 2)), *GAME),
    "kinked": (functools.partial(problems.saddle_family, rho=0.5, kappa=0.1), *GAME),
}
make = functools.cache(lambda name: TASKS[name][0](*TASKS[name][1:]))


def change(one, other):
    return np.hstack(jax.tree.leaves(one)) - np.hstack(jax.tree.leaves(other))


@functools.cache
def random_points(name, count=5000):
    task = make(name)
    flat, unflatten = ravel_pytree(task.x0)
    project = task.method(1.0).project or (lambda x: x)
    rng = np.random.default_rng(1)
    draws = rng.normal(size=(count, len(flat))) * rng.choice([0.1, 0.5, 3], (count, 1))
    return jax.device_get(jax.jit(jax.vmap(lambda x: project(unflatten(x))))(draws))


@pytest.mark.parametrize("name", TASKS)
def test_the_constants_hold_at_random_points(name):
    task, count = make(name), 5000
    c, x = task.constants, random_points(name)
    y = jax.tree.map(lambda leaf: np.roll(leaf, 1, axis=0), x)
    rows = RNG.choice(task.population, (2 if name == "pairwise" else 1, count))
    evaluate = jax.jit(jax.vmap(jax.value_and_grad(task.loss)))
    losses, at_x = jax.device_get(evaluate(x, *rows))
    gradients = at_x, evaluate(y, *rows)[1]
    largest = max(np.linalg.norm(player, axis=1).max() for player in jax.tree.leaves(gradients[0]))
    assert c.G / 4 < largest <= c.G * (1 + 1e-12)
    distances = np.linalg.norm(change(x, y), axis=1)
    if c.L is not None:
        assert np.all(np.linalg.norm(change(*gradients), axis=1) <= c.L * distances + 1e-12)
    assert np.ptp(losses) <= c.B
    assert c.diameter is None or distances.max() <= c.diameter
    if not task.saddle:
        assert losses.min() >= 0
        at_start, _ = evaluate(np.broadcast_to(task.x0, x.shape), *rows)
        assert np.max(np.asarray(at_start)) <= c.f0 + 1e-12


@pytest.mark.parametrize("name", [name for name in TASKS if name != "sigmoid"])
def test_no_point_beats_the_certified_optimum(name):
    task = make(name)
    assert task.tolerance < 1e-6
    near = jax.tree.map(
        lambda best, x: best[None] + 0.01 * (x - best[None]), task.x_star, random_points(name)
    )
    best = jax.tree.map(lambda leaf, many: np.broadcast_to(leaf, many.shape), task.x_star, near)
    batched = jax.jit(jax.vmap(task.risk))

    def risks(points):
        return np.asarray(batched(points))

    least = risks(best)[0]
    if not task.saddle:
        assert risks(near).min() >= least - task.tolerance - 1e-12
        return
    assert risks((near[0], best[1])).min() >= least - task.tolerance - 1e-12
    assert risks((best[0], near[1])).max() <= least + task.tolerance + 1e-12


@pytest.mark.parametrize(
    "name", [pytest.param("auc", marks=pytest.mark.slow), "bilinear", "kinked"]
)
def test_the_duality_gap_is_that_of_projected_gradient_replies(name):
    task = make(name)
    rows, (w, v) = task.population[:7], jax.tree.map(lambda leaf: leaf[3], random_points(name))
    project = task.method(1.0).project

    def improve(k, pair):
        down, up = (
            jax.grad(lambda u: task.risk((u, v), rows))(pair[0]),
            jax.grad(lambda u: task.risk((w, u), rows))(pair[1]),
        )
        return project((pair[0] - 0.2 * down, pair[1] + 0.2 * up))

    best_w, best_v = jax.lax.fori_loop(0, 20_000, improve, (w, v))
    risk = jax.jit(lambda pair: task.risk(pair, rows))
    expected = float(risk((w, best_v))) - float(risk((best_w, v)))
    assert float(jax.jit(task.gap)((w, v), rows)) == pytest.approx(expected, rel=1e-8)


def test_the_auc_constants_of_the_breast_cancer_table():
    constants = problems.square_auc(*load_breast_cancer(return_X_y=True)).constants
    assert pytest.approx((6.757, 2.776), abs=5e-4) == (constants.G, constants.L)


def test_data_sets_are_drawn_afresh_and_with_replacement():
    task = problems.Learning(lambda x, row: row + 0 * x, [0.0, 1.0, 2.0], x0=0.0)
    means = mcjax.simulate(task.on(chains.iid(3)), mcjax.sgd(1.0), key=KEY, runs=5000, steps=1)[
        "empirical_risk"
    ]
    assert means_agree((means - 1) ** 2, 2 / 9)  # a shared or a shuffled data set has no variance


def test_sgda_is_simultaneous_projected_and_averages_from_the_first_step(precision, backend):
    A, b, c = GAME

    def loss(x, y, z):
        return x @ jnp.asarray(A)[z] @ y + jnp.asarray(b)[z] @ x - jnp.asarray(c)[z] @ y

    def gap(x, y):
        return x @ x + y @ y

    chain = chains.lazy_cycle(9)
    problem = mcjax.SaddleProblem(chain, x0=np.ones(3), y0=np.zeros(2), loss=loss, gap=gap)
    method = mcjax.sgda(
        mcjax.schedules.harmonic(2, 4),
        transform=(None, optax.trace(0.5)),
        project=(projections.ball(1), projections.box(-0.5, 0.5)),
        average="step",
    )
    result = mcjax.simulate(problem, method, key=KEY, runs=2, steps=20, backend=backend)
    x, y, trace, history = np.ones(3), np.zeros(2), 0, []
    for k, z in enumerate(paths(chain, 2, 19)[1]):
        trace = 0.5 * trace + x @ A[z] - c[z]
        x, y = x - 2 / (k + 4) * (A[z] @ y + b[z]), np.clip(y + 2 / (k + 4) * trace, -0.5, 0.5)
        x /= max(1, np.linalg.norm(x))
        history.append(np.r_[x, y])
    average = np.average(history, axis=0, weights=1 / np.arange(4, 24))
    assert result["gap"][1, -1] == pytest.approx(
        average @ average, rel=1e-5 if precision == "float32" else 1e-12
    )
    with pytest.raises(mcjax.InputError, match="SaddleProblem one from sgda"):
        mcjax.simulate(problem, mcjax.sgd(0.1), key=KEY, runs=1, steps=1)


def test_simulate_gives_quantiles_of_the_duality_gap():
    task = make("concave")
    result = mcjax.simulate(
        task.on(chains.iid(500)), task.method(0.02), key=KEY, runs=100, steps=2000
    )
    first, last = result.quantiles([0.0, 0.9])[:, [0, -1]].T
    assert 0 <= last[0] < last[1] < first[0] / 2
