"""Studies judge and choose by the exact mean, and judge a bound on it at every step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY

import mcjax
from mcjax import chains, methods, problems, sgd, studies, theory
from mcjax.studies.evidence import _exact_mean
from mcjax.theory import _moments

SIGNS = problems.quadratic(chains.iid(2), [1, 1], [1, -1], x0=0)
AVERAGE = sgd(lambda k: 1 / (k + 1))  # x_k is the mean of k signs, so E[gap_k] = 1 / (2 k)


def converge(problem, method, bounds, **options):
    options = {"key": KEY, "runs": 100, "steps": 1000, "every_step": False} | options
    return studies.convergence(problem, method, mean_bounds=bounds, **options)


def rarely_steep(curvature=30):
    chain = chains.sticky([0.9995, 0.0005], stay=0.6)
    return problems.with_noise(problems.quadratic(chain, [1, curvature], [0, 0], x0=10), C=1e-4)


@pytest.mark.parametrize(
    "restarted",
    [
        lambda k: 1 / (jnp.where(k < 820, k, k - 820) + 1),
        lambda k: jax.lax.cond(k < 820, lambda: 1 / (k + 1), lambda: 1 / (k - 819)),
    ],
    ids=["where", "cond"],
)
def test_a_mean_that_rises_between_records_violates_the_bound(restarted, precision):
    report = converge(SIGNS, sgd(restarted), {"mine": lambda k: 5 / k})
    assert 821 not in report.results["gap"].steps
    assert report["mine"].verdict == "violated"
    assert report["mine"].value == pytest.approx(0.5)  # x is one sign
    assert "step 821" in report["mine"].detail
    assert "the runs measure" in report["mine"].detail


def test_a_bound_is_judged_at_every_step_to_within_rounding():
    bounds = {
        "dips": lambda k: jnp.where(k == 70_001, 0.4999, 1) / k,
        "negative once": lambda k: jnp.where(k == 333, -1, 1) / k,
        "equal": lambda k: 0.5 / k,
        "just below": lambda k: (0.5 - 1e-8) / k,
        "useful once": lambda k: jnp.where(k == 333, 0.25, 1e9),
        "useless": lambda k: 1e9 + 0 * k,
    }
    report = converge(SIGNS, AVERAGE, bounds, runs=4, steps=100_000, trivial=0.5)
    verdicts = ["violated", "violated", "holds", "violated", "holds", "vacuous"]
    assert [report[name].verdict for name in bounds] == verdicts
    assert report["dips"].looseness == pytest.approx(0.9998)
    assert "all steps up to 100,000" in report["equal"].detail


def test_the_mean_and_rate_are_exact_where_the_runs_miss_them():
    problem = rarely_steep()
    with pytest.warns(mcjax.SimulationWarning, match="blow up"):
        report = converge(problem, sgd(0.1), {"mine": lambda k: 100 + 0 * k}, steps=300)
    exact = problem.exact_mean(sgd(0.1), steps=[300])[0]
    assert report.curves["gap"]["mean"].value[-1] < 1 < 1e100 < exact
    assert report["mean"].value == report["mine"].value == exact
    assert report["mine"].verdict == "violated"
    assert report["rate"].low > 10


def test_an_exact_mean_that_is_lost_in_rounding_decides_nothing():
    flat = problems.quadratic(None, [[[0.3, 0.3], [0.3, 0.3]]], [[0, 0]], x0=[3.3, -1.7])
    bounds = {"tiny": lambda k: 0.16**k, "above the rounding": lambda k: 0.16**k + 1e-9}
    report = converge(
        flat, sgd(lambda k: 1 + 0 * k), bounds, steps=100
    )  # the gap is 0.384 * 0.16^k
    assert [report[name].verdict for name in bounds] == ["inconclusive", "holds"]
    assert "float64" in report["tiny"].detail


def test_a_tiny_exact_mean_keeps_its_digits():
    problem = problems.quadratic(chains.iid(2), [1, 3], [0, 0], x0=1)  # the gap's mean is 0.65^k
    bounds = {"true": lambda k: 1.001 * 0.65**k, "false": lambda k: 1.1 * 0.6499**k}
    report = converge(problem, sgd(0.1), bounds)
    assert [report[name].verdict for name in bounds] == ["holds", "violated"]


def test_the_runs_decide_beyond_the_steps_that_the_exact_mean_reaches(monkeypatch):
    monkeypatch.setattr(_exact_mean, "MOST_STEPS", 100)
    bounds = {"true": lambda k: 5 / k, "false late": lambda k: jnp.where(k > 500, 0.01, 5) / k}
    report = converge(SIGNS, AVERAGE, bounds, runs=2000, every_step=True)
    assert [report[name].verdict for name in bounds] == ["holds", "violated"]
    assert "all steps up to 1,000" in report["true"].detail
    recorded = converge(SIGNS, AVERAGE, bounds, runs=2000)["true"]
    assert recorded.verdict == "inconclusive"
    assert "all steps up to 100 and the recorded ones up to 1,000" in recorded.detail
    compared = studies.compare(SIGNS, {"a": AVERAGE}, key=KEY, runs=100, steps=1000)
    assert compared["a"].low < compared["a"].high
    assert "the exact mean was skipped" in compared.notes[0]


@pytest.mark.parametrize("average", [None, theory.Average(3), theory.Average(is_weighted=True)])
@pytest.mark.parametrize(
    ("n", "stay", "noise"), [(3, 0, 0), (3, 0.5, 0), (3, 0.5, 1), (17, 0.5, 0), (17, 0.5, 1)]
)
def test_the_compiled_recursion_is_that_of_numpy(n, stay, noise, average, monkeypatch):
    def means():
        rng = np.random.default_rng(0)
        A = np.eye(2) + 0.3 * rng.normal(size=(n, 2, 2))
        chain = chains.sticky(rng.dirichlet(np.ones(n)), stay)
        problem = problems.linear(chain, A, rng.normal(size=(n, 2)))
        problem = problems.with_noise(problem, A=0.1, C=1) if noise else problem
        return problem.recursion.mean_gap(lambda k: 1 / (k + 5), [30, 0, 2, 7], average)

    compiled = means()
    monkeypatch.setattr(_moments, "_MOST_COMPILED_PRODUCTS", 0)
    np.testing.assert_allclose(compiled, means(), rtol=1e-12)


def test_tuning_avoids_a_step_size_whose_exact_mean_explodes():
    problem = rarely_steep()
    entries = {
        "tuned": studies.grid(sgd, schedule=[0.003, 0.01, 0.1]),
        "bold": [sgd(0.1), sgd(0.2)],
    }
    report = studies.compare(problem, entries, key=KEY, runs=100, steps=300)
    exact = [problem.exact_mean(sgd(size), steps=[300])[0] for size in (0.01, 0.1)]
    assert report["tuned: schedule"].value == 0.01
    assert [report["tuned"].value, report["bold"].value] == exact
    assert "tuned is better" in report["tuned - bold"].detail
    curves = report.curves["mean gap"]
    assert curves["bold"].value[-1] < curves["tuned"].value[-1]  # what the runs alone would say
    assert f"the runs measure {curves['bold'].value[-1]:.4g}" in report["bold"].detail
    assert any(note.startswith("bold: The first steps can blow up") for note in report.notes)


def test_chains_and_averages_are_ranked_by_their_own_exact_means():
    moves = chains.finite([[0.2, 0.8], [0.8, 0.2]], start=0)
    entries = {"sticky": chains.sticky(2, 0.8), "moves": moves}
    method = methods.averaged(sgd(0.1), start=10)
    report = studies.compare(SIGNS, entries, method=method, key=KEY, runs=4, steps=50)
    for name, chain in entries.items():
        own = problems.quadratic(chain, [1, 1], [1, -1], x0=0)
        assert report[name].value == pytest.approx(own.exact_mean(method, steps=[50])[0])


def test_one_exact_mean_counts_in_a_difference():
    problem = rarely_steep()
    twin = sgd(0.1, project=lambda x: x)
    entries = {"exploding": [sgd(0.1), sgd(0.2)], "safe": sgd(0.01, project=lambda x: x)}
    report = studies.compare(problem, entries, key=KEY, runs=100, steps=300)
    assert report["exploding - safe"].low > 1e100

    close = studies.compare(SIGNS, {"twin": twin, "sgd": sgd(0.101)}, key=KEY, runs=400, steps=100)
    truth = (0.1 / 1.9 - 0.101 / 1.899) / 2
    assert close["twin - sgd"].low < truth < close["twin - sgd"].high < 0  # it takes the pairing


def test_a_heavy_tail_far_below_a_difference_does_not_hide_it():
    rng = np.random.default_rng(8)
    A, b = np.eye(2) + 0.5 * rng.normal(size=(3, 2, 2)), rng.normal(size=(3, 2))
    problem = problems.linear(chains.sticky(3, 0.6), A, b)
    own = mcjax.Problem(problem.chain, x0=problem.x0, grad=problem.grad, gap=problem.gap)
    entries = {"sgd": sgd(0.01), "sag": methods.sag(0.01)}
    for subject in (problem, own):
        report = studies.compare(subject, entries, key=KEY, runs=200, steps=5000)
        assert report["sgd - sag"].low > 0
