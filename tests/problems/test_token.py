import jax
import networkx
import numpy as np
import pytest
from support import (
    KEY,
    demo_problem,
    diabetes,
    harmonic,
    means_agree,
    oracle_problem,
    paths,
    reference,
)

import mcjax
from mcjax.problems import token_regression

KARATE = networkx.karate_club_graph()
RING = networkx.cycle_graph(5)
RNG = np.random.default_rng(0)
FEATURES, TARGETS = RNG.normal(size=(13, 3)), RNG.normal(size=13)
WIDE = RNG.normal(size=(7, 9))
VARIANTS = {
    "gram": lambda: token_regression(FEATURES, TARGETS, RING),
    "rows, rank deficient": lambda: token_regression(WIDE, TARGETS[:7], RING, x0=1.0),
    "repeated column": lambda: token_regression(FEATURES[:, [0, 1, 1]], TARGETS, RING),
    "minibatch": lambda: token_regression(FEATURES, TARGETS, RING, batch=2),
    "iid": lambda: token_regression(FEATURES, TARGETS),
    "own nodes": lambda: token_regression(FEATURES, TARGETS, RING, nodes=np.arange(13) % 5),
}


@pytest.fixture(params=["fused", pytest.param("scan", marks=pytest.mark.slow)])
def backend(request):
    return request.param


def test_the_demos_constants_and_exact_means():
    problem = demo_problem()
    assert problem.constants.mu == pytest.approx(0.55382433495, rel=1e-10)
    assert problem.f_star == pytest.approx(1541.52567161, rel=1e-11)
    exact = problem.exact_mean(harmonic(4, 20), steps=[1e2, 1e3, 1e4, 1e5])
    np.testing.assert_allclose(
        exact, [49.3289104, 6.43538457, 0.661604731, 0.0663427055], rtol=2e-9
    )


@pytest.mark.parametrize("case", reference("pl")["oracle_cases"], ids=lambda case: case["name"])
def test_the_reference_means(case):
    (problem, method), expected = oracle_problem(case), case["outputs"]
    np.testing.assert_allclose(problem.x_star, expected["x_star"], rtol=1e-10, atol=1e-14)
    exact = problem.exact_mean(method, steps=expected["k"])
    np.testing.assert_allclose(exact, expected["mean_gap"], rtol=1e-10)


def test_a_numpy_loop_on_the_raw_rows_reproduces_a_run(backend):
    (features, targets), problem = diabetes(), demo_problem()
    result = mcjax.simulate(problem, harmonic(4, 20), key=KEY, runs=1, steps=300, backend=backend)
    x, parts = np.zeros(4), np.array_split(np.arange(442), 34)
    for k, z in enumerate(paths(problem.chain, 1, 299, backend=backend)[0]):
        rows = parts[z]
        x -= 4 / (k + 20) * features[rows].T @ (features[rows] @ x - targets[rows]) / len(rows)
    np.testing.assert_allclose(result.final.x[0], x, rtol=1e-12)
    loss = np.mean((features @ x - targets) ** 2) / 2
    assert result["gap"][0, -1] == pytest.approx(loss - problem.f_star, rel=1e-10)


@pytest.mark.parametrize("name", VARIANTS)
def test_simulated_means_match_the_exact_ones(name, backend):
    problem = VARIANTS[name]()
    steps = [1, 10, 60]
    result = mcjax.simulate(problem, key=KEY, runs=30_000, steps=60, record=steps, backend=backend)
    gaps = result["gap"]
    assert means_agree(gaps, problem.exact_mean(steps=steps))
    if name == "minibatch":
        without_noise = VARIANTS["gram"]().exact_mean(problem.default_method(), steps=steps)
        assert not means_agree(gaps, without_noise)


def test_the_gap_keeps_its_digits_in_float32():
    problem = demo_problem()
    x = (problem.x_star + 0.01).astype(np.float32)
    exact = problem.gap(x.astype(np.float64))
    with jax.enable_x64(False):
        assert problem.gap(jax.numpy.asarray(x)) == pytest.approx(float(exact), rel=5e-3)


def test_the_simple_walk_levels_off_where_the_closed_form_says():
    (features, targets), walk = diabetes(), mcjax.chains.simple_walk(KARATE)
    problem = token_regression(features, targets, walk)
    with pytest.warns(mcjax.SimulationWarning, match="not the data's weighting"):
        result = mcjax.simulate(problem, key=KEY, runs=200, steps=20_000)
    root = np.sqrt(np.repeat(walk.analysis.stationary, 13))
    floor = problem.gap(np.linalg.lstsq(root[:, None] * features, root * targets)[0])
    exact = problem.exact_mean(steps=[20_000])[0]
    assert exact == pytest.approx(float(floor), rel=0.05)
    assert means_agree(result["gap"][:, -1], exact)


def test_who_holds_which_rows_matters():
    features, targets = diabetes()
    by_target = np.argsort(np.argsort(targets, kind="stable")) // 13
    sorted_rows = token_regression(features, targets, KARATE, nodes=by_target)
    means = [p.exact_mean(harmonic(4, 20), steps=[2000]) for p in (sorted_rows, demo_problem())]
    assert means[0] > 3 * means[1]


@pytest.mark.parametrize(
    ("make", "method", "message"),
    [
        (demo_problem, harmonic(0.5, 20), r"a\*mu = 0.277 is too small.*k\^-0.55.*Take a >="),
        (
            lambda: mcjax.problems.quadratic(None, [1], [0]),
            harmonic(1, 9),
            r"a\*mu = 1 is too small: the PL.*For them to apply, take a >= 2 .*smaller gap",
        ),
        (demo_problem, harmonic(4, 1), "blow up.*k0 >= 15.4"),
        (lambda: token_regression(*diabetes(False), KARATE), None, "conditioning"),
        (
            lambda: token_regression(FEATURES[:12], TARGETS[:12], networkx.cycle_graph(4)),
            None,
            "period 2",
        ),
        (
            lambda: token_regression(FEATURES, TARGETS, mcjax.chains.finite(np.eye(2), start=0)),
            None,
            "reducible",
        ),
    ],
)
def test_it_warns_before_running(make, method, message):
    # The warning is an error in the tests, so a late one would come after two billion steps.
    with pytest.raises(mcjax.SimulationWarning, match=message):
        steps = 10**5 if message == "conditioning" else 2 * 10**9
        mcjax.simulate(make(), method, key=KEY, runs=10**5, steps=steps)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FEATURES, TARGETS[:5]), "13 rows, but targets has 5"),
        ((FEATURES, TARGETS, KARATE), "node 13 has none"),
        ((0 * FEATURES, TARGETS), "All features are zero"),
        ((FEATURES + np.nan, TARGETS), "must be finite"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(mcjax.InputError, match=message):
        token_regression(*arguments)
