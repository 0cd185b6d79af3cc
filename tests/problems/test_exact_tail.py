"""The exact tail against an enumeration of all paths, and against a finer recursion's values."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from deep_cases import EXACT
from support import KEY, harmonic, sign_problem

import mcjax
from mcjax import chains, problems, studies

STEPS = 9


def signs(flip):
    return problems.quadratic(chains.finite([[1 - flip, flip], [flip, 1 - flip]]), [1, 1], [1, -1])


def enumerated(problem, slopes, offsets, size, after):
    """S and the probability of each path, for the envelope 1 / k."""
    chain = problem.chain
    paths = np.array(list(itertools.product(range(chain.n), repeat=STEPS)))
    moves = chain.analysis.matrix.toarray()[paths[:, :-1], paths[:, 1:]]
    x = np.full(len(paths), problem.x0.item())
    largest = np.zeros(len(paths))
    curvature = chain.analysis.stationary @ slopes
    for k, z in enumerate(paths.T, start=1):
        x = x - size * (slopes[z] * x - offsets[z])
        if k > after:
            largest = np.maximum(largest, k * curvature * (x - problem.x_star) ** 2 / 2)
    return largest, chain.start[paths[:, 0]] * moves.prod(axis=1)


@pytest.mark.parametrize("after", [0, 4, STEPS - 1])
@pytest.mark.parametrize(
    ("slopes", "offsets", "x0"),
    [
        ([1, 1, 1], [1, -1, 30], 0),
        ([3, -1, 0.5], [1, -1, 0], -2),
        ([2, 2, -8], [0, 0, 0], 1e-6),  # a small start that one state multiplies
    ],
)
def test_its_limits_hold_the_probability_of_all_paths(slopes, offsets, x0, after):
    slopes, offsets = np.array(slopes, float), np.array(offsets, float)
    chain = chains.finite(
        [[0.7, 0.299, 0.001], [0.4, 0.6, 0], [0.5, 0.2, 0.3]], start=[0.2, 0.8, 0]
    )
    problem = problems.quadratic(chain, slopes, offsets, x0=x0)
    largest, probabilities = enumerated(problem, slopes, offsets, 0.3, after)
    window = {"steps": STEPS, "after": after, "envelope": lambda k: 1 / k}
    tail = mcjax.exact_tail(problem, mcjax.sgd(0.3), **window, points=2**14)

    atoms = np.quantile(largest[probabilities > 0], [0.3, 0.9, 1], method="nearest")
    c = np.outer(atoms, [0.8, 1 - 1e-7, 1 + 1e-7])
    truth = (largest > c[..., None]) @ probabilities
    value, low, high = tail.survival(c)
    np.testing.assert_array_equal(np.clip(truth, low, high), truth)
    np.testing.assert_allclose(value[:, 0], truth[:, 0], rtol=0.05)

    order = np.argsort(-largest)
    for delta in (0.011, 1.1e-5):
        quantile = largest[order][np.argmax(np.cumsum(probabilities[order]) > delta)]
        _, low, high = tail.constant(delta)
        assert low <= quantile <= high
    assert high < 1.2 * low


@pytest.mark.parametrize(
    ("name", "flip", "k0", "steps", "c"),
    [("A", 0.1, 100, 5000, 320), ("B", 0.01, 1000, 8000, 1500)],
)
def test_it_gives_the_probabilities_of_a_finer_grid(name, flip, k0, steps, c):
    tail = mcjax.exact_tail(
        signs(flip), harmonic(2, k0), steps=steps, envelope=lambda k: 1 / (k + k0)
    )
    value, low, high = tail.survival(c)
    assert value == pytest.approx(EXACT[name][c], rel=0.02, abs=0)
    assert value / 2 < low < EXACT[name][c] < high < 2 * value


def test_iterates_far_below_the_worst_case_are_not_lost():
    problem = problems.quadratic(chains.iid([0.999, 0.001]), [0.2, 101], [0, 0], x0=1)
    window = {"steps": 40, "after": 39, "envelope": lambda k: 1e-12}
    assert mcjax.exact_tail(problem, mcjax.sgd(1.0), **window).survival(1.0).low > 0.99

    problem = problems.quadratic(chains.iid([0.45, 0.45, 0.1]), [1, 1, -3], [1, -1, 0])
    window = {"steps": 600, "after": 599, "envelope": lambda k: 0.1}
    rng = np.random.default_rng(0)
    x = np.zeros(100_000)
    for z in rng.choice(3, (600, len(x)), p=[0.45, 0.45, 0.1]):
        x -= 0.1 * (np.array([1, 1, -3])[z] * x - np.array([1, -1, 0])[z])
    _, low, high = mcjax.exact_tail(problem, mcjax.sgd(0.1), **window).survival(1.0)
    assert low < np.mean(0.3 * x**2 > 0.1) < high


def test_the_errors_of_pushes_that_cancel_are_allowed_for():
    rare = 1e-12
    matrix = [[0, 1 - rare, 0, rare], [0, 0, 1 - rare, rare], [1 - rare, 0, 0, rare], [1, 0, 0, 0]]
    chain = chains.finite(matrix, start=0)
    problem = problems.linear(chain, [1e-7, 1e-7, 1e-7, 3.3], [0.31, 0.46, -0.77, 0])
    tail = mcjax.exact_tail(problem, mcjax.sgd(1.0), steps=12, after=11, envelope=lambda k: 1e-10)
    assert tail.survival(1.0).low <= 12 * rare


def test_a_level_that_no_path_reaches_has_the_probability_zero():
    tail = mcjax.exact_tail(signs(0.1), mcjax.sgd(0.5), steps=50, envelope=lambda k: 1.0)
    assert tail.survival(0.51) == (0, 0, 0)
    assert tail.survival(0.49).low > 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problem": sign_problem()}, "problems.quadratic"),
        ({"problem": problems.with_noise(signs(0.1), C=1)}, "no noise but the chain's"),
        ({"problem": problems.quadratic(None, [np.eye(2)], [[0, 0]])}, "one weight"),
        ({"method": mcjax.sgd(0.1, average="uniform")}, "without transform, projection or average"),
        ({"envelope": lambda k: jnp.sqrt(5 - k)}, "NaN at step 6"),
        ({"steps": 10**7}, "would take minutes"),
    ],
)
def test_what_it_cannot_compute_is_refused(change, message):
    usual = {"problem": signs(0.1), "method": mcjax.sgd(0.1), "steps": 9, "envelope": lambda k: 1.0}
    with pytest.raises(mcjax.InputError, match=message):
        mcjax.exact_tail(**usual | change)


def test_runs_that_contradict_it_prevail(monkeypatch):
    monkeypatch.setattr(mcjax.ExactTail, "survival", lambda tail, c: mcjax.stats.Estimate(0, 0, 0))
    options = {"runs": 200, "steps": 1, "bounds": {"b": lambda k: 0.1}, "delta": 1e-4}
    problem = problems.quadratic(chains.iid([0.9, 0.1]), [1, 1], [-1 / 9, 1])
    assert studies.tails(problem, mcjax.sgd(1.0), key=KEY, **options)["b"].verdict == "violated"
    options |= {"delta": 0.1, "splitting": True}
    assert studies.tails(problem, mcjax.sgd(1.0), key=KEY, **options)["b"].verdict == "inconclusive"


def test_tails_confirms_a_deep_bound_by_it():
    # x is the mean of 20 signs. All agree with the probability 2^-19, all but one with 21 times that.
    bounds = {"true": lambda k: 0.49, "false": lambda k: 0.39}
    options = {"runs": 100, "steps": 20, "after": 19, "bounds": bounds, "delta": 1e-5}
    with pytest.warns(mcjax.SimulationWarning, match="too small"):
        report = studies.tails(signs(0.5), harmonic(1, 1), key=KEY, **options)
    assert [report[name].verdict for name in bounds] == ["holds", "violated"]
    assert report["true"].value == pytest.approx(2.0**-19, rel=1e-9, abs=0)
    assert report["false"].value == pytest.approx(21 * 2.0**-19, rel=1e-9, abs=0)
    assert report["true"].looseness == pytest.approx(0.49 / (0.9**2 / 2), rel=1e-3)
    assert "the runs measure" in report["true"].detail
    assert "plot.routes" in report["false"].detail
