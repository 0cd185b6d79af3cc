"""The looseness at the last step, and the factor that would refute a bound."""

import jax
import numpy as np
import pytest
from deep_cases import noisy
from scipy import stats as laws
from support import KEY, harmonic

from mcjax import InputError, stats, studies

# With the step 1/k the iterate is the mean of k normal draws, so 2 k gap is a chi-square.
GAUSSIAN = noisy(np.ones(1), jax.random.normal)
MEAN = harmonic(1, 1)
SIZES = {"runs": 4000, "steps": 20}
NUDGES = [(1.001, True), (0.999, False)]


def bound(factor=1.0):
    return {"own": lambda k: 20 / k / factor}


@pytest.mark.parametrize(("nudge", "is_violated"), NUDGES)
@pytest.mark.parametrize(("runs", "delta"), [(30, 0.5), (500, 0.05), (2000, 1e-6), (50, 1e-12)])
def test_crossings_refute_a_bound_from_the_factor_on(runs, delta, nudge, is_violated):
    sups = np.random.default_rng(0).exponential(0.01, runs)
    factor = stats.crossing(sups, delta).refuting_factor
    assert (stats.crossing(sups * factor * nudge, delta).verdict == "violated") == is_violated


def test_a_few_runs_refute_no_bound():
    assert stats.crossing([0.1, 0.2, 0.3], 0.05).refuting_factor == np.inf
    assert stats.crossing([1e9, 1e9, 1e9], 0.05).verdict != "violated"


@pytest.mark.parametrize(
    ("study", "argument", "truth"),
    [
        (studies.tails, "bounds", laws.chi2.isf(0.05, 1) / 2),
        (studies.convergence, "bounds", laws.chi2.isf(0.05, 1) / 2),
        (studies.convergence, "mean_bounds", 0.5),
    ],
)
def test_a_study_gives_both_factors(study, argument, truth):
    def report(bounds):
        return study(GAUSSIAN, MEAN, key=KEY, **SIZES, **{argument: bounds})

    own = report(bound())["own"]
    assert own.last_looseness == pytest.approx(20 / truth, rel=0.16)  # five standard errors
    nudged = report({str(nudge): bound(nudge * own.refuting_factor)["own"] for nudge, _ in NUDGES})
    for nudge, is_violated in NUDGES:
        assert (nudged[str(nudge)].verdict == "violated") == is_violated


def test_a_summary_rounds_the_refuting_factor_up():
    plan = studies.tails.plan(GAUSSIAN, MEAN, bounds=bound(), **SIZES)
    result = plan.jobs["gap"].run(KEY)
    exact = plan.conclude({"gap": result})["own"]
    rounded = plan.conclude({"gap": studies.Summary.of(result)})["own"]
    assert 1 <= rounded.refuting_factor / exact.refuting_factor <= 1 + 2 * stats.RELATIVE_ERROR
    assert rounded.last_looseness == pytest.approx(exact.last_looseness, rel=0.01)


def test_a_study_shows_no_quantile_or_looseness_that_its_runs_do_not_resolve():
    options = {"levels": [1e-4, 0.5, 0.9999], "bounds": bound(), "delta": 1e-3, "splitting": False}
    report = studies.tails(GAUSSIAN, MEAN, key=KEY, **SIZES, **options)
    assert report["own"].looseness is report["own"].last_looseness is None
    few = studies.tails(GAUSSIAN, MEAN, key=KEY, runs=50, steps=20, levels=[0.01, 0.5, 0.99])
    for found in (report, few):
        quantiles = [each.value for name, each in found.items() if name != "own"]
        assert np.isnan(quantiles).tolist() == [True, False, True]
    assert np.isnan(few.curves["gap"]["quantile 0.99"].value).all()


def test_a_bound_on_the_mean_names_the_step_that_fares_worst():
    dips = {"own": lambda k: jax.numpy.where(k == 4, 0.01, 20) / k}
    finding = studies.convergence(GAUSSIAN, MEAN, key=KEY, mean_bounds=dips, **SIZES)["own"]
    assert finding.verdict == "violated"
    assert finding.detail.startswith("The mean gap at step 4,")


def test_a_bound_cannot_take_the_name_of_a_quantile():
    with pytest.raises(InputError, match="Rename your bound"):
        studies.tails.plan(GAUSSIAN, MEAN, bounds={"quantile 0.5": lambda k: 1 / k}, **SIZES)
