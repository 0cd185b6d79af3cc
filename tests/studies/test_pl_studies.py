import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    KEY,
    counts_agree,
    demo_problem,
    harmonic,
    oracle_problem,
    paths,
    reference,
    sign_problem,
)

import mcjax
from mcjax import chains, problems, studies
from mcjax.theory import pl

SIGN = pl.Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2, d=1, t=2.5)


def sign(chain):
    return problems.quadratic(chain, [1, 1], [1, -1])


def verdicts(report):
    return [report[f"Theorem {name}"].verdict for name in ("A.4", "D.1", "B.1")]


LIMITS = {
    **{
        case["name"]: lambda case=case: oracle_problem(case)
        for case in reference("pl")["oracle_cases"]
    },
    "power": lambda: (sign(chains.sticky(2, 0.5)), mcjax.sgd(mcjax.schedules.power(1, 10, 0.6))),
    "system": lambda: (problems.system_identification([[0.5, 1], [0, 0.3]]), harmonic(7, 70)),
    "minibatch": lambda: (
        problems.token_regression([[1], [2], [1]], [1, 0, 3], chains.iid(1), batch=2),
        harmonic(1, 4),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LIMITS)
def test_quantiles_match_the_limit_law(name):
    problem, method = LIMITS[name]()
    levels, runs, steps = np.array([0.5, 0.9, 0.99]), 10_000, 20_000
    gaps = mcjax.simulate(problem, method, key=KEY, runs=runs, steps=steps, record=[steps])["gap"]
    scaled = gaps * method.schedule.a / method.schedule(steps)
    limits = problem.limit_law(method).quantiles(levels)
    assert counts_agree((scaled <= limits).sum(axis=0), runs, levels)
    assert not counts_agree((scaled <= 1.25 * limits).sum(axis=0), runs, levels)


@pytest.mark.slow
def test_admissible_theorems_hold_or_are_vacuous():
    report = studies.convergence(
        sign(chains.iid(2)), harmonic(3, 62_715), key=KEY, runs=200, steps=10**6
    )
    assert verdicts(report) == ["not applicable", "holds", "holds"]
    assert (
        "k0 >= 3.211e+06 (it is 6.272e+04; the paper prints 8.57e+07)"
        in report["Theorem A.4"].detail
    )
    assert report["Theorem D.1"].looseness > 1000
    early = studies.convergence(
        sign(chains.iid(2)), harmonic(3, 3_211_175), key=KEY, runs=200, steps=1000
    )
    assert verdicts(early) == ["vacuous"] * 3  # 1,000 such short steps cannot reach any bound


def test_a_bound_made_too_small_is_violated():
    mean = pl.mean_bound(SIGN, a=2, k0=1196, gap0=0)
    report = studies.convergence(
        sign(chains.sticky(2, 0.8)),
        harmonic(2, 1196),
        key=KEY,
        runs=2000,
        steps=10_000,
        bounds={"low": lambda k: 10 / (k + 1196), "high": lambda k: 300 / (k + 1196)},
        mean_bounds={"shrunk": lambda k: mean(k) / 100},
    )
    assert [report[name].verdict for name in ("low", "high", "shrunk")] == [
        "violated",
        "holds",
        "violated",
    ]
    assert verdicts(report) == ["not applicable", "not applicable", "holds"]
    assert "independent samples" in report["Theorem D.1"].detail
    assert report["Theorem B.1"].looseness == pytest.approx(76, rel=0.2)
    assert "its limit is 6." in report["limit_law"].detail


@pytest.mark.parametrize(
    ("make", "method", "words"),
    [
        (
            lambda: problems.system_identification([[0.5]], noise="gaussian"),
            None,
            "Gaussian system noise",
        ),
        (
            lambda: problems.with_noise(sign(chains.iid(2)), C=1, gaussian=True),
            None,
            "sure ABC bound",
        ),
        (demo_problem, harmonic(4, 20), "k0 >= "),
        (demo_problem, mcjax.sgd(mcjax.schedules.power(1, 20, 0.7)), "step size a/(k+k0)"),
        (
            lambda: problems.supervised(np.eye(4), np.ones(4), chains.reshuffling(4, 2)),
            None,
            "periodic",
        ),
    ],
)
def test_a_failed_hypothesis_is_named(make, method, words):
    finding = studies.convergence(make(), method, key=KEY, runs=20, steps=100)["Theorem A.4"]
    assert finding.verdict == "not applicable"
    assert words in finding.detail


def test_unknown_constants_leave_the_verdict_open():
    problem = sign_problem(constants=dataclasses.replace(SIGN, t=None))
    finding = studies.convergence(problem, harmonic(), key=KEY, runs=20, steps=100)["Theorem B.1"]
    assert finding.verdict == "inconclusive"
    assert "Conditional on: values of t" in finding.detail


@pytest.mark.parametrize(
    "make",
    [
        lambda: oracle_problem(reference("pl")["oracle_cases"][1])[0],
        pytest.param(
            lambda: problems.with_noise(problems.nonconvex_pl(chains.sticky(2, 0.8), [1, -1]), C=1),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda: problems.system_identification([[0.5, 1], [0, 0.3]], z0=[1, 1]),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_lemmas_hold_on_every_path(make):
    problem = make()
    a = 2 / problem.constants.mu
    method = harmonic(a, pl.mean_bound(problem.constants, a=a, k0=1, gap0=0).terms["K_step"])
    report = studies.pathwise(problem, method, key=KEY, runs=100, steps=2000)
    assert {"Lemma 4.2", "Corollary C.3", *(f"Lemma C.{i}" for i in (1, 5, 7, 9))} < set(report)
    assert {name: f.verdict for name, f in report.items() if f.verdict != "holds"} == {}
    assert report["Lemma C.1"].last_looseness is None


def test_the_decomposition_has_its_closed_form():
    result = studies.pathwise(
        sign_problem(constants=SIGN), harmonic(), key=KEY, runs=50, steps=6
    ).results["paths"]

    noise = 2.0 * paths(sign_problem().chain, 50, 6) - 1  # g - f', and V is five times it
    np.testing.assert_allclose(
        result["poisson_martingale"][..., 0], 5 * noise[:, 1:] - 4 * noise[:, :-1]
    )
    np.testing.assert_allclose(result["remainder"][..., 0], 5 * np.diff(noise), atol=1e-12)
    assert not result["martingale"].any()
    first = sum(result[name][:, 0] for name in result.names if name.endswith("_term"))
    np.testing.assert_allclose(first, 0.8 * 0.5 + 0.2**2 - 0.2 * noise[:, 0])


@pytest.mark.parametrize(
    ("wrong", "caught"),
    [
        ({"mu": 1.1, "L": 2}, {"mu"}),
        ({"mu": 0.5, "L": 0.9}, {"L"}),
        ({"Lg": 0.4}, {"Lg"}),
        ({"C": 0.3}, {"A, B, C", "Lemma 4.2"}),
        ({"t": 0.5}, {"t", "Lemma C.1", "Corollary C.3", "Lemma C.7"}),
    ],
)
def test_a_false_declaration_is_caught(wrong, caught):
    problem = sign_problem(constants=dataclasses.replace(SIGN, **wrong))
    report = studies.pathwise(problem, harmonic(), key=KEY, runs=50, steps=300)
    violated = {name for name, finding in report.items() if finding.verdict == "violated"}
    assert caught <= violated
    assert {name for name in violated if not name.startswith(("Lemma", "Corollary"))} <= caught


def near(finding, truth):
    """Within twice the 99% half-width, which is beyond a false-alarm rate of 1e-6."""
    return abs(finding.value - truth) < finding.high - finding.low


def test_the_tail_of_a_known_maximum():
    problem = problems.with_noise(problems.quadratic(None, [1.0], [0.0]), C=1, gaussian=True)
    report = studies.tail_growth(
        problem, harmonic(2, 2), key=KEY, runs=100_000, steps=1, deltas=[0.1, 0.001]
    )
    first, last = 1.5 * np.array([2.705543, 10.827566])  # one step of size 1: 3 * chi2 / 2
    assert near(report["quantile"], last)
    assert near(report["slope"], (last - first) / np.log(100))
    # The curve a + b log(1/delta)^p through the exact quantiles at 0.1, 0.01 and 0.001.
    assert report["exponent"].low < 1.124 < report["exponent"].high < 2


def test_a_bound_above_the_trivial_one_is_vacuous():
    bounds = {"high": lambda k: 3 + 0 * k, "falling": lambda k: 300 / k}
    options = {"key": KEY, "runs": 200, "steps": 1000, "trivial": 2}
    report = studies.convergence(sign_problem(), harmonic(), bounds=bounds, **options)
    assert [report[name].verdict for name in bounds] == ["vacuous", "holds"]


def test_a_bound_that_no_noise_could_reach_in_time_is_vacuous():
    # The worst path stays in one state. By step 100 it has gone this far from 0 towards 1:
    reach = 1 - np.prod(1 - 2 / (np.arange(100) + 1000))
    worst = reach**2 / 2
    bounds = {"above": lambda k: 1.01 * worst + 0 * k, "below": lambda k: 0.99 * worst + 0 * k}
    report = studies.convergence(
        sign(chains.sticky(2, 0.5)), harmonic(2, 1000), key=KEY, runs=200, steps=100, bounds=bounds
    )
    assert [report[name].verdict for name in bounds] == ["vacuous", "holds"]


def test_no_theorem_applies_to_a_chain_that_the_iterate_controls():
    class Feedback(mcjax.ControlledChain):
        def init(self, key):
            return False

        def step(self, key, z, x):
            return jax.random.bernoulli(key, jax.nn.sigmoid(-x))

    problem = mcjax.Problem(
        Feedback(),
        x0=1.0,
        loss=lambda x, z: (x - jnp.where(z, 1.0, -1.0)) ** 2 / 2,
        gap=lambda x: x**2 / 2,
        constants=dataclasses.replace(SIGN, t=0),
    )
    report = studies.convergence(problem, harmonic(3, 1e7), key=KEY, runs=20, steps=10)
    assert verdicts(report) == ["not applicable"] * 3
    for name in ("A.4", "D.1", "B.1"):
        assert "It needs: a fixed chain (the iterate controls this one)." in (
            report[f"Theorem {name}"].detail
        )


def test_a_state_that_no_run_meets_decides_no_mean_bound_wrongly():
    options = {"key": KEY, "runs": 20, "steps": 100}
    costly = problems.quadratic(chains.iid([1 - 1e-7, 1e-7]), [1, 1], [0, 1e5])
    low = {"low": lambda k: 1 / (k + 20)}
    report = studies.convergence(costly, harmonic(2, 20), mean_bounds=low, **options)
    assert report.curves["gap"]["mean"].high[-1] < report["low"].bound < report["low"].value
    assert report["low"].verdict == "violated"
    assert "miss the exact mean" in report.notes[-1]

    # The rare state sends x to 0, so the mean is just below what all the runs show.
    chain, gains = chains.iid([1 - 1e-5, 1e-5]), jnp.array([0.0, 1.0])
    lucky = mcjax.Problem(chain, x0=1.0, grad=lambda x, z, key: gains[z] * x, gap=abs)
    true = {"true": lambda k: (1 - 1e-5) ** k}
    report = studies.convergence(lucky, mcjax.sgd(1.0), mean_bounds=true, **options)
    assert (report["true"].value, report["true"].verdict) == (1, "inconclusive")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"flip": 1.0, "constants": SIGN}, "period 2"),
        ({"flip": 0.01, "constants": SIGN}, "t >= 25"),
        ({"gap": lambda x: x**2 / 2 - 0.499, "constants": SIGN}, "never negative"),
    ],
)
def test_a_declaration_that_is_seen_to_be_false_gets_no_verdict(changes, words):
    report = studies.convergence(
        sign_problem(**changes), harmonic(2, 2000), key=KEY, runs=20, steps=100
    )
    assert report["Theorem B.1"].verdict == "not applicable"
    assert words in report["Theorem B.1"].detail


def test_a_rate_before_k0_is_not_asymptotic():
    report = studies.convergence(
        sign(chains.iid(2)), harmonic(3, 1e6), key=KEY, runs=20, steps=1000
    )
    assert "well after k0" in report["rate"].detail


def test_rounding_refutes_no_lemma_in_float32():
    with jax.enable_x64(False):
        problem = problems.quadratic(chains.sticky(2, 0.8), [1, 1], [11, 9], x0=1)
        report = studies.pathwise(problem, harmonic(3, 1e5), key=KEY, runs=50, steps=300)
    assert {finding.verdict for finding in report.values()} == {"holds"}


def test_a_step_that_cannot_be_checked_is_not_passed():
    problem = sign_problem(x0=0.0, gap=lambda x: jnp.sqrt(x**4) / 2, constants=SIGN)
    with jax.default_device("cpu"):  # rounding decides how often an iterate returns to exactly 0
        finding = studies.pathwise(problem, harmonic(), key=KEY, runs=50, steps=300)["mu"]
    assert finding.verdict == "inconclusive"
    assert "NaN at 50 of the steps" in finding.detail
