import numpy as np
import pytest
from gaussian_tail import gaussian_quantile
from support import KEY, harmonic, means_agree

import mcjax
from mcjax import problems, studies
from mcjax.studies._compare._entries import bare

LAW = np.array([0.9, 0.1])
SLOPES = np.array([1.1, 0.1])
OFFSETS = np.array([-1.0, 9.0])
SMALL = {"key": KEY, "runs": 30, "a": 2, "times": [2, 4], "steps_per_k0": 2}


def sign(chain):
    return problems.quadratic(chain, [1, 1], [1, -1])


def rare(chain):
    return problems.quadratic(chain, SLOPES, OFFSETS)


def near(finding, truth):
    """Within twice the 99% half-width, which is beyond a false-alarm rate of 1e-6."""
    return np.all(abs(finding.value - truth) < finding.high - finding.low)


def sticky_matrix(t):
    redraw = (1 - LAW.min()) / t
    return (1 - redraw) * np.eye(2) + redraw * LAW


def long_run_covariance(t, noise):
    """The sum over lags, for noise as (states, d)."""
    lags = [np.linalg.matrix_power(sticky_matrix(t), abs(lag)) for lag in range(-200, 201)]
    return noise.T @ (LAW[:, None] * sum(lags)) @ noise


def exact_quantiles(t, k0, steps, delta):
    """Those of `rare` and of its Gaussian limit."""
    problem = rare(mcjax.chains.finite(sticky_matrix(t)))
    window = {"steps": steps, "envelope": lambda k: 1 / (k + k0), "points": 2**13}
    own = mcjax.exact_tail(problem, harmonic(2, k0), **window).constant(delta).value
    unit = gaussian_quantile(delta, k0, steps)
    return own, unit * long_run_covariance(t, OFFSETS[:, None]).item()


@pytest.mark.slow
def test_the_exponents_of_a_quadratic():
    options = {"key": KEY, "runs": 4000, "a": 2, "times": [8, 32]}
    report = studies.mixing_scaling(sign, 2, k0_scale=20, k0_power=1, **options)
    # The limit of the mean is reached to within about 1 / 50 of it, alike at both times.
    assert report["mean_exponent"].value == pytest.approx(np.log(127 / 31) / np.log(4), abs=0.005)
    assert near(report["quantile_exponent"], np.log(32.5 * 32 / (31.5 * 8)) / np.log(4))
    assert not near(report["quantile_exponent"], 2)
    assert len(report.notes) == 1  # that this had to come out


@pytest.mark.parametrize(
    ("delta", "options"),
    [
        (0.01, {"runs": 40_000}),
        pytest.param(1e-9, {"runs": 100, "splitting": True}, marks=pytest.mark.slow),
    ],
)
def test_the_excess_and_both_exponents_are_the_exact_ones(delta, options):
    setting = {"a": 2, "times": [1, 3], "k0_scale": 40, "k0_power": 0, "steps_per_k0": 2}
    report = studies.mixing_scaling(
        rare, LAW, key=KEY, delta=delta, gaussian=True, **setting, **options
    )
    own, limit = np.transpose([exact_quantiles(t, 40, 80, delta) for t in (1, 3)])
    curves = report.curves["(k+k0) gap"]
    assert near(curves["uniform quantile"], own)
    assert near(curves["Gaussian uniform quantile"], limit)
    assert near(report.curves["excess"]["uniform quantile"], own / limit)
    assert near(report["excess"], own[1] / limit[1])
    assert not near(report["excess"], 1)

    own_exponent, limit_exponent = np.diff(np.log([own, limit])).ravel() / np.log(3)
    assert near(report["quantile_exponent"], own_exponent)
    # The limit's two jobs differ by a factor alone, so shared draws leave an interval of no width.
    gaussian = report["gaussian_quantile_exponent"]
    assert near(gaussian, limit_exponent) or gaussian.value == pytest.approx(limit_exponent)
    assert not near(report["quantile_exponent"], limit_exponent)


def test_the_limit_of_a_field_that_is_no_gradient_has_its_exact_mean(precision):
    drift = np.array([[1.0, 2.0], [0.0, 1.5]])
    noise = np.array([[-1.0, 0.5], [9.0, -4.5]])
    report = studies.mixing_scaling(
        lambda chain: problems.linear(chain, [drift, drift], noise),
        LAW,
        gaussian=True,
        **SMALL | {"runs": 4000},
    )

    def mean_gap(drift, added):
        covariance = np.zeros((2, 2))
        for size in 2 / (np.arange(80) + 40):
            move = np.eye(2) - size * drift
            covariance = move @ covariance @ move.T + size**2 * added
        return np.trace(covariance) / 2

    gaps = report.results["Gaussian limit, t=2"]["gap"][:, -1]
    assert means_agree(gaps, mean_gap(drift, long_run_covariance(2, noise)))
    exact = report.curves["(k+k0) gap"]["Gaussian mean, exact"].value[0]
    assert exact == pytest.approx(120 * mean_gap(drift, long_run_covariance(2, noise)))
    assert not means_agree(gaps, mean_gap(drift.T, long_run_covariance(2, noise)))
    assert not means_agree(gaps, mean_gap(drift, noise.T @ (LAW[:, None] * noise)))


