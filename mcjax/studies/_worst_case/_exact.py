"""An instance's exact answers, where it has them."""

import numpy as np

from mcjax._util.errors import InputError
from mcjax.engine import widened
from mcjax.problems import exact_tail
from mcjax.stats import Estimate
from mcjax.studies._worst_case._question import Instance, Question
from mcjax.studies.evidence._exact_mean import ExactMean, has_exact_mean, recursion_of
from mcjax.theory import LinearRecursion

_LOST_DIGITS = 100  # how many times the rounding of x* may be magnified in the iterate
_MOST_SEARCHED_STATES = 16  # beyond which an exact tail takes far longer than simulation


def exact_mean(question: Question, instance: Instance, most_seconds: float) -> Estimate | None:
    """The mean gap at each step of the window, between limits that allow for rounding."""
    problem, method, _ = instance
    steps, runs = question.steps, question.runs
    find = recursion_of(problem) if question.may_be_exact else None
    if find is None or not has_exact_mean(problem, method, steps, runs):
        return None
    if steps * find().seconds_per_step > most_seconds:
        return None
    exact = ExactMean.of(find, method, steps, runs=runs)
    return None if exact is None else widened(exact.at(question.window), _stall(find()))


def exact_constant(question: Question, instance: Instance, points: int | None) -> Estimate | None:
    """The least multiple of a uniform bound that holds with the probability 1 - delta.

    Args:
        points: The size of a search's coarse grid, or None for a grid that gives close limits.
    """
    find = recursion_of(instance.problem) if question.may_be_exact else None
    if find is None or question.delta is None:
        return None
    try:
        if points is not None and find().chain.n > _MOST_SEARCHED_STATES:
            return None
        problem, method, bound = instance if points is None else instance.above(_stall(find()))
        window = {"steps": question.steps, "after": question.after}
        tail = exact_tail(problem, method, **window, envelope=bound, points=points)
    except InputError:  # it has none, or that is too large
        return None
    return tail.constant(question.delta)


def _stall(recursion: LinearRecursion) -> float:
    """The gap that the rounding of x* leaves, where the field should vanish in every state."""
    distance = _LOST_DIGITS * np.finfo(float).eps * recursion.x_size
    return distance**2 * np.abs(recursion.hessian).sum() + np.finfo(float).tiny
