"""The search for the worst instance. scripts/check_search.py has the long versions."""

import itertools

import check_search
import jax
import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM, KEY, compilations

import mcjax
from mcjax import chains, problems
from mcjax.backends.fused import cpu
from mcjax.studies._worst_case._box import Box

pytestmark = pytest.mark.usefixtures("usual_promotion")

SMALL = {"steps": 20, "evaluations": 32, "restarts": 1, "key": KEY}


def search(instance, box, **options):
    return mcjax.studies.worst_case(instance, box, **SMALL | options)


def mean_of_signs(size=1.0, bound=lambda k: 1 / k):
    """x is the mean of k random signs of this size, so the mean gap is size^2 / (2k)."""
    problem = problems.quadratic(chains.iid(2), [1, 1], [size, -size])
    return problem, mcjax.sgd(lambda k: 1 / (k + 1)), bound


def gaussian(scale):
    """After one step, the gap over the bound is scale^2 times a chi-square."""
    problem = mcjax.Problem(
        chains.iid(1),
        x0=0.0,
        grad=lambda x, z, key: x + scale * jax.random.normal(key),
        gap=lambda x: x**2,
    )
    return problem, mcjax.sgd(1.0), lambda k: 1.0


def covers(finding, truth, widening=2):
    """A 99% interval that is twice as wide misses with a probability below 1e-6."""
    value, low, high = finding.value, finding.low, finding.high
    return value - widening * (value - low) <= truth <= value + widening * (high - value)


def test_the_exact_search_finds_the_supremum_of_the_oracle():
    report = search(
        lambda p, q, s: check_search.oracle(p, q, s).instance(),
        check_search.ORACLE_BOX,
        steps=1000,
        evaluations=80,
    )
    assert report["ratio"].value == pytest.approx(check_search.ORACLE_SUPREMUM, abs=5e-4)
    assert report["ratio"].verdict == "violated"
    assert "step 386" in report["ratio"].detail
    assert (report["p"].value, report["q"].value, abs(report["s"].value)) == (0.02, 0.02, 1)
    assert any("edge: p, q, s." in note for note in report.notes)


@pytest.mark.slow
def test_simulation_alone_finds_the_supremum_of_the_oracle():
    report, truth = check_search.search_the_oracle(0)
    assert truth >= 0.95 * check_search.ORACLE_SUPREMUM
    assert covers(report["ratio"], truth)


