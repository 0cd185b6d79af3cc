"""The studies at deltas that their plain runs cannot resolve."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from deep_cases import noisy, pareto_from_the_ends, symmetric_pareto
from scipy import stats as laws
from support import KEY, harmonic, sign_problem

import mcjax
from mcjax import studies
from mcjax.studies.evidence._deep_tails import crossing_by_splitting

STEPS = 40
DELTA = 1e-9
# With the step 1/k the iterate is the mean of k normal draws, so 2 k gap is a chi-square.
GAUSSIAN = noisy(np.ones(1), jax.random.normal)
MEAN = harmonic(1, 1)
EXACT = laws.chi2.isf(DELTA, 1) / 2
NONE_OF_THE_PLAIN_RUNS = 1 - 0.005 ** (1 / (64 * 2048))  # the upper limit if none of a tail's cross
LAST_STEP = {"runs": 2000, "steps": STEPS, "after": STEPS - 1}
BOUNDS = {"high": lambda k: 1.1 * EXACT / k, "low": lambda k: 0.8 * EXACT / k}


def covers(finding, truth):
    """Within twice the 99% interval, which is a false-alarm rate of about 1e-6."""
    value = finding.value
    return value - 2 * (value - finding.low) <= truth <= value + 2 * (finding.high - value)


def tail_names(plan):
    return [name for name, job in plan.jobs.items() if isinstance(job, studies.TailJob)]


@pytest.fixture(scope="module")
def tails():
    settings = LAST_STEP | {"levels": [0.5, 1 - DELTA], "bounds": BOUNDS, "delta": DELTA}
    plan = studies.tails.plan(GAUSSIAN, MEAN, **settings)
    return plan, studies.tails(GAUSSIAN, MEAN, key=KEY, **settings)


def test_tails_judges_bounds_by_splitting(tails):
    _, report = tails
    assert report["high"].verdict == "not refuted"
    assert report["high"].plain_high == pytest.approx(NONE_OF_THE_PLAIN_RUNS)
    assert "at most 4.042e-05" in report["high"].detail
    assert report["low"].verdict == "violated"
    assert "by splitting" in report["low"].detail
    assert covers(report["low"], laws.chi2.sf(1.6 * EXACT, 1))
    assert report["low"].looseness == pytest.approx(0.8, rel=0.03)
    assert len(report.notes) == 1
    assert "may miss a route" in report.notes[0]


@pytest.mark.parametrize(("nudge", "is_violated"), [(1.0001, True), (0.9999, False)])
def test_splitting_tells_the_factor_that_would_refute_a_bound(tails, nudge, is_violated):
    _, report = tails
    factor = report["high"].refuting_factor
    assert 1.05 < factor < 1.3  # the bound is 1.1 times the truth
    c = 1 / (nudge * factor)
    claim = mcjax.stats.Claim(1.0, delta=DELTA)
    plain = mcjax.stats.crossing(report.results["gap"].sup("high", after=STEPS - 1) / c, DELTA)
    again = crossing_by_splitting(claim, report.results["tail of high"], plain, span="", c=c)
    assert (again.verdict == "violated") == is_violated
    assert report["high"].last_looseness is None


def test_tails_finds_a_deep_quantile_at_the_last_step_only(tails):
    _, report = tails
    deep = report["quantile 0.999999999"]
    assert covers(deep, EXACT / STEPS)
    assert not covers(deep, 0.9 * EXACT / STEPS)
    assert "by splitting" in deep.detail
    assert (deep.plain_high, report["quantile 0.5"].plain_high) == (np.inf, None)
    guaranteed = report.curves["gap"]["quantile 0.999999999"].plain_high
    assert np.isnan(guaranteed[:-1]).all() and guaranteed[-1] == np.inf
    assert "2,000 plain runs" in report["quantile 0.5"].detail
    assert np.isnan(report.curves["gap"]["quantile 0.999999999"].value[:-1]).all()


def test_a_summary_gets_the_same_deep_findings(tails):
    plan, report = tails
    again = plan.conclude({**report.results, "gap": studies.Summary.of(report.results["gap"])})
    for name in ("high", "low", "quantile 0.999999999"):
        assert repr(again[name]) == repr(report[name])


def test_without_its_tails_a_study_claims_nothing_deep(tails):
    plan, report = tails
    plain = plan.conclude({"gap": report.results["gap"]})
    assert "Splitting has not been run" in plain.notes[0]
    assert str(plain["quantile 0.999999999"]).startswith("unresolved [")
    assert plain["low"].verdict == "inconclusive"
    assert plain["low"].looseness is None
    assert "5,298,317,364 runs would decide" in plain["low"].detail  # log(200) / delta


def test_plain_runs_overrule_a_tail_that_missed_their_crossings(tails):
    plan, report = tails
    job = dataclasses.replace(plan.jobs["gap"], envelopes=dict.fromkeys(BOUNDS, lambda k: 1 / k))
    finding = plan.conclude({**report.results, "gap": job.run(KEY)})["high"]
    assert finding.verdict == "violated"
    assert "splitting found fewer" in finding.detail


def test_a_bound_holds_just_where_the_plain_runs_resolve_its_delta(tails):
    _, report = tails
    sups = report.results["gap"].sup("high", after=STEPS - 1)

    def verdict(delta):
        claim = mcjax.stats.Claim(1.0, delta=delta)
        plain = mcjax.stats.crossing(sups, delta)
        return crossing_by_splitting(claim, report.results["tail of high"], plain, span="").verdict

    assert verdict(1.001 * NONE_OF_THE_PLAIN_RUNS) == "holds"
    assert verdict(0.999 * NONE_OF_THE_PLAIN_RUNS) == "not refuted"
    assert verdict(report["high"].value) == "inconclusive"


def with_a_rare_jump(x, z, key):
    noise, jump = jax.random.split(key)
    return x - jax.random.normal(noise) - jnp.where(jax.random.bernoulli(jump, 1e-8), 1e3, 0)


def with_a_rare_state(x, z, key):
    return x - jax.random.normal(key) - jnp.where(z == 1, 1e3, 0)


def with_a_rare_window(x, z, key):
    """Its rare numbers lie in the middle of their range, where no draw is pushed."""
    noise, window = jax.random.split(key)
    jumps = jnp.abs(jax.random.uniform(window) - 0.3) < 0.5e-8
    return x - jax.random.normal(noise) - jnp.where(jumps, 1e3, 0)


@pytest.mark.parametrize(
    ("law", "grad", "verdict"),
    [
        ([0.5, 0.5], with_a_rare_jump, "violated"),
        ([1 - 1e-8, 1e-8], with_a_rare_state, "violated"),
        ([0.5, 0.5], with_a_rare_window, "not refuted"),
    ],
)
def test_a_bound_that_a_rare_jump_makes_false_does_not_hold(law, grad, verdict):
    problem = mcjax.Problem(mcjax.chains.iid(law), x0=0.0, grad=grad, gap=lambda x: x**2)
    options = {"runs": 100, "steps": 20, "bounds": {"false": lambda k: 2.0}, "delta": DELTA}
    finding = studies.tails(problem, mcjax.sgd(0.05), key=KEY, **options)["false"]
    truth = 1 - (1 - 1e-8) ** 20  # any jump takes x to 50
    assert finding.verdict == verdict
    assert DELTA < truth < finding.plain_high
    assert covers(finding, truth) == (verdict == "violated")


def test_splitting_that_meets_no_crossing_refutes_nothing_and_proves_nothing():
    # x is the mean of five signs, so the ensembles reach the end of the tail at 1/16.
    options = {"runs": 100, "steps": 5, "bounds": {"far": lambda k: 0.6}, "delta": DELTA}
    signs = noisy(np.ones(1), lambda key, shape: jax.random.rademacher(key, shape, float))
    finding = studies.tails(signs, MEAN, key=KEY, **options)["far"]
    assert (finding.verdict, finding.high) == ("not refuted", finding.plain_high)


def test_tail_growth_finds_the_logarithm_of_a_gaussian_tail():
    deltas = np.array([0.1, 1e-5, DELTA])
    options = LAST_STEP | {"deltas": deltas, "envelope": lambda k: 0.5 / k}
    report = studies.tail_growth(GAUSSIAN, MEAN, key=KEY, **options)
    assert covers(report["quantile"], 2 * EXACT)
    assert report["growth"].detail.startswith("Like log(1/delta) on the routes that splitting")
    assert [finding.plain_high for finding in report.values()] == [np.inf] * 4
    assert "to 1e-09, by splitting" in report["slope"].detail
    curve = report.curves["uniform quantile"]["every step"]
    assert curve.axis == "log(1/delta)"
    np.testing.assert_allclose(curve.x, -np.log(deltas))
    assert curve.plain_high[0] < 1.2 * laws.chi2.isf(0.1, 1) and curve.plain_high[-1] == np.inf


def test_tail_growth_finds_the_power_of_heavy_noise():
    problem = noisy(np.ones(1), pareto_from_the_ends)
    options = {"runs": 2000, "steps": 1, "deltas": [0.1, 1e-9], "envelope": lambda k: 0.5}
    report = studies.tail_growth(problem, MEAN, key=KEY, **options)
    assert covers(report["quantile"], 1e-9**-0.8)
    assert report["growth"].detail.startswith("Like a power of 1/delta")


def test_tail_growth_leaves_out_what_heavy_noise_hides():
    problem = noisy(np.ones(1), symmetric_pareto)
    report = studies.tail_growth(problem, MEAN, key=KEY, runs=2000, steps=5, deltas=[0.1, 1e-12])
    assert np.isnan(report["quantile"].value)
    assert report["quantile"].high == np.inf
    assert np.isnan(report.curves["uniform quantile"]["every step"].value[-1])
    assert report["growth"].detail.startswith(("Like a power of 1/delta", "Cannot tell"))
    assert "1e-12" not in report["slope"].detail


def test_tail_growth_fits_nothing_that_is_unresolved():
    report = studies.tail_growth(GAUSSIAN, MEAN, key=KEY, runs=50, steps=2)
    assert all(np.isnan(finding.value) for finding in report.values())
    assert report["growth"].detail.startswith("Cannot tell")


def rated(delta, factor):
    """Only steps 10 and 100 count, and the shape is off by `factor` at the second."""

    class Rated(type(MEAN)):
        def expected_rate(self):
            def rate(k):
                scale = jnp.select([k == 10, k == 100], [1.0, factor], np.inf)
                return scale / k / jnp.log(k / delta)

            return rate

    return Rated(**{f.name: getattr(MEAN, f.name) for f in dataclasses.fields(MEAN)})


def test_the_calibrated_envelope_is_at_best_not_refuted():
    delta = 3e-5
    options = {"runs": 200, "steps": 100, "delta": delta}
    report = studies.convergence(GAUSSIAN, rated(delta, 1.5), key=KEY, **options)
    assert report["envelope_constant"].plain_high == np.inf
    assert report["envelope"].verdict == "not refuted"
    assert report["envelope"].high < delta < report["envelope"].plain_high


def test_convergence_calibrates_and_judges_by_splitting():
    delta = 1e-4
    exact = laws.chi2.isf(delta, 1) / 2
    method = rated(delta, 1 / 1.2)
    bounds = {"own": lambda k: jnp.where(k == 100, 1.2 * exact / k, np.inf)}
    options = {"runs": 200, "steps": 100, "delta": delta, "bounds": bounds}
    report = studies.convergence(GAUSSIAN, method, key=KEY, **options)

    constant = report["envelope_constant"]
    width = constant.high - constant.low
    assert constant.low - width / 2 < exact < constant.high + width / 2
    assert width < 0.1 * exact
    assert "by splitting" in constant.detail
    assert "upper 99% limit" not in constant.detail
    assert constant.high < constant.plain_high < 1.3 * exact
    assert covers(report["envelope"], laws.chi2.sf(2 * constant.value / 1.2, 1))
    assert report["envelope"].verdict == "violated"
    assert covers(report["own"], laws.chi2.sf(2.4 * exact, 1))
    assert report["own"].high < delta
    assert report["own"].verdict == ("holds" if report["own"].plain_high < delta else "not refuted")
    assert report["own"].last_looseness is None


@pytest.mark.parametrize(
    ("runs", "delta", "splitting", "is_split"),
    [
        (10, 0.05, "auto", False),
        (10, 1e-3, "auto", False),
        (100_000, 1e-4, "auto", False),
        (99_000, 1e-4, "auto", True),
        (10, 1e-9, False, False),
        (10_000, 0.05, True, True),
    ],
)
def test_the_plan_splits_only_where_it_must(runs, delta, splitting, is_split):
    options = {"runs": runs, "steps": 10, "splitting": splitting}
    for plan in (
        studies.tails.plan(GAUSSIAN, MEAN, bounds=BOUNDS, delta=delta, **options),
        studies.tail_growth.plan(GAUSSIAN, MEAN, deltas=[0.5, delta], **options),
    ):
        assert bool(tail_names(plan)) == is_split
        assert next(iter(plan.jobs)) == "gap"


def test_no_tail_is_spent_on_a_claim_that_cannot_hold():
    constants = mcjax.theory.pl.Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2, d=1, t=2.5)
    bounds = {"open": lambda k: 1 / k, "vacuous": lambda k: 9.0}
    options = {"runs": 10, "steps": 10, "delta": DELTA, "trivial": 5, "constants": constants}
    plan = studies.convergence.plan(sign_problem(0.1), MEAN, bounds=bounds, **options)
    assert tail_names(plan) == ["envelope calibration", "envelope test", "tail of open"]


def test_a_wrong_switch_is_refused():
    with pytest.raises(mcjax.InputError, match="splitting must be"):
        studies.tails.plan(GAUSSIAN, MEAN, runs=10, steps=10, splitting="yes")
