"""A bound is vacuous only if it is so at every step, whichever study judges it."""

import jax
import jax.numpy as jnp
import pytest

import mcjax
from mcjax import studies

# x_k is a weighted mean of numbers in [-1, 1], so the gap is at most 1/2, and late it is far less.
PROBLEM = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
METHOD = mcjax.sgd(mcjax.schedules.harmonic(2, 4))
OPTIONS = {"key": jax.random.key(0), "runs": 200, "steps": 1000}
UNRECORDED = 777
BOUNDS = {"high": lambda k: 1 + 0 * k, "dips": lambda k: jnp.where(k == UNRECORDED, 0.1, 1.0)}


@pytest.mark.parametrize("study", [studies.convergence, studies.tails])
def test_a_uniform_bound_that_is_informative_at_one_unrecorded_step_holds(study):
    report = study(PROBLEM, METHOD, bounds=BOUNDS, **OPTIONS)
    assert UNRECORDED not in report.results["gap"].steps
    assert [report[name].verdict for name in BOUNDS] == ["vacuous", "holds"]


@pytest.mark.parametrize(("every_step", "verdict"), [(True, "holds"), (False, "inconclusive")])
def test_a_bound_on_the_mean_is_not_vacuous_by_the_recorded_steps_alone(every_step, verdict):
    without_exact_mean = mcjax.Problem(PROBLEM.chain, x0=0.0, grad=PROBLEM.grad, gap=PROBLEM.gap)
    options = OPTIONS | {"trivial": 0.5, "every_step": every_step}
    report = studies.convergence(without_exact_mean, METHOD, mean_bounds=BOUNDS, **options)
    assert [report[name].verdict for name in BOUNDS] == ["vacuous", verdict]