def test_the_means_exponent_is_exact_with_the_measured_one_beside_it():
    def scaled_mean(t):
        k0 = 10 * t**2
        method = mcjax.sgd(mcjax.schedules.harmonic(2, k0))
        chain = mcjax.chains.sticky(2, 1 - 0.5 / t)
        return 3 * k0 * sign(chain).exact_mean(method, steps=[2 * k0])[0]

    exponent = np.log2(scaled_mean(4) / scaled_mean(2))
    options = SMALL | {"runs": 2000}
    exact = studies.mixing_scaling(sign, 2, **options)["mean_exponent"]
    sampled = studies.mixing_scaling(lambda chain: bare(sign(chain)), 2, **options)["mean_exponent"]
    assert exact.low == exact.high == pytest.approx(exponent)
    assert f"the runs measure {sampled.value:.4g} [" in exact.detail
    assert near(sampled, exponent)
    assert not near(sampled, 2)


def test_the_limit_leaves_the_other_findings_as_they_are():
    options = SMALL | {"delta": 0.4}
    alone = studies.mixing_scaling(sign, 2, **options)
    both = studies.mixing_scaling(sign, 2, gaussian=True, **options)
    assert len(alone) == 4
    assert dict(alone) == {name: both[name] for name in alone}


@pytest.mark.parametrize(
    ("power", "words"),
    [(2, "central limit theorem"), (1, "unit of time"), (0, "k0 falls behind t")],
)
def test_it_says_what_decides_the_exponents(power, words):
    assert words in studies.mixing_scaling(sign, 2, k0_power=power, **SMALL).notes[-1]


def test_it_says_what_it_cannot_measure():
    def far(chain):
        return problems.quadratic(chain, [1, 1], [1, -1], x0=30)

    report = studies.mixing_scaling(far, 2, gaussian=True, **SMALL)
    assert [result.horizon for result in report.results.values()] == [80, 320] * 2  # k0 = 10 t^2
    assert report["quantile_exponent"].high == np.inf > report["mean_exponent"].high
    assert np.isnan([report["quantile_exponent"].value, report["excess"].value]).all()
    assert np.isnan(report.curves["(k+k0) gap"]["uniform quantile"].value).all()
    assert [note[:22] for note in report.notes[:-1]] == [
        "The start sets the qua",
        "The quantile needs mor",
    ]


def test_an_infinite_mean_has_no_exponent():
    def heavy(chain):
        return problems.with_noise(sign(chain), C=1e4, pareto=1.8)

    with pytest.warns(mcjax.SimulationWarning, match="tail index 1.8"):
        report = studies.mixing_scaling(heavy, 2, **SMALL | {"runs": 4000})
    assert np.isnan([report["mean_exponent"].value, report["mean_exponent_last"].value]).all()
    assert np.isfinite(report["quantile_exponent"].high)
    assert "heavy tail" in report.notes[0]


def test_a_batch_without_its_tails_gives_no_deep_quantile():
    settings = {name: value for name, value in SMALL.items() if name != "key"}
    plan = studies.mixing_scaling.plan(sign, 2, delta=1e-9, splitting="auto", **settings)
    assert list(plan.jobs) == ["t=2", "tail at t=2", "t=4", "tail at t=4"]
    report = plan.conclude({name: plan.jobs[name].run(KEY) for name in ("t=2", "t=4")})
    assert np.isnan(report["quantile_exponent"].value)
    assert "Splitting has not been run" in report.notes[0]


def test_times_that_would_share_a_job_are_refused():
    with pytest.raises(mcjax.InputError, match="differ in six digits"):
        studies.mixing_scaling(sign, 2, **SMALL | {"times": [2, 4, 4.000001]})


def test_an_unknown_limit_is_refused():
    def own(chain):
        return mcjax.Problem(chain, x0=0.0, loss=lambda x, z: x**2, gap=lambda x: x**2)

    with pytest.raises(mcjax.InputError, match="known only for a ready problem"):
        studies.mixing_scaling(own, 2, gaussian=True, **SMALL)
    with pytest.raises(mcjax.InputError, match="that of SGD without"):
        studies.mixing_scaling(sign, 2, gaussian=True, method=mcjax.methods.sag, **SMALL)
    with pytest.raises(mcjax.InputError, match="True or False"):
        studies.mixing_scaling(sign, 2, gaussian="no", **SMALL)
