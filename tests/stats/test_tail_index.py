"""Telling a tail that leaves no mean from one that is merely skewed."""

import numpy as np
import pytest
from scipy import stats as laws
from support import FALSE_ALARM

from mcjax import stats

BATCHES = 400

SKEWED = {
    "squares": lambda rng, shape: rng.normal(size=shape) ** 2,
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "rare jumps": lambda rng, shape: rng.random(shape) + 1e6 * (rng.random(shape) < 0.02),
    "mostly zero": lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.02),
    "a few values": lambda rng, shape: 1.0 * rng.poisson(1, shape),
}


@pytest.mark.parametrize("offset", [0, 1e6])
def test_hills_estimate_is_the_inverse_index(offset):
    samples = offset + np.random.default_rng(0).pareto(0.9, 10**6)
    hill = stats.TailIndex.of(samples)
    (inverse,), (size,) = hill.inverse, hill.size
    capped_mean = -np.expm1(-0.9 * 4) / 0.9  # of an exponential spacing that is cut at 4
    assert inverse == pytest.approx(capped_mean, rel=laws.norm.isf(FALSE_ALARM / 2) / size**0.5)


@pytest.mark.parametrize("runs", [64, 256, 2000])
@pytest.mark.parametrize("law", SKEWED)
def test_a_merely_skewed_law_keeps_its_limits(law, runs):
    batches = SKEWED[law](np.random.default_rng(0), (BATCHES, runs))
    limits = [stats.mean(batch)[1:] for batch in batches]
    assert np.isinf(limits).sum() <= laws.binom.isf(FALSE_ALARM, BATCHES, 1e-3)


def test_no_bound_holds_on_a_mean_that_is_infinite_and_none_is_violated_below():
    samples = np.random.default_rng(0).pareto(0.9, 20_000)

    def finding(bound, samples, **options):
        def measure(confidence):
            return stats.mean(samples, confidence=confidence, **options)

        return stats.judge(stats.Claim(bound), measure, what="The mean", runs=len(samples))

    assert finding(1e9, samples).verdict == "inconclusive"
    assert "tail index" in finding(1e9, samples).detail
    assert finding(-1e9, -samples).verdict == "inconclusive"
    assert finding(1e9, samples, finite=True).verdict == "holds"
    assert finding(-1e9, -samples, finite=True).verdict == "violated"
