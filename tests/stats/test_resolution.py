"""No number is given that the runs do not resolve."""

import math

import numpy as np
import pytest

from mcjax import stats
from mcjax.stats import Claim, Estimate, Finding


def judged(bound, *estimate):
    return stats.judge(Claim(bound), lambda _: Estimate(*estimate), what="It", runs=100)


@pytest.mark.parametrize(("runs", "delta"), [(2000, 1e-6), (300, 1e-3), (20, 0.01), (103, 0.05)])
def test_a_quantile_without_an_upper_limit_gives_no_looseness(runs, delta):
    finding = stats.crossing(np.linspace(0, 1e-12, runs), delta)
    assert (finding.verdict, finding.looseness) == ("inconclusive", None)
    assert "tight" not in finding.detail


def test_the_runs_that_can_confirm_a_bound_give_its_looseness():
    finding = stats.crossing(np.linspace(0, 0.1, 104), 0.05)
    assert (finding.verdict, finding.looseness) == ("holds", pytest.approx(1 / 0.095))


@pytest.mark.parametrize(
    ("estimate", "looseness"),
    [
        ((0.5, 0.4, 0.6), 20),
        ((0.5, -1e-13, 2), 20),
        ((-0.5, -0.6, -0.4), math.inf),
        ((0.5, -1, 2), None),
        ((-0.5, -2, 1), None),
        ((0.5, 0.4, math.inf), None),
        ((math.nan, 0.4, 0.6), None),
    ],
)
def test_looseness_needs_a_measurement_of_known_sign_and_size(estimate, looseness):
    finding = judged(10, *estimate)
    assert finding.looseness == finding.last_looseness == looseness


@pytest.mark.parametrize(
    ("delta", "need", "least_runs"),
    [
        (0.05, "value", 20),
        (0.95, "value", 20),
        (1 - 0.999, "value", 1000),
        (1e-4, "value", 100_000),
        (0.05, "limits", math.ceil(math.log(0.005) / math.log(0.95))),
        (1 - 0.99, "precise", 1000),
        (0.9, "paired", 200),
        (0.5, "ample", 2000),
    ],
)
def test_each_need_takes_its_number_of_runs(delta, need, least_runs):
    assert stats.is_resolved(delta, least_runs, need)
    assert not stats.is_resolved(delta, int(0.999 * least_runs), need)


def test_a_delta_below_the_rounding_of_1_is_not_taken_for_the_largest_run():
    quantiles = Estimate(np.ones(2), np.zeros(2), np.full(2, np.inf))
    shown = stats.hide_unresolved(quantiles, [0, 1e-20], runs=1000)
    np.testing.assert_array_equal(shown, [[1, np.nan], [0, 0], [np.inf, np.inf]])


def test_only_a_narrow_interval_shows_a_bound_to_be_tight():
    assert "tight to within 0.1" in judged(1, 1, 0.9, 1.1).detail
    assert "too wide" in judged(1.1, 1, 0, 900).detail


def test_no_slope_is_fitted_to_an_unresolved_quantile():
    steps = np.array([10, 100])
    gaps = np.random.default_rng(0).exponential(size=(200, 1)) / steps
    assert stats.decay(steps, gaps, of=0.9).slope == pytest.approx(-1)
    unresolved = stats.decay(steps, gaps, of=0.999)
    assert np.isnan([unresolved.slope, *unresolved.by_decade.value]).all()
    assert "200 runs do not resolve" in unresolved.note


def test_what_is_unknown_stays_unknown():
    assert math.isnan(stats.looseness(1, math.nan))
    assert str(Finding(math.nan, math.nan, math.nan, "Why.")) == "unresolved. Why."
    assert judged(1, [0.5, 0.5], [math.nan, 0.25], [0.6, 0.6]).refuting_factor == pytest.approx(4)
