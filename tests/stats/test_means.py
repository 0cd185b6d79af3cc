"""The interval of a mean on skewed laws, and the coverage of each interval on real gaps."""

import jax
import numpy as np
import pytest
from scipy import stats as laws
from support import FALSE_ALARM, KEY, demo_problem, harmonic

import mcjax
from mcjax import stats
from mcjax.engine import check_record

STEPS = np.array(check_record(None, 300))


def is_rare(misses, probability):
    """Whether so many misses are plausible if each batch misses with this probability."""
    return np.sum(misses) <= laws.binom.isf(FALSE_ALARM, len(misses), probability)


def students(samples, confidence=0.99):
    level = 1 - (1 - confidence) / samples[0].size
    return laws.t.interval(level, len(samples) - 1, samples.mean(axis=0), laws.sem(samples))


def misses(interval, batches, truth):
    """For each batch, whether some interval is wholly below the truth, and wholly above."""
    low, high = np.swapaxes([interval(batch)[-2:] for batch in batches], 0, 1)
    return (high < truth).any(axis=-1), (low > truth).any(axis=-1)


@pytest.fixture(scope="module")
def token_gaps():
    problem = demo_problem()
    method = harmonic(4, 20)
    with jax.enable_x64(True):
        result = mcjax.simulate(problem, method, key=KEY, runs=256_000, steps=300)
    return result["gap"], problem.exact_mean(method, steps=result.steps)


@pytest.mark.parametrize("runs", [256, 64, 16])
def test_the_band_covers_the_exact_mean_of_real_gaps(token_gaps, runs):
    gaps, exact = token_gaps
    batches = gaps.reshape(-1, runs, len(exact))[:1000]
    assert is_rare(np.logical_or(*misses(stats.mean, batches, exact)), 0.005)  # at most 1.9% pass
    assert stats.mean(batches[0]).low.min() >= 0
    assert not is_rare(np.logical_or(*misses(students, batches, exact)), 0.01)


SKEWED = {
    "squares": (lambda rng, shape: rng.normal(size=shape) ** 2, 1),
    "lognormal": (lambda rng, shape: rng.lognormal(size=shape), np.exp(0.5)),
    "skewed down": (lambda rng, shape: 1 - rng.normal(size=shape) ** 2, 0),
    "rare jumps": (lambda rng, shape: rng.random(shape) + 100 * (rng.random(shape) < 0.1), 10.5),
}


@pytest.mark.parametrize("law", SKEWED)
def test_one_interval_covers_on_each_side(law):
    draw, truth = SKEWED[law]
    batches = draw(np.random.default_rng(0), (3000, 60, 1))
    assert all(is_rare(side, 0.005) for side in misses(stats.mean, batches, truth))
    plain = laws.ttest_1samp(batches[..., 0], truth, axis=1).pvalue < 0.01
    assert not is_rare(plain, 0.01)


@pytest.mark.parametrize("confidence", [0.99, 1 - FALSE_ALARM])
@pytest.mark.parametrize("runs", [3, 16, 256])
@pytest.mark.parametrize("law", SKEWED)
def test_no_violation_comes_sooner_than_by_students_interval(law, runs, confidence):
    draw, _ = SKEWED[law]
    samples = draw(np.random.default_rng(0), (runs, 200)) - 1000  # so that no limit is cut at 0
    low, high = students(samples, confidence)
    estimate = stats.mean(samples, confidence=confidence)
    rounding = 1e-6 * (high - low)  # that of a level so near to 1
    assert (estimate.low <= low + rounding).all()
    assert (estimate.high >= high - rounding).all()


def test_many_runs_give_nearly_students_interval():
    samples = np.random.default_rng(0).normal(size=100_000) ** 2
    estimate = stats.mean(samples)
    np.testing.assert_allclose(
        np.array(estimate[1:]) - estimate.value, students(samples) - estimate.value, rtol=0.03
    )


def test_a_quantity_that_is_never_negative_gets_no_negative_limit():
    assert stats.mean([0] * 30 + [5]).low == 0
    assert stats.mean([1, 2, 6], nonnegative=True).low == 0
    assert stats.mean([1], nonnegative=True)[1:] == (0, np.inf)


def test_a_few_positive_runs_do_not_show_a_quantity_to_be_so():
    batches = np.random.default_rng(0).normal(-0.1, size=(2000, 3, 1))
    _, is_above = misses(stats.mean, batches, -0.1)
    assert is_rare(is_above, 0.005)


def test_runs_that_are_alike_or_failed():
    assert stats.mean([2, 2, 2]) == (2, 2, 2)
    assert stats.mean([1, 2, np.nan]) == (np.inf, np.inf, np.inf)


@pytest.mark.parametrize("runs", [64, 256, 2000])
def test_real_gaps_are_not_taken_for_a_tail_without_a_mean(token_gaps, runs):
    gaps, exact = token_gaps
    batches = gaps.reshape(-1, runs, len(exact))[:1000]
    assert is_rare([stats.TailIndex.of(each).common_index() is not None for each in batches], 1e-3)


def draws(population, runs, batches=1000):
    """Batches drawn with replacement, so that the population's own quantiles are the truth."""
    return np.random.default_rng(0).choice(population, (batches, runs))


@pytest.mark.parametrize(
    "interval",
    [
        lambda gaps, levels: stats.quantiles(gaps, levels, confidence=0.9),
        lambda gaps, levels: stats.Histogram.of(gaps).quantiles(levels, 0.05 / len(levels)),
    ],
    ids=["of runs", "of a histogram"],
)
def test_quantiles_of_real_gaps_are_covered(token_gaps, interval):
    last_gaps = token_gaps[0][:, -1]
    levels = np.array([0.5, 0.95])
    batches = draws(last_gaps, 256, batches=400)

    def is_covered(levels_of_truth):
        truth = np.quantile(last_gaps, levels_of_truth, method="inverted_cdf")
        found = misses(lambda batch: interval(batch, levels), batches, truth)
        return is_rare(np.logical_or(*found), 0.1)

    assert is_covered(levels)
    assert not is_covered([0.5, 0.92])


def test_a_share_of_crossings_is_covered_where_a_normal_interval_is_not(token_gaps):
    last_gaps = token_gaps[0][:, -1]
    sups = last_gaps / np.quantile(last_gaps, 0.99)
    truth = np.mean(sups > 1)
    findings = [stats.crossing(batch, 0.01) for batch in draws(sups, 256, batches=400)]
    assert is_rare([not each.low <= truth <= each.high for each in findings], 0.01)
    shares = np.array([each.value for each in findings])
    assert not is_rare(abs(shares - truth) > 2.58 * np.sqrt(shares * (1 - shares) / 256), 0.01)


def test_the_slope_of_real_gaps_is_covered(token_gaps):
    gaps, exact = token_gaps
    ends = [np.searchsorted(STEPS, 30), -1]
    truth = np.diff(np.log(exact[ends])) / np.diff(np.log(STEPS[ends]))
    batches = gaps[: 200 * 256, ends].reshape(200, 256, 2)
    fits = [stats.decay(STEPS[ends], batch, confidence=0.9) for batch in batches]
    assert is_rare([not fit.low <= truth <= fit.high for fit in fits], 0.1)
    assert not is_rare([not fit.low <= truth + 0.1 <= fit.high for fit in fits], 0.1)
