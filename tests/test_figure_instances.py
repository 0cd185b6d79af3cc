"""The instances of the PL paper's figures are what their captions say."""

import importlib
import tomllib

import jax
import numpy as np
import pytest
from support import KEY, TESTS

import mcjax
from mcjax import studies
from mcjax.theory import pl

FIGURES = TESTS.parent / "figures"
SEARCHES = tomllib.loads((FIGURES / "04-mixing-time.toml").read_text())


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(FIGURES)
    with jax.enable_x64(True):
        yield importlib.import_module


def stationary_and_distance(matrix):
    """By plain powers."""
    stationary = np.linalg.matrix_power(matrix, 2**14)[0]
    power = np.eye(len(matrix))
    t = 0
    for _ in range(1000):
        t += np.abs(power - stationary).sum(axis=1).max() / 2
        power = power @ matrix
    return stationary, t


def members(module, case, t):
    """Those at some random points of the case's box."""
    search = SEARCHES["study"] | SEARCHES["cases"][case]
    family = getattr(module("mixing_instances"), search["family"]["function"].partition(":")[2])
    rng = np.random.default_rng(0)
    points = [{name: rng.uniform(*ends) for name, ends in search["box"].items()} for _ in range(3)]
    found = [problem for point in points if (problem := family(t, **point)) is not None]
    assert found
    return found


@pytest.mark.parametrize("case", SEARCHES["cases"])
@pytest.mark.parametrize("t", [4, 16])
def test_of_a_familys_constants_only_t_changes(module, case, t):
    for problem in members(module, case, t):
        matrix = problem.chain.analysis.matrix.toarray()
        stationary, distance = stationary_and_distance(matrix)
        assert distance <= t if case == "countdown" else distance == pytest.approx(t, rel=1e-4)

        A, b = problem.recursion.hessians, problem.recursion.residuals
        assert np.tensordot(stationary, A, 1) == pytest.approx(np.eye(b.shape[1]), abs=1e-9)
        assert problem.x_star == pytest.approx(0, abs=1e-9)
        assert np.linalg.norm(A, 2, axis=(1, 2)).max() <= 3 + 1e-9
        assert np.linalg.norm(b, axis=1).max() <= 1 + 1e-9

        if "reversible" in case:
            flow = stationary[:, None] * matrix
            assert np.allclose(flow, flow.T) == ("non-reversible" not in case)


def test_the_ratio_is_that_of_a_plain_loop(module):
    instances = module("mixing_instances")
    setting = instances.Setting(t=4, delta=0.05, lead=1)
    unit = 4 * np.log(20)
    runs = 100_000
    rng = np.random.default_rng(0)
    is_first = rng.random(runs) < 1 / 3
    x = np.zeros(runs)
    largest = np.zeros(runs)
    for k in range(round(8 * unit)):
        x -= 2 / (k + unit) * np.where(is_first, -3 * x - 1, 3 * x + 0.5)
        largest = np.maximum(largest, (k + 1 + unit) * x**2 / 2 / unit)
        is_first ^= rng.random(runs) < np.where(is_first, 1 / 9, 1 / 18)

    def agrees(problem):
        beyond = np.mean(largest > instances.ratio(problem, setting).value)
        return abs(beyond - 0.05) < 5 * np.sqrt(0.05 * 0.95 / runs)

    assert agrees(instances.two_states(4, share=1 / 3, curvature=-3))
    assert not agrees(instances.two_states(5, share=1 / 3, curvature=-3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("t", "delta", "lead", "share"),
    [(16, 1e-6, 0.25, 1 / 3), (4, 1e-24, 1, 1 / 3), (4, 1e-6, 16, 0.5)],
)
def test_a_finer_grid_moves_a_ratio_by_less_than_a_tenth(module, t, delta, lead, share):
    instances = module("mixing_instances")
    setting = instances.Setting(t, delta, lead)
    problem = instances.two_states(t, share, curvature=-3)
    found = instances.ratio(problem, setting).value
    window = {"steps": setting.steps, "envelope": setting.envelope, "points": 4 * setting.points}
    finer = mcjax.exact_tail(problem, setting.method, **window)
    assert finer.constant(delta).value == pytest.approx(found, rel=0.1)


@pytest.mark.parametrize("t", [4, 64])
def test_no_point_of_the_mixing_figure_is_in_the_theorems_range(module, t):
    problem = module("mixing_instances").two_states(t, share=0.5, curvature=1)
    bound = pl.uniform_bound(problem.constants, a=2 + 1e-9, k0=1, gap0=0, delta=1e-6)
    assert bound.k0_min > 1e6 * t**2


@pytest.mark.parametrize("slack", [1.1, 50])
def test_the_declared_constants_are_valid_and_none_too_large(module, slack):
    problem = module("mixing_instances").two_states(2, share=0.2, curvature=2)
    constants = module("pl_instances").scalar_constants(problem, A=4 * slack)
    x = np.linspace(-10, 10, 200_001)
    squares = np.maximum((2 * x - 1) ** 2, (0.75 * x + 0.25) ** 2)
    assert np.max(squares - constants.A * x**2) == pytest.approx(constants.C, rel=1e-5)


@pytest.mark.parametrize(("stay", "verdict"), [(0.6, "inconclusive"), (0.9999, "holds")])
def test_a_trial_that_misses_its_decisive_control_is_inconclusive(module, stay, verdict):
    report = studies.Study(module("pl_studies").trial)(
        module("pl_instances").sign(flip=0.5),
        "3.3",
        controls={"slow": mcjax.chains.sticky(2, stay)},
        decisive="slow",
        a_mu=2,
        runs=256,
        wrong_runs=256,
        steps_per_k0=10,
        key=KEY,
    )
    assert report["theorem"].verdict == verdict


@pytest.mark.parametrize("d", [1, 3])
def test_the_signed_axes_have_noise_of_norm_one_at_the_same_distance(module, d):
    problem = module("pl_instances").signed_axes(d, t=2)
    stationary, t = stationary_and_distance(problem.chain.analysis.matrix.toarray())
    noise = np.array([problem.grad(np.zeros(d), z, KEY) for z in np.arange(2 * d)])
    assert t == pytest.approx(2)
    assert stationary @ noise == pytest.approx(0, abs=1e-9)
    assert noise.T @ noise == pytest.approx(2 * np.eye(d))
