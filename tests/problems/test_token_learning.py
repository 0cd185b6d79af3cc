import functools

import jax
import jax.numpy as jnp
import networkx
import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from support import KEY, harmonic, means_agree

import mcjax
from mcjax import InputError, chains, problems
from mcjax.problems.tokens._splits import deal

RIDGE = 0.5
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(40, 3))
CLASSES = np.argmax(FEATURES + RANDOM.normal(size=(40, 3)), axis=1)
TARGETS = {"logistic": 7 * (CLASSES == 0), "softmax": 10 + CLASSES}
GRAPH = networkx.lollipop_graph(3, 2)
UNEVEN = np.repeat(np.arange(5), [1, 3, 6, 10, 20])[np.argsort(np.argsort(CLASSES))]


@functools.cache
def token(loss, batch=None):
    """The walk's law, that of the degrees, is far from the nodes' shares of the rows."""
    walk = chains.lazy_walk(GRAPH)
    options = {"ridge": RIDGE, "loss": loss, "nodes": UNEVEN, "batch": batch}
    return problems.token_learning(FEATURES, TARGETS[loss], walk, **options)


def objective(loss, x):
    scores = FEATURES @ x.T
    if loss == "logistic":
        losses = np.logaddexp(0, np.where(CLASSES == 0, -scores, scores))
    else:
        losses = special.logsumexp(scores, axis=1) - scores[np.arange(40), CLASSES]
    return losses.mean() + RIDGE * np.sum(x**2) / 2


def slope(loss, x):
    steps = 1e-5 * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([objective(loss, x + h) - objective(loss, x - h) for h in steps]) / 2e-5


@pytest.mark.parametrize("loss", TARGETS)
def test_the_optimum_is_that_of_scikit_learn(loss):
    problem = token(loss)
    fit = LogisticRegression(C=1 / (40 * RIDGE), fit_intercept=False, tol=1e-12)
    np.testing.assert_allclose(
        problem.x_star, fit.fit(FEATURES, TARGETS[loss]).coef_.squeeze(), atol=1e-6
    )
    assert problem.f_star == pytest.approx(objective(loss, problem.x_star), rel=1e-14)
    assert problem.tolerance < 1e-28


@pytest.mark.parametrize("loss", TARGETS)
def test_the_fields_average_to_the_gradient_and_obey_the_constants(loss):
    problem = token(loss)
    constants = problem.constants
    fields_at = jax.jit(jax.vmap(lambda x, z: problem.grad(x, z, KEY).ravel(), (None, 0)))
    at_optimum = np.asarray(fields_at(problem.x_star, np.arange(5)))
    for size in (0.01, 1, 100):
        error = size * np.random.default_rng(1).normal(size=problem.x_star.shape)
        x = problem.x_star + error
        fields = np.asarray(fields_at(x, np.arange(5)))
        mean = problem.chain.analysis.stationary @ fields
        np.testing.assert_allclose(mean, slope(loss, x), rtol=1e-6, atol=1e-8)
        gap = objective(loss, x) - problem.f_star
        assert 2 * constants.mu * gap <= mean @ mean <= 2 * constants.L * gap
        assert np.sum(fields**2, axis=1).max() <= constants.B * gap + constants.C
        change = np.linalg.norm(fields - at_optimum, axis=1).max()
        assert change <= constants.Lg * np.linalg.norm(error)


def test_the_gap_keeps_its_digits(precision):
    problem = token("logistic")
    probabilities = special.expit(FEATURES @ problem.x_star)
    hessian = (probabilities * (1 - probabilities) * FEATURES.T) @ FEATURES / 40 + RIDGE * np.eye(3)
    gap = jax.jit(problem.gap)
    rounding = float(np.finfo(precision).eps)
    for size in (100, 1, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9, 1e-12):
        x = (problem.x_star + size * np.array([1, -2, 0.5])).astype(precision)
        error = x - problem.x_star
        if size >= 1e-4:
            truth = objective("logistic", x.astype(float)) - problem.f_star
            allowed = 1e-8
        else:
            truth = error @ hessian @ error / 2
            allowed = size
        if size > 100 * rounding:
            assert float(gap(x)) == pytest.approx(
                truth, rel=allowed + 1e-4 * size + rounding / size, abs=0
            )


