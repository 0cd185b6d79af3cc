"""An average against its limit law, the bias of a constant step, and the gap at every step."""

import re

import numpy as np
import pandas
import pytest
from support import KEY

import mcjax
from mcjax import chains, methods, problems, schedules, studies

SHAPE = "log(k/delta) shape"
SURE = 2  # times a 99% interval's width is beyond a false-alarm rate of 1e-6


def signs(stay=0.5):
    """The field x -+ 1, whose average has the limit variance (1 + stay) / (1 - stay)."""
    return problems.quadratic(chains.sticky(2, stay), [1, 1], [1, -1])


def without_exact_answers(problem, mu=None):
    curvatures = {"mu": mu or problem.facts.mu, "L": mu or problem.facts.largest_curvature}
    return problems.ReadyProblem(
        problem.chain,
        x0=problem.x0,
        grad=problem.grad,
        gap=problem.gap,
        x_star=problem.x_star,
        constants=mcjax.theory.pl.Constants(**curvatures),
    )


def test_an_average_is_held_against_its_limit_law():
    method = methods.averaged(mcjax.sgd(schedules.power(1, 1, 0.55)), start=1000)
    report = studies.convergence(signs(), method, key=KEY, runs=2000, steps=10_000)
    found = report["limit_law"]
    assert "its limit is 1.5." in found.detail
    assert abs(found.value - 1.5) < SURE * (found.high - found.low) < 1  # 0.5 if independent
    curves = report.curves["(k-1000)*gap"]
    assert curves["mean"].x.min() > 1000
    assert curves["exact mean"].value[-1] == pytest.approx(1.5, rel=0.03)
    np.testing.assert_allclose(curves["limit"].value, 1.5)
    assert not any("miss" in note for note in report.notes)


def test_the_gap_is_evaluated_at_every_step_unless_that_is_switched_off():
    problem = problems.linear(chains.sticky(2, 0.5), [1, 3], [0, 2])
    assert SHAPE in studies.convergence.plan(problem, runs=10, steps=100).jobs["gap"].envelopes

    switched_off = studies.convergence(signs(), key=KEY, runs=200, steps=100, every_step=False)
    assert not switched_off.results["gap"].peaks
    assert set(switched_off) == {"mean", "rate", "limit_law", "Theorem B.1"}
    with pytest.raises(mcjax.InputError, match="every step"):
        studies.convergence.plan(
            problem, runs=10, steps=100, every_step=False, bounds={"mine": lambda k: 1 / k}
        )


def test_the_bias_follows_its_exact_curves_and_wrong_ones_are_noticed():
    problem = problems.linear(chains.sticky(2, 0.5), [1, 3], [0, 2])
    settings = {"sizes": [0.1, 0.025], "runs": 2000, "steps": 8000, "start": 500}
    report = studies.bias(problem, key=KEY, **settings)
    assert report.notes == ()
    sampled = studies.bias.plan(without_exact_answers(problem), **settings).conclude(report.results)
    curves = report.curves["|bias|"]
    for label, name in [("SGD", "exponent"), ("Richardson-Romberg", "extrapolated_exponent")]:
        seen = curves[label]
        exact = curves[f"{label}, exact"].value
        assert np.all(np.abs(seen.value - exact) < SURE * (seen.high - seen.low))
        assert report[name].low == report[name].high
        fitted = sampled[name]
        exponent = np.log(exact[1] / exact[0]) / np.log(4)
        assert report[name].value == pytest.approx(exponent)
        assert abs(fitted.value - exponent) < SURE * (fitted.high - fitted.low)
    assert sampled["exponent"].high < sampled["extrapolated_exponent"].low

    stickier = problems.linear(chains.sticky(2, 0.55), [1, 3], [0, 2])
    wrong = studies.bias.plan(stickier, **settings).conclude(report.results)
    assert "miss the exact bias of SGD" in wrong.notes[0]


def test_a_bias_within_the_noise_is_not_shown():
    problem = problems.linear(chains.iid(2), [1, 3], [0, 2])
    report = studies.bias(problem, [0.05, 0.1], key=KEY, runs=100, steps=400)
    assert not report.findings
    assert np.isnan(report.curves["|bias|"]["SGD"].value).all()
    assert "do not resolve the bias of SGD at 0.05, 0.1" in report.notes[0]


