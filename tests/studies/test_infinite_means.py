"""Claims about a mean gap that heavy-tailed noise makes infinite."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, harmonic

import mcjax
from mcjax import chains, methods, problems, studies

BOUND = {"mine": lambda k: 1e6 / (k + 10)}


def own_problem(index, cap=np.inf):
    """The gap's tail has half the noise's index, of which mcjax is told nothing."""

    def grad(x, z, key):
        uniform = jax.random.uniform(key, minval=-1, maxval=1)
        return x - jnp.sign(uniform) * jnp.abs(uniform) ** (-1 / index)

    return mcjax.Problem(chains.iid(1), x0=1.0, grad=grad, gap=lambda x: jnp.fmin(x**2 / 2, cap))


def study(problem, method, runs=2000, **options):
    options = {"steps": 100, "mean_bounds": BOUND} | options
    return studies.convergence(problem, method, key=KEY, runs=runs, **options)


def test_the_runs_show_a_tail_index_that_nobody_declared():
    report = study(own_problem(1.8), harmonic())
    assert report["mine"].verdict == "inconclusive"
    index = re.search(r"tail index ([\d.]+),", report["mine"].detail)[1]
    assert 0.6 < float(index) < 1.8  # 0.9, within five errors of an estimate from 89 runs
    assert report["mine"].looseness is None
    assert report["mean"].high == np.inf
    assert np.isnan(report["rate"].value)
    assert "The median's exponent is -" in report["rate"].detail


def test_a_lighter_tail_or_a_sure_bound_leaves_the_verdict():
    assert study(own_problem(6.0), harmonic())["mine"].verdict == "holds"
    assert study(own_problem(1.8), harmonic(), trivial=1e30)["mine"].verdict == "inconclusive"
    bounded = study(own_problem(1.8, cap=1e4), harmonic(), trivial=1e4)
    assert bounded["mine"].verdict == "holds"
    assert any("tail index" in note for note in bounded.notes)


def test_clipping_makes_the_mean_finite():
    problem = problems.with_noise(problems.quadratic(None, [1], [0]), C=1, pareto=1.8)
    with pytest.warns(mcjax.SimulationWarning, match="tail index"):
        report = study(problem, methods.blocks(0.1, 2, clip=1), runs=100)
    assert report["mine"].verdict == "holds"


@pytest.mark.filterwarnings("ignore:The noise has the tail index")
def test_a_finite_mean_that_the_runs_cannot_bound_has_no_upper_limit():
    one_row = problems.supervised([[1.0]], [0.0], chains.min_sep(1, b=1, rho=0.9))
    report = study(problems.with_noise(one_row, C=1, pareto=2.05), harmonic(3), steps=300)
    assert report["mean"].high == np.inf
    assert report["mine"].verdict == "inconclusive"
    assert "The mean is finite" in report["mine"].detail


@pytest.mark.filterwarnings("ignore:The noise has the tail index")
def test_an_exact_mean_decides_where_the_runs_cannot():
    problem = problems.with_noise(problems.quadratic(None, [1], [0]), C=1, pareto=2.05)
    report = study(problem, harmonic())
    assert report["mean"].high == np.inf
    assert report["mine"].verdict == "holds"
    assert report["mine"].low == report["mine"].high


def test_a_trivial_bound_that_the_runs_exceed_is_dropped():
    report = study(own_problem(1.8), harmonic(), trivial=1e-3)
    assert report["mine"].verdict == "inconclusive"
    assert any("They are wrong" in note for note in report.notes)