@pytest.mark.parametrize("batch", [pytest.param(None, marks=pytest.mark.slow), 2])
def test_runs_meet_the_limit_law(batch):
    problem = token("logistic", batch)
    method = harmonic(4, 20)
    steps = 3000
    result = mcjax.simulate(
        problem, method, key=KEY, runs=4000, steps=steps, record=[steps], backend="fused"
    )
    scaled = (steps + 20) * result["gap"][:, -1]
    assert means_agree(scaled, problem.limit_law(method).mean)
    other_batch = token("logistic", None if batch else 2)
    assert not means_agree(scaled, other_batch.limit_law(method).mean)


@pytest.mark.parametrize("loss", ["logistic", pytest.param("softmax", marks=pytest.mark.slow)])
def test_the_step_and_the_gap_fuse(loss):
    plan = mcjax.explain(token(loss), harmonic(4, 20), envelopes={"one": lambda k: 1 / k})
    assert plan.fuses, plan.reason


def test_the_users_loss_gives_ridge_regression():
    def squared_error(x, features, target):
        return (features @ x - target) ** 2 / 2

    problem = problems.token_learning(FEATURES, CLASSES, GRAPH, ridge=RIDGE, loss=squared_error)
    hessian = FEATURES.T @ FEATURES / 40 + RIDGE * np.eye(3)
    np.testing.assert_allclose(problem.x_star, np.linalg.solve(hessian, CLASSES @ FEATURES / 40))
    np.testing.assert_allclose(problem.chain.analysis.stationary, np.bincount(problem.nodes) / 40)
    assert problem.constants.L is None
    assert not problem.facts.is_certified


def test_the_splits():
    labels = np.repeat(np.arange(4), 250)

    def table(nodes, concentration=None, seed=0):
        counts = np.zeros((8, 4))
        np.add.at(counts, (deal(nodes, labels, 8, concentration, seed), labels), 1)
        return counts

    assert (table("even").sum(axis=1) == 125).all()
    assert table("even").min() > 0
    np.testing.assert_array_equal(table("label"), 125 * np.repeat(np.eye(4), 2, axis=0))
    assert table("dirichlet", 1e-6).sum(axis=1).min() >= 1

    def probabilities_that_two_rows_meet(concentration):
        for seed in range(300):
            labels = np.zeros(108)
            counts = np.bincount(deal("dirichlet", labels, 8, concentration, seed)) - 1
            yield counts @ (counts - 1) / (100 * 99)

    meetings = list(probabilities_that_two_rows_meet(0.3))
    assert means_agree(meetings, 1.3 / (8 * 0.3 + 1))
    assert not means_agree(meetings, 1.6 / (8 * 0.6 + 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ridge": 0}, "ridge"),
        ({"loss": "logistic"}, "two classes"),
        ({"loss": "softmx"}, "Did you mean"),
        ({"targets": FEATURES[:, 0]}, "whole numbers"),
        ({"nodes": "dirichlet"}, "concentration"),
        ({"concentration": 1}, "concentration"),
        ({"nodes": np.zeros(40)}, "node 1 has none"),
        ({"graph": networkx.path_graph(41)}, "needs a row"),
        ({"graph": chains.iid([0.5, 0.5, 0])}, "never visits node 2"),
        ({"loss": lambda x, row, y: jnp.abs(row @ x - y), "ridge": 0.01}, "certified only"),
        ({"loss": lambda x, row, y: jnp.cos(row @ x - y)}, "not convex"),
    ],
)
def test_bad_input_is_refused(options, message):
    usual = {"targets": CLASSES, "graph": GRAPH, "ridge": 1, "loss": "softmax"}
    with pytest.raises(InputError, match=message):
        problems.token_learning(FEATURES, **(usual | options))
