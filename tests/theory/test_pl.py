import math

import jax
import numpy as np
import pytest
from scipy import stats
from support import oracle_problem, reference

import mcjax
from mcjax.theory import pl

REFERENCE = reference("pl")
SIGN = pl.Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2, d=1, t=0.5)


@pytest.mark.parametrize("case", REFERENCE["bound_cases"], ids=lambda case: case["name"])
def test_every_reference_bound(case):
    given, outputs = dict(case["inputs"]), case["outputs"]
    setting, delta = (
        {"a": given.pop("a"), "gap0": given.pop("Delta0")},
        {"delta": given.pop("delta")},
    )
    theorems = {
        "B1": (pl.mean_bound, {}),
        "A4": (pl.uniform_bound, delta),
        "D1": (pl.martingale_bound, delta),
    }
    for name, (theorem, extra) in theorems.items():
        expected = outputs[name] | (outputs["shared"] if name != "D1" else {})
        bound = theorem(pl.Constants(**given), k0=expected["K0"], **setting, **extra)
        found = {**bound.terms, "K0_min": bound.k0_min, "K0_printed": bound.k0_printed}
        found |= {"K0": math.ceil(bound.k0_min), "bound": bound(REFERENCE["bound_k"])}
        for symbol, value in expected.items():
            np.testing.assert_allclose(found[symbol], value, rtol=1e-10, err_msg=f"{name} {symbol}")
        assert jax.jit(bound.__call__)(1e3) == pytest.approx(expected["bound"][1], rel=1e-10)


@pytest.mark.parametrize("case", REFERENCE["oracle_cases"], ids=lambda case: case["name"])
def test_every_reference_limit(case):
    (problem, method), expected = oracle_problem(case), case["outputs"]
    law = problem.limit_law(method)
    np.testing.assert_allclose(
        problem.recursion.long_run_covariance(), expected["long_run_cov"], rtol=1e-10
    )
    np.testing.assert_allclose(law.weights, expected["weights"], rtol=1e-10)
    assert law.mean == pytest.approx(expected["limit_mean"], rel=1e-10)
    np.testing.assert_allclose(
        law.quantiles(expected["levels"]), expected["limit_quantiles"], rtol=1e-10
    )


@pytest.mark.parametrize("weights", [[2.0] * 1, [2.0] * 300, [2.0, 2.0, 1e-14, 0]])
def test_limit_quantiles_are_chi_squares_far_into_both_tails(weights):
    levels, law = np.array([0.01, 0.5, 1 - 1e-9]), stats.chi2(weights.count(2.0), scale=2)
    np.testing.assert_allclose(
        pl.LimitLaw(np.array(weights)).quantiles(levels), law.ppf(levels), rtol=1e-7
    )


@pytest.mark.parametrize("d", [1, 30, 3000])
def test_the_limit_law_is_right_on_both_sides_of_its_mean(d):
    xs, law = d * np.geomspace(1e-30, 1.5, 12) ** 0.1, pl.LimitLaw(np.ones(d))
    np.testing.assert_allclose(list(map(law.survival, xs)), stats.chi2.sf(xs, d), rtol=1e-10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pl.mean_bound(SIGN, a=1, k0=10, gap0=0), "Take a >= 2"),
        (lambda: pl.mean_bound(pl.Constants(mu=1), a=2, k0=10, gap0=0), "L, A, B, C"),
        (lambda: pl.uniform_bound(SIGN, a=2, k0=10, gap0=0, delta=1), "delta must be"),
        (lambda: pl.Constants(mu=2, L=1), "cannot exceed"),
        (lambda: pl.Constants(C=-1), "C must be"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(mcjax.InputError, match=message):
        make()
