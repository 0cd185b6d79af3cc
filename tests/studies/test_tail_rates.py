"""How often the one rule misses a heavy tail, and how often it withholds a limit without need."""

import functools
import warnings

import jax
import numpy as np
import pytest
from scipy import stats as distributions
from support import FALSE_ALARM, KEY, harmonic

import mcjax
from mcjax import chains, methods, problems, sgd, stats, studies
from mcjax.stats import Known
from mcjax.studies._compare._criteria import Mean, Sample
from mcjax.studies.evidence._sampled_mean import known_of_gap

BATCHES = 200
SIGNS = problems.quadratic(chains.sticky(2, 0.5), [1, 1], [1, -1], x0=1)
RARE_STATE = problems.quadratic(chains.sticky([0.9, 0.1], 0.8), [1, 1], [-1, 9], x0=0)
SUBJECTS = {
    "bounded": (SIGNS, sgd(0.1)),
    "rare state": (RARE_STATE, sgd(0.01)),
    "Gaussian": (problems.with_noise(SIGNS, C=100, gaussian=True), harmonic(2, 10)),
    "skewed": (problems.with_noise(SIGNS, C=1, pareto=3), harmonic(2, 10)),
    "index 1.5": (problems.with_noise(SIGNS, C=1, pareto=1.5), harmonic(2, 10)),
    "index 1.8": (problems.with_noise(SIGNS, C=1, pareto=1.8), harmonic(2, 10)),
}


@functools.cache
def pool(name):
    with warnings.catch_warnings(action="ignore", category=mcjax.SimulationWarning):
        return mcjax.simulate(*SUBJECTS[name], key=KEY, runs=256 * BATCHES, steps=300)["gap"]


def batches(name, runs, columns=slice(None)):
    gaps = pool(name)[:, columns]
    return gaps.reshape(-1, runs, gaps.shape[1])[:BATCHES]


def refusals(name, runs, known=Known.NOTHING, columns=slice(None)):
    return sum(bool(stats.check_tail(each, known).refusal) for each in batches(name, runs, columns))


def at_most(rate):
    return distributions.binom.isf(FALSE_ALARM, BATCHES, rate)


@pytest.mark.parametrize(
    ("name", "runs", "rate"),
    [("index 1.5", 64, 0.02), ("index 1.8", 64, 0.2), ("index 1.8", 256, 0.01)],
)
def test_an_undeclared_infinite_mean_is_seldom_missed(name, runs, rate):
    assert BATCHES - refusals(name, runs) <= at_most(rate)


@pytest.mark.parametrize("columns", [slice(None), slice(-1, None), slice(-9, None, 4)], ids=str)
@pytest.mark.parametrize("runs", [64, 256])
@pytest.mark.parametrize("name", ["bounded", "Gaussian", "skewed"])
def test_a_light_tail_is_seldom_refused(name, runs, columns):
    assert refusals(name, runs, columns=columns) <= at_most(0.01)


@pytest.mark.parametrize("runs", [64, 256])
def test_the_jumps_of_a_rare_state_are_seldom_refused(runs):
    assert refusals("rare state", runs) <= at_most(0.02)


def test_hills_estimate_alone_would_refuse_too_often():
    inverses = [stats.TailIndex.of(each).inverse for each in batches("rare state", 256)]
    assert np.sum(np.max(inverses, axis=1) > 1.2) > at_most(0.02)


@pytest.mark.parametrize("runs", [16, 64])
def test_what_is_known_comes_before_the_samples(runs):
    for name, expected in [("rare state", 0), ("index 1.8", BATCHES)]:
        assert refusals(name, runs, known_of_gap(*SUBJECTS[name], [300])) == expected


def test_a_bound_on_the_noise_says_little_if_steps_overshoot_or_the_method_is_unknown():
    assert known_of_gap(SIGNS, sgd(2.5), [10]) == Known.FINITE_MEAN
    assert known_of_gap(SIGNS, sgd(lambda k: k / 3), [10]) == Known.FINITE_MEAN
    assert known_of_gap(SIGNS, methods.sag(0.1), [10]) == Known.NOTHING


def test_every_interval_follows_the_one_rule():
    found = [
        (
            bool(stats.check_tail(gaps).refusal),
            stats.mean(gaps).high[-1] == np.inf,
            Mean().curve(Sample(gaps), 0.99).high[-1] == np.inf,
            studies.MeanGap.of_gaps(gaps).estimate().high[-1] == np.inf,
        )
        for gaps in batches("index 1.8", 64)[:50]
    ]
    assert set(found) == {(False,) * 4, (True,) * 4}


def test_the_studies_use_what_is_known():
    options = {"key": KEY, "runs": 16}
    heavy, method = SUBJECTS["index 1.8"]
    with pytest.warns(mcjax.SimulationWarning, match="tail index"):
        assert studies.compare(heavy, {"a": method}, steps=10, **options)["a"].high == np.inf

    plan = studies.compare.plan(RARE_STATE, {"a": sgd(0.1)}, runs=200, steps=100)
    results = [plan.jobs["a"].run(jax.random.key(seed)) for seed in range(20)]
    assert any(stats.check_tail(each["gap"][:, 1:]).refusal for each in results)
    for each in results:
        assert np.isfinite(plan.conclude({"a": each}).curves["mean gap"]["a"].high).all()
