import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM, KEY, demo_problem, harmonic, sign_problem

import mcjax
from mcjax import studies
from mcjax.theory import pl


def test_pointwise_is_not_uniform_and_the_start_sets_the_constant():
    def shape(k):
        return jnp.log(k / 0.05) / (k + 20)

    result = mcjax.simulate(
        demo_problem(), harmonic(4, 20), key=KEY, runs=1000, steps=10_000, envelopes={"e": shape}
    )
    late = result.steps > 100
    at_records = (result["gap"] / np.asarray(shape(result.steps.astype(float))))[:, late]
    sups = result.sup("e", after=100)
    pointwise = np.quantile(at_records, 0.95, axis=0).max()
    checkpoints = np.quantile(at_records.max(axis=1), 0.95)
    assert mcjax.stats.crossing(sups / pointwise, 0.05).verdict == "violated"
    assert mcjax.stats.crossing(sups / checkpoints, 0.05).verdict == "violated"
    c = mcjax.stats.calibrate(sups[:500], 0.05)
    # c is the 14th largest of 500, so the share above it is Beta(14, 487), and the count on 500
    # fresh runs is beta-binomial.
    assert np.sum(sups[:500] >= c) == 14
    low, high = stats.betabinom(500, 14, 487).interval(1 - FALSE_ALARM)
    assert low <= np.sum(sups[500:] > c) <= high < np.sum(sups[500:] > pointwise)
    assert mcjax.stats.calibrate(result.sup("e"), 0.05) > 3 * c


def test_no_rate_is_held_against_steps_that_are_too_small_for_it():
    """With a*mu = 0.1 the gap falls as k^-0.2."""
    options = {"key": KEY, "runs": 256, "steps": 1000}
    known = pl.Constants(mu=1)
    report = studies.convergence(sign_problem(), harmonic(0.1), constants=known, **options)
    assert report["envelope"].verdict == "not applicable"
    assert "a*mu > 1/2 (it is 0.1)" in report["envelope"].detail
    report = studies.convergence(sign_problem(), harmonic(0.1), **options)
    assert "Conditional on: a*mu > 1/2" in report["envelope"].detail


@pytest.mark.parametrize(("rate", "exponent"), [("expected", 1), ("step size", 0.6)])
def test_the_gap_of_an_average_is_scaled_by_the_chosen_rate(rate, exponent):
    method = mcjax.sgd(mcjax.schedules.power(1, 10, 0.6), average="uniform")
    options = {"runs": 200, "steps": 100, "rate": rate}
    k = np.array([1.0, 90.0])
    for study, factor in ((studies.tail_growth, 1), (studies.convergence, np.log(k / 0.05))):
        (envelope,) = study.plan(sign_problem(), method, **options).jobs["gap"].envelopes.values()
        np.testing.assert_allclose(envelope(jnp.asarray(k)), factor / (k + 10) ** exponent)


def test_an_unknown_rate_is_refused():
    with pytest.raises(mcjax.InputError, match="step size"):
        studies.convergence.plan(sign_problem(), harmonic(), runs=2, steps=10, rate="steps")