def test_no_bound_holds_on_a_mean_that_is_infinite():
    problem = problems.with_noise(signs(), C=0.01, pareto=1.9)
    with pytest.warns(mcjax.SimulationWarning, match="tail index"):
        report = studies.convergence(
            problem, key=KEY, runs=100, steps=100, mean_bounds={"mine": lambda k: 1e3 / k}
        )
    assert report["mine"].verdict == "inconclusive"
    assert "tail index" in report["mine"].detail
    assert report["mean"].high == np.inf


def test_what_is_left_of_the_start_is_not_taken_for_a_bias():
    far = problems.quadratic(chains.sticky(2, 0.5), [1, 1], [1, -1], x0=10)
    report = studies.bias(far, [0.001, 0.004], key=KEY, runs=100, steps=1000)
    assert "exponent" not in report
    assert np.isnan(report.curves["|bias|"]["SGD"].value).all()
    assert "may not have forgotten x_0 at 0.001, 0.004" in report.notes[0]


def from_the_optimum(chain=None, b=(1, -1)):
    chain = chain or chains.sticky(2, 0.9)
    return problems.linear(chain, [0.2, 1.8], b, x0=problems.linear(chain, [0.2, 1.8], b).x_star)


def test_the_exact_bias_gives_the_exponent_where_the_runs_have_not_reached_it():
    problem = from_the_optimum()
    report = studies.bias(problem, [0.001, 0.01], key=KEY, runs=100, steps=200)
    exact = np.log10(problem.bias(0.01) / problem.bias(0.001)).item()
    assert report["exponent"].value == pytest.approx(exact)
    assert "the runs measure nothing that they resolve" in report["exponent"].detail


UNFINISHED = {
    "from the optimum": (from_the_optimum(), None, [0.001, 0.01]),
    "mu is declared too large": (from_the_optimum(), 100, [0.001, 0.002]),
    "a slow chain": (problems.linear(chains.sticky(2, 0.999), [0, 2], [1e-3, 0]), None, [0.1, 0.2]),
    "a chain that starts in one state": (
        problems.linear(chains.finite([[0.99, 0.01], [0.01, 0.99]], start=0), [1, 1], [1, -1]),
        None,
        [0.002, 0.004],
    ),
}


@pytest.mark.parametrize("case", UNFINISHED)
def test_an_unfinished_build_up_is_not_taken_for_the_bias(case):
    problem, mu, sizes = UNFINISHED[case]
    report = studies.bias(without_exact_answers(problem, mu), sizes, key=KEY, runs=8000, steps=1000)
    truths = {
        "SGD": [problem.bias(size) for size in sizes],
        "Richardson-Romberg": [2 * problem.bias(size) - problem.bias(2 * size) for size in sizes],
    }
    for label, truth in truths.items():
        curve = report.curves["|bias|"][label]
        assert np.all(curve.low <= np.abs(truth).ravel())
        assert np.all(curve.high >= np.abs(truth).ravel())
    assert not report.findings
    assert "may not have forgotten x_0" in " ".join(report.notes)


def test_the_advised_start_resolves_the_bias():
    problem = from_the_optimum()
    options = {"sizes": [0.004, 0.02], "key": KEY, "runs": 1000}
    short = studies.bias(without_exact_answers(problem), steps=400, **options)
    advice = re.search(r"start=(\d+) and steps=(\d+)", short.notes[0].replace(",", ""))
    start, steps = map(int, advice.groups())
    found = studies.bias(without_exact_answers(problem), start=start, steps=steps, **options)
    exact = np.log(problem.bias(0.02) / problem.bias(0.004)).item() / np.log(5)
    exponent = found["exponent"]
    assert abs(exponent.value - exact) < SURE * (exponent.high - exponent.low) < 1


def test_a_table_over_pairs_is_read_by_its_labels():
    def table(rows):
        return pandas.DataFrame(rows, index=["a", "b"], columns=["a", "b"])

    pairs = chains.transitions(chains.finite(table([[0.9, 0.1], [0.5, 0.5]])))
    b = table([[1.0, 2.0], [3.0, 4.0]])
    expected = (5 * (0.9 * 1 + 0.1 * 2) + (0.5 * 3 + 0.5 * 4)) / 6
    for given in (b, b.iloc[::-1, ::-1], b.iloc[:, ::-1]):
        assert problems.linear(pairs, np.ones((2, 2)), given).x_star == pytest.approx(expected)
