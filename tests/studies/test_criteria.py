"""The paired intervals of a comparison, on laws whose means and quantiles are known."""

import functools

import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM

from mcjax.studies._compare._criteria import Mean, Quantile, Sample

REPEATS = 600


def squares(rng, runs, correlation=0.8):
    """Two gaps of Gaussian iterates on shared noise: 2 chi^2 and chi^2."""
    shared, own = rng.normal(size=(2, runs))
    return 2 * shared**2, (correlation * shared + np.sqrt(1 - correlation**2) * own) ** 2


def pareto(rng, runs, index=1.5):
    return rng.pareto(index, runs), np.ones(runs)


def counts(rng, runs):
    shared = rng.poisson(2, runs)
    return 1.0 * shared + rng.poisson(3, runs), 1.0 * shared


def difference(criterion, first, second, confidence=0.99):
    return criterion.difference(Sample(first[:, None]), Sample(second[:, None]), confidence)


def covers(interval, draw, truth, confidence):
    rng = np.random.default_rng(0)
    limits = np.array([interval(*draw(rng, 100), confidence)[1:] for _ in range(REPEATS)])
    misses = [np.sum(~(limits[:, 0] <= truth)), np.sum(~(truth <= limits[:, 1]))]
    return max(misses) <= stats.binom.isf(FALSE_ALARM / 2, REPEATS, (1 - confidence) / 2)


@pytest.mark.parametrize(("draw", "truth"), [(squares, 1), (pareto, 1)])
def test_the_difference_of_means_is_covered(draw, truth):
    assert covers(functools.partial(difference, Mean()), draw, truth, 0.99)


def test_students_interval_would_miss_it():
    def student(first, second, confidence):
        return 0, *stats.ttest_rel(first, second).confidence_interval(confidence)

    assert not covers(student, pareto, 1, 0.99)


@pytest.mark.parametrize(
    ("draw", "level", "truth"),
    [
        (squares, 0.5, stats.chi2.ppf(0.5, 1)),
        (squares, 0.9, stats.chi2.ppf(0.9, 1)),
        (lambda rng, runs: squares(rng, runs, 0.9999), 0.5, stats.chi2.ppf(0.5, 1)),
        (lambda rng, runs: pareto(rng, runs, 0.5), 0.5, 2),
        (counts, 0.5, 3),
    ],
)
def test_the_difference_of_quantiles_is_covered(draw, level, truth):
    assert covers(functools.partial(difference, Quantile(level)), draw, truth, 0.8)


@pytest.mark.parametrize("criterion", [Mean(), Quantile(0.5)])
def test_pairing_resolves_a_difference_that_unpaired_runs_do_not(criterion):
    rng = np.random.default_rng(0)
    second = rng.exponential(size=2000)
    first = 1.04 * second
    assert difference(criterion, first, second, 0.99).low > 0
    assert difference(criterion, second, first, 0.99).high < 0
    assert difference(criterion, rng.permutation(first), second, 0.99).low < 0


def test_a_mean_that_does_not_exist_has_no_upper_limit():
    rng = np.random.default_rng(0)
    heavy = rng.standard_t(1.5, 1000) ** 2
    light = rng.normal(size=1000) ** 2
    assert "may be infinite" in Mean().caveat(Sample(heavy[:, None]))
    assert not Mean().caveat(Sample(light[:, None]))
    assert np.isinf(Mean().curve(Sample(np.c_[light, heavy]), 0.99).high).all()
    assert difference(Mean(), light, 1e-24 * heavy).low > 0
    assert difference(Mean(), light, heavy, 0.99).low == -np.inf


def test_diverged_runs_and_too_few_runs_leave_the_limits_open():
    finite = np.arange(5.0)
    diverged = np.r_[finite[1:], np.inf]
    assert difference(Mean(), diverged, finite, 0.99) == (np.inf, -np.inf, np.inf)
    assert difference(Mean(), np.full(8, np.inf), np.ones(8), 0.99) == (np.inf, np.inf, np.inf)
    assert difference(Mean(), diverged, diverged, 0.99)[1:] == (-np.inf, np.inf)
    assert difference(Quantile(0.5), diverged, finite, 0.99) == (1, -np.inf, np.inf)
