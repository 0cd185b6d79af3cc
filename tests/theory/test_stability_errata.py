"""Each test shows a printed statement of the stability paper failing, and ours holding."""

import math

import optax
import pytest
from support import KEY

import mcjax
from mcjax import chains, problems, studies
from mcjax.theory.stability import Constants, Mixing, sgd_bounds, sgda_bounds


def test_theorem_b1_needs_the_square_of_the_distance():
    constants = Constants(G=1, L=1, f0=9.5, D0=10)
    task = problems.Learning(optax.huber_loss, [10.0], x0=0.0, constants=constants, x_star=10.0)
    finding = studies.optimization(task, key=KEY, runs=2, n=2, steps=1, schedule=1.0)["Theorem B.1"]
    printed = finding.bound - (10**2 - 10) / 2
    assert (printed, finding.value, finding.bound) == (8, 8.5, 53)


def test_theorem_b3_fails_with_a_projection():
    def finding(**domain):
        constants = Constants(G=1, L=0.01, f0=0, convex=False, diameter=(domain and 1) or None)
        task = problems.Learning(lambda w, z: w, [0.0], x0=0.0, constants=constants, **domain)
        return studies.optimization(task, key=KEY, runs=2, n=2, steps=1, schedule=0.1)[
            "Theorem B.3"
        ]

    projected = finding(project=mcjax.projections.box(0, 1))
    assert projected.value == 1 > projected.bound == pytest.approx(0.554, abs=1e-3)
    assert (projected.verdict, "no projection" in projected.detail) == ("not applicable", True)
    task = problems.linear_model([[1.0], [2.0], [-1.0]], [1, 0, 0], "sigmoid")
    assert (
        studies.optimization(task, key=KEY, runs=50, n=16, steps=4096)["Theorem B.3"].verdict
        != "violated"
    )


@pytest.mark.parametrize(
    ("saddle", "flip", "T", "printed"), [(False, 1e-3, 1e11, 0.350), (True, 1e-4, 1e16, 0.174)]
)
def test_the_tail_bounds_need_the_root_of_the_lag(saddle, flip, T, printed):
    """S = {-1, 1} and f = (w - z)^2 / 2 on [-1, 1]. A path that never flips has error 1/2."""
    G, B, chain = 2, 2, Mixing(1 - flip, 2**1.5, 2)

    def closed_form(T, log_gamma):
        """(printed, ours), with every lag taken as the last, which is the largest."""
        eta = (T * math.log(T)) ** -0.5
        D = 2 if saddle else math.sqrt((G**2 + 1) * T * eta)
        lag = math.ceil(
            math.log(2 * chain.C_P * D * 2 * T ** (2 if saddle else 1)) / -math.log(chain.lam)
        )
        if saddle:
            mean = G**2 * eta * (1 + 12 * lag) + 2**2 / (2 * T * eta) + 2 * G / T
            spread = 4 * B * math.sqrt(2 * (log_gamma + math.log(2)) / T)
        else:
            mean = G * (1 + math.log(T)) / (2 * T) + G**2 * eta * (4 * lag + 1) / 2
            spread = 2 * B * math.sqrt(2 * log_gamma / T)
        return mean + spread, mean + math.sqrt(lag) * spread

    as_printed, ours = closed_form(T, math.log(2) - T * math.log1p(-flip))
    assert as_printed == pytest.approx(printed, abs=0.01)
    assert as_printed < 0.5 < ours
    short, constants = 10**6, Constants(G=G, L=1, B=B, f0=0.5, D0=0, diameter=2 if saddle else None)
    bounds = (sgda_bounds if saddle else sgd_bounds)(
        constants, [(short * math.log(short)) ** -0.5] * short, 2, chain
    )
    implemented = bounds["Theorem C.4" if saddle else "Theorem B.2"].value
    assert 0.7 < implemented / closed_form(short, math.log(20))[1] <= 1


def test_the_error_need_not_grow_with_lambda():
    task = problems.Learning(lambda w, z: (w - z) ** 2 / 2, [-1.0, 1.0], x0=0.0, x_star=0.0)
    flips = {p: chains.finite([[1 - p, p], [p, 1 - p]]) for p in (0.5, 0.9)}
    report = studies.optimization(task, flips, key=KEY, runs=50_000, steps=4, schedule=0.5, seed=1)
    for p, exact in ((0.5, 0.0768), (0.9, 0.0148)):
        finding = report[f"optimization_error [{p}]"]
        assert abs(finding.value - exact) < finding.high - finding.low
