"""An instance's exact answers, where it has them."""

import numpy as np

from mcjax.engine import widened
from mcjax.problems import ReadyProblem
from mcjax.stats import Estimate
from mcjax.studies._worst_case._question import Instance, Question
from mcjax.studies.evidence._exact_mean import ExactMean, has_exact_mean

_LOST_DIGITS = 100  # how many times the rounding of x* may be magnified in the iterate


def exact_mean(question: Question, instance: Instance, most_seconds: float) -> Estimate | None:
    """The mean gap at each step of the window, between limits that allow for rounding."""
    problem, method, _ = instance
    steps, runs = question.steps, question.runs
    if not (question.may_be_exact and has_exact_mean(problem, method, steps, runs)):
        return None
    assert isinstance(problem, ReadyProblem)
    recursion = problem.recursion
    if steps * recursion.seconds_per_step > most_seconds:
        return None
    exact = ExactMean.of(lambda: recursion, method, steps, runs=runs)
    assert exact is not None
    # A field that should vanish at x* keeps the rounding of x*, and a search would hunt for that.
    stall = _LOST_DIGITS * np.finfo(float).eps * recursion.x_size
    floor = stall**2 * np.abs(recursion.hessian).sum() + np.finfo(float).tiny
    return widened(exact.at(question.window), floor)


def exact_constant(question: Question, instance: Instance) -> Estimate | None:
    """The least multiple of a uniform bound that holds with the probability 1 - delta."""
    return None
