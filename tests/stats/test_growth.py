"""How a quantile grows, on samples whose distribution is known."""

import numpy as np
import pytest
from scipy import stats as laws

from mcjax import stats
from mcjax.stats import Estimate, GrowthClass

# Each is the quantile as a function of log(1/delta), which is a standard exponential variable.
KNOWN = {
    "offset": (lambda log: 22 + 7.8 * log, GrowthClass.LOGARITHM, 1),
    "squared": (lambda log: 5 + log**2, GrowthClass.HIGHER_POWER, 2),
    "root": (lambda log: 3 + np.sqrt(log), GrowthClass.SLOWER, 0.5),
    "pareto": (lambda log: np.exp(0.8 * log), GrowthClass.POWER_OF_DELTA, 0.8),
}


def sampled(quantile, runs, deltas, seed=0, confidence=0.99):
    samples = quantile(np.random.default_rng(seed).exponential(size=runs))
    band = stats.quantiles(samples, 1 - deltas, confidence=confidence)
    return stats.growth(-np.log(deltas), band)


def narrow(quantile, logs):
    return stats.growth(logs, Estimate(*(quantile(logs + shift) for shift in (0, -0.2, 0.2))))


@pytest.mark.parametrize("name", KNOWN)
def test_a_deep_band_gives_the_class_and_its_exponent(name):
    quantile, kind, exponent = KNOWN[name]
    growth = narrow(quantile, np.linspace(2.3, 27.6, 34))
    found = growth.delta_power if kind == GrowthClass.POWER_OF_DELTA else growth.log_power
    assert growth.growth_class == kind
    assert found.value == pytest.approx(exponent, abs=0.01)
    assert exponent - 0.25 < found.low < exponent < found.high < exponent + 0.25


@pytest.mark.parametrize("name", KNOWN)
def test_plain_runs_cover_the_exponent_and_name_no_wrong_class(name):
    quantile, kind, exponent = KNOWN[name]
    growth = sampled(quantile, 10**6, np.geomspace(0.5, 1e-4, 12), confidence=1 - 1e-6)
    found = growth.delta_power if kind == GrowthClass.POWER_OF_DELTA else growth.log_power
    assert exponent - 0.5 < found.low < exponent < found.high < exponent + 0.5
    assert growth.growth_class in (kind, GrowthClass.UNDECIDED)


@pytest.mark.parametrize("name", KNOWN)
def test_a_short_range_cannot_tell(name):
    assert (
        sampled(KNOWN[name][0], 1000, np.geomspace(0.1, 0.02, 9)).growth_class
        == GrowthClass.UNDECIDED
    )


@pytest.mark.parametrize("freedom", [1, 8])
def test_a_factor_in_front_of_an_exponential_tail_leaves_it_logarithmic(freedom):
    logs = np.linspace(2.3, 27.6, 34)
    exact = laws.chi2.isf(np.exp(-logs), freedom)
    assert stats.growth(logs, Estimate(exact, exact, exact)).growth_class == GrowthClass.LOGARITHM


def test_a_heavy_tail_beyond_a_light_bulk_is_found():
    growth = narrow(lambda log: np.maximum(log, np.exp(log - 6)), np.linspace(2.3, 20, 24))
    assert growth.growth_class == GrowthClass.POWER_OF_DELTA
    assert growth.delta_power.low < 1 < growth.delta_power.high


def test_a_constant_has_no_exponent():
    growth = narrow(np.ones_like, np.linspace(2, 9, 9))
    assert growth.growth_class == GrowthClass.UNDECIDED
    assert np.isnan(growth.log_power.value)
