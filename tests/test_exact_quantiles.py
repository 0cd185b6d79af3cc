"""The exact curves of figure 4, and what its caption says of Theorem 3.1."""

import importlib
import itertools
import tomllib

import numpy as np
import pytest
from scipy import stats
from support import TESTS, counts_agree

from mcjax.theory import pl

FIGURES = TESTS.parent / "figures"
EXPERIMENT = tomllib.loads((FIGURES / "04-mixing-time.toml").read_text())


@pytest.fixture
def exact(monkeypatch):
    monkeypatch.syspath_prepend(FIGURES)
    return importlib.import_module("exact_quantiles")


@pytest.fixture
def instances(exact):
    return importlib.import_module("mixing_instances")


@pytest.mark.parametrize("c", [0.77, 6.1, 41.0, 160.0])
def test_the_chains_probability_agrees_with_an_enumeration_of_all_paths(exact, c):
    matrix = np.array([[0.9, 0.1], [0.4, 0.6]])
    field = exact.Field(matrix, np.array([0.7, 0.3]), np.array([1.2, -0.5]), np.array([-0.2, 1]))
    paths = np.array(list(itertools.product([0, 1], repeat=12)))
    probabilities = field.start[paths[:, 0]] * matrix[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    x = np.zeros(len(paths))
    has_crossed = np.zeros(len(paths), bool)
    for k, z in enumerate(paths.T):
        x -= 2 / (k + 3) * (field.slopes[z] * x - field.offsets[z])
        has_crossed |= (k + 1 + 3) * x**2 / 2 > c
    assert 0 < has_crossed.mean() < 1
    found = exact.chain_probability(c, field, exact.Window(2, 3, 12), 200_001)
    assert found == pytest.approx(probabilities[has_crossed].sum(), rel=1e-9, abs=0)


@pytest.mark.parametrize("delta", [1e-2, 1e-12, 1e-96])
def test_the_gaussian_quantile_of_one_step_is_a_chi_squares(exact, delta):
    window = exact.Window(2, 4, 1)
    found = exact.quantile(lambda c: exact.gaussian_probability(c, window), delta, guess=1)
    assert found == pytest.approx(5 * 0.5**2 / 2 * stats.chi2.isf(delta, 1), rel=1e-3)


def test_the_gaussian_probability_agrees_with_a_plain_loop(exact):
    runs = 200_000
    rng = np.random.default_rng(0)
    x = np.zeros(runs)
    largest = np.zeros(runs)
    for k in range(100):
        x -= 2 / (k + 30) * (x - rng.standard_normal(runs))
        largest = np.maximum(largest, (k + 1 + 30) * x**2 / 2)
    levels = [1, 3, 6]
    counts = [np.sum(largest > c) for c in levels]

    def probabilities(steps):
        return [exact.gaussian_probability(c, exact.Window(2, 30, steps)) for c in levels]

    assert counts_agree(counts, runs, probabilities(100))
    assert not counts_agree(counts, runs, probabilities(90))


def test_the_gaussian_probability_is_right_far_out(exact):
    """Two steps of the sizes 1/2 and 2/5, by a fine quadrature over the first."""
    c = 40
    first_edge, second_edge = np.sqrt(2 * c / np.array([5, 6]))
    x = np.linspace(-first_edge, first_edge, 100_001)
    beyond = 2 * stats.norm.sf(second_edge, 0.6 * x, 0.4)
    truth = 2 * stats.norm.sf(first_edge, 0, 0.5) + np.trapezoid(
        stats.norm.pdf(x, 0, 0.5) * beyond, x
    )
    assert truth < 1e-11
    assert exact.gaussian_probability(c, exact.Window(2, 4, 2)) == pytest.approx(
        truth, rel=1e-3, abs=0
    )


@pytest.mark.parametrize("curvature", [case["curvature"] for case in EXPERIMENT["cases"].values()])
@pytest.mark.parametrize("t", [4, 64])
def test_the_instances_are_as_the_caption_says(instances, curvature, t):
    setting = instances.Instance(curvature, t, k0=t**2)
    problem = setting.problem
    assert problem.x_star == pytest.approx(0, abs=1e-12)
    assert (problem.constants.mu, problem.constants.t) == pytest.approx((1, t))
    assert setting.field.matrix == pytest.approx(problem.chain.analysis.matrix.toarray())
    assert setting.long_run_variance == pytest.approx(problem.averaged_covariance.item())
    bound = pl.uniform_bound(problem.constants, a=2 + 1e-9, k0=setting.k0, gap0=0, delta=0.01)
    assert bound.k0_min > 4e6 * t**2


def test_the_long_run_variance_is_the_sum_of_the_autocovariances(instances):
    setting = instances.Instance(-0.5, 4, k0=16)
    matrix, law, _, offsets = setting.field
    lags = sum(np.linalg.matrix_power(matrix, abs(lag)) for lag in range(-200, 201))
    assert setting.long_run_variance == pytest.approx((law * offsets) @ lags @ offsets)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("curvature", "t", "k0", "delta", "guess"),
    [(-0.5, 16, 16, 1e-12, 7e5), (1, 32, 1024, 1e-12, 6e2), (-0.5, 8, 884, 1e-48, 5e3)],
)
def test_the_grid_gives_the_figures_quantiles_to_two_percent(
    exact, instances, curvature, t, k0, delta, guess
):
    setting = instances.Instance(curvature, t, k0)
    found = setting.exact_quantile(delta, guess)
    finer = {"field": setting.field, "window": setting.window, "points": 4 * setting.points(delta)}
    assert exact.chain_probability(0.98 * found, **finer) > delta
    assert exact.chain_probability(1.02 * found, **finer) < delta
