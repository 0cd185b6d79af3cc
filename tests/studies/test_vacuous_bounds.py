"""A bound is vacuous only if it is so at every step, whichever study judges it."""

import jax.numpy as jnp
import pytest
from support import KEY, harmonic

import mcjax
from mcjax import studies
from mcjax.studies._compare._entries import bare

# x_k is a weighted mean of numbers in [-1, 1], so the gap is at most 1/2, and late it is far less.
PROBLEM = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
METHOD = harmonic(2, 4)
OPTIONS = {"key": KEY, "runs": 200, "steps": 1000}
UNRECORDED = 777
BOUNDS = {"high": lambda k: 1 + 0 * k, "dips": lambda k: jnp.where(k == UNRECORDED, 0.1, 1.0)}


def test_a_uniform_bound_that_is_informative_at_one_unrecorded_step_holds():
    report = studies.convergence(PROBLEM, METHOD, bounds=BOUNDS, **OPTIONS)
    assert UNRECORDED not in report.results["gap"].steps
    assert [report[name].verdict for name in BOUNDS] == ["vacuous", "holds"]


@pytest.mark.parametrize(("every_step", "verdict"), [(True, "holds"), (False, "inconclusive")])
def test_a_bound_on_the_mean_is_not_vacuous_by_the_recorded_steps_alone(every_step, verdict):
    without_exact_mean = bare(PROBLEM)
    options = OPTIONS | {"trivial": 0.5, "every_step": every_step}
    report = studies.convergence(without_exact_mean, METHOD, mean_bounds=BOUNDS, **options)
    assert [report[name].verdict for name in BOUNDS] == ["vacuous", verdict]


def test_tails_calls_a_bound_vacuous_only_if_it_is_so_at_every_step_of_the_window():
    # From 0, x stays between the two optima -1 and 1, so the gap stays below 1/2.
    problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
    bounds = {
        "above all": lambda k: 0.5,
        "infinite": lambda k: jnp.inf,
        "at one unrecorded step": lambda k: jnp.where(k == 77, 0.3, jnp.inf),
        "before the window": lambda k: jnp.where(k <= 5, 0.0, 1.0),
    }
    options = {"runs": 200, "steps": 100, "after": 5, "bounds": bounds}
    report = studies.tails(problem, harmonic(2, 10), key=KEY, **options)
    assert [report[name].verdict for name in bounds] == ["vacuous", "vacuous", "holds", "vacuous"]