@pytest.mark.parametrize("delta", [None, 0.05, pytest.param(1e-6, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("share", "verdict"), [(0.7, "violated"), (1.3, "not refuted")])
def test_a_bound_for_ones_own_method_is_refuted_only_below_the_supremum(delta, share, verdict):
    case = check_search.CASES["heavy ball"]
    factor = share * case.supremum(delta)
    report = case.search(factor, delta, evaluations=24, restarts=1)
    assert report["ratio"].verdict == verdict
    truth = case.exact_ratio(list(report.arguments.values()), delta) / factor
    assert covers(report["ratio"], truth)
    assert (report["ratio"].plain_high is not None) == (delta == 1e-6)


def test_the_exact_tail_gives_the_ratio_that_counting_paths_does():
    signs = np.array(list(itertools.product([1, -1], repeat=12)))
    sups = (signs.cumsum(axis=1) ** 2 / np.arange(1, 13) / 2)[:, 4:].max(axis=1)
    truth = 4 * np.quantile(sups, 0.98, method="inverted_cdf")
    report = search(mean_of_signs, {"size": (1, 2)}, steps=12, after=4, delta=0.02, evaluations=16)
    assert report["size"].value == 2
    assert report["ratio"].low <= truth <= report["ratio"].high < 1.01 * truth


def test_the_winners_luck_is_not_reported():
    """All instances are alike but for their draws, so the search can only find luck."""

    def instance(seed):
        def grad(x, z, key):
            return x + jax.random.normal(key, (64,))[jax.numpy.asarray(np.array([seed]), int)[0]]

        problem = mcjax.Problem(chains.iid(1), x0=0.0, grad=grad, gap=lambda x: x**2)
        return problem, mcjax.sgd(1.0), lambda k: 1.0

    report = search(instance, {"seed": (0, 63)}, steps=1, runs=32, evaluations=64)
    allowed = stats.chi2(32 * 32).isf(FALSE_ALARM) / (32 * 32)
    luckiest = max(report.results["search"].best.best_scores)
    assert report["ratio"].value < allowed < luckiest
    assert report["ratio"].verdict == "not refuted"


@pytest.mark.parametrize("exact", [True, False])
def test_a_bound_that_is_attained_is_not_refuted_and_does_not_hold(exact):
    def instance(size):
        return mean_of_signs(size, lambda k: size**2 / 2 / k)

    ratio = search(instance, {"size": (0.1, 30)}, exact=exact)["ratio"]
    assert ratio.verdict == "not refuted"
    assert ratio.value == pytest.approx(1, rel=1e-12 if exact else 0.05)


@pytest.mark.parametrize("exact", [True, False])
def test_the_winner_is_measured_between_the_recorded_steps(exact):
    def instance(size):
        return mean_of_signs(size, lambda k: jax.numpy.where(k == 77, 1, 100) / k)

    ratio = search(instance, {"size": (1, 2)}, steps=100, evaluations=16, exact=exact)["ratio"]
    assert (ratio.verdict, "step 77" in ratio.detail) == ("violated", True)


@pytest.mark.parametrize("delta", [None, 0.05])
@pytest.mark.parametrize("exact", [True, False])
def test_rounding_refutes_nothing_and_hides_no_early_violation(delta, exact):
    """Both states have one optimum, and each step takes at least 19% of the gap."""

    def instance(optimum, factor):
        problem = problems.quadratic(chains.iid(2), [1, 3], [optimum, 3 * optimum], x0=optimum + 1)
        return problem, mcjax.sgd(0.1), lambda k: factor * 0.81**k

    options = {"steps": 500, "evaluations": 8, "runs": 128, "delta": delta, "exact": exact}
    for factor, verdict in [(1.01, "not refuted"), (0.5, "violated")]:
        report = search(instance, {"optimum": (0.11, 0.93), "factor": (factor, factor)}, **options)
        assert report["ratio"].verdict == verdict
        assert report["ratio"].value < 1 / factor * 1.001


@pytest.mark.parametrize("options", [{}, {"exact": False}, {"exact": False, "delta": 0.05}])
def test_a_diverging_instance_is_a_counterexample(options):
    def instance(size):
        return mean_of_signs()[0], mcjax.sgd(size), lambda k: 1e6

    report = search(instance, {"size": (0.1, 6)}, steps=500, runs=64, **options)
    assert (report["ratio"].verdict, report["ratio"].value) == ("violated", np.inf)
    assert report["size"].value > 2
    assert any("diverged" in note for note in report.notes)


@pytest.mark.slow
def test_an_instance_that_diverges_under_splitting_is_a_counterexample():
    def instance(size):
        return mean_of_signs()[0], mcjax.sgd(size), lambda k: 100.0

    options = {"steps": 60, "delta": 1e-6, "exact": False, "evaluations": 8}
    ratio = search(instance, {"size": (1e3, 1e6)}, **options)["ratio"]
    assert (ratio.verdict, ratio.low) == ("violated", np.inf)


@pytest.mark.parametrize("exact", [True, False])
def test_an_instance_that_is_undefined_at_the_edge_is_no_counterexample(exact):
    def instance(size):
        with np.errstate(invalid="ignore"):
            one = np.float64(size) / size
        return mean_of_signs(2 - size)[0], mcjax.sgd(lambda k: one / (k + 1)), lambda k: 3 / k

    ratio = search(instance, {"size": (0, 1)}, exact=exact)["ratio"]
    assert (ratio.verdict, "holds NaN" in ratio.detail) == ("not refuted", True)
    assert 0.5 < ratio.value < 0.75


def test_points_outside_the_hypotheses_or_that_raise_are_passed_over_and_counted():
    def instance(size):
        if size > 3:
            raise ValueError("too large")
        return mean_of_signs(size) if size < 1.5 else None

    report = search(instance, {"size": (1, 5)}, evaluations=80)
    assert 1.45 < report["size"].value < 1.5
    assert "failed and were not tested" in report["ratio"].caveats[-1]
    assert "ValueError: too large" in report["ratio"].detail
    assert any("outside the hypotheses" in note for note in report.notes)


@pytest.mark.parametrize(
    ("instance", "box", "message"),
    [
        (lambda a: None, {"a": (0, 1)}, "None at all of 2,000 random points"),
        (lambda a: 1 / 0, {"a": (0, 1)}, "failed at 2,000 .* ZeroDivisionError.* a=0.6"),
        (lambda a: (1, 2), {"a": (0, 1)}, r"must return \(problem, method, bound\)"),
        (lambda a: mean_of_signs(np.random.rand()), {"a": (0, 1)}, "another instance each time"),
        (mean_of_signs, {"sise": (0, 1)}, "unexpected keyword argument 'sise'"),
        (mean_of_signs, {"size": (2, 1)}, "in that order"),
        (mean_of_signs, {"size": 1}, r"must be \(low, high\)"),
        (mean_of_signs, {"size": (1, 2, 3)}, r"must be \(low, high\)"),
        (mean_of_signs, {"size": (1, np.inf)}, "must be finite"),
        (mean_of_signs, {"size": ([1, 1], [2, 2, 2])}, "one shape"),
        (mean_of_signs, {"size": (1, 1)}, "whose limits differ"),
        (lambda ratio: None, {"ratio": (0, 1)}, "Rename that parameter"),
    ],
)
def test_a_search_that_can_test_nothing_is_refused(instance, box, message):
    with pytest.raises(mcjax.InputError, match=message):
        search(instance, box)


def test_a_box_has_log_scales_arrays_and_fixed_entries():
    box = Box({"wide": (0.01, 1), "narrow": (1, 9), "array": ([0, 5, 1], [2, 5, 100])})
    centre = box.arguments(np.full(4, 0.5))
    assert (centre["wide"], centre["narrow"]) == pytest.approx((0.1, 5))
    np.testing.assert_allclose(centre["array"], [1, 5, 10])
    findings = box.findings(np.array([0, 0.5, 0.3, 1]))
    on_edge = {name: each.value for name, each in findings.items() if each.caveats}
    assert on_edge == {"wide": 0.01, "array[2]": 100}


def test_the_report_spells_the_winner_and_names_a_familys_limits():
    def instance(problem, k0):
        return problem, mcjax.sgd(mcjax.schedules.harmonic(2, k0[0])), lambda k: 1 / (k + k0[1])

    family = problems.linear_family(chains.finite_family(2, mixing_time=3), mu=1, L=1, noise=1)
    report = search(instance, {"problem": family, "k0": ([5, 5], 6)}, evaluations=96)
    call = report.notes[0].removeprefix("The worst instance found is ").removesuffix(".")
    spelled = eval(call, {"instance": instance, "mcjax": mcjax, "np": np})
    for problem, method, bound in (spelled, instance(**report.arguments)):
        steps = np.arange(1, 21)
        ratios = problem.exact_mean(method, steps=steps) / bound(steps)
        assert ratios.max() == pytest.approx(report["ratio"].value, rel=1e-9)
    assert report["problem: mixing time"].caveats == ("It is at the family's limit of 3.",)


def test_a_search_compiles_once_is_reproducible_and_leaves_numpys_generator_alone(backend):
    def searched(evaluations):
        options = {"steps": 1, "runs": 64, "evaluations": evaluations, "backend": backend}
        return search(gaussian, {"scale": (0.5, 2)}, **options)

    first = searched(16)
    kernels = cpu.compiled.cache_info().misses
    state = np.random.get_state()[1].copy(), np.random.get_state()[2]
    with compilations() as seen:
        searched(48)
        again = searched(16)
    assert (seen, cpu.compiled.cache_info().misses) == ([], kernels)
    assert again["ratio"] == first["ratio"]
    np.testing.assert_equal((np.random.get_state()[1], np.random.get_state()[2]), state)
    assert covers(first["ratio"], 4)


def test_progress_is_shown(monkeypatch, capsys):
    monkeypatch.setattr("mcjax.engine._workers._QUIET_SECONDS", 0)
    search(mean_of_signs, {"size": (1, 2)}, progress=True)
    assert "Searching" in capsys.readouterr().err
