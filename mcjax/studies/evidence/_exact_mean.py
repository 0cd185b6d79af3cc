"""The exact mean gap, by which a study judges and chooses wherever the problem has one."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mcjax import theory
from mcjax._util.errors import InputError, TooLargeError
from mcjax.core import Method, Problem, Process
from mcjax.display import formatting
from mcjax.problems import ReadyProblem, plain_sgd, step_sizes
from mcjax.stats import Estimate, Finding, measured
from mcjax.theory import LinearRecursion

FindRecursion = Callable[[], LinearRecursion]

_SECONDS = 8  # that the recursion may take, beyond the time of the runs themselves
_SECONDS_PER_RUN_STEP = 2e-9  # for each entry of the iterate
MOST_STEPS = 20_000_000  # a few arrays of this length are held in memory
_NEGLIGIBLE_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class ExactMean:
    """The mean gap after 0, 1, 2, ... steps, with a bound on its rounding error."""

    value: np.ndarray
    rounding: np.ndarray

    @staticmethod
    def of(
        find: FindRecursion | None,
        method: Method | None,
        steps: ArrayLike,
        *,
        runs: int,
        in_part: bool = False,
    ) -> "ExactMean | None":
        """The exact mean up to the last of `steps`; None if the problem and method have none.

        With `in_part` it stops at an earlier one of them, if more would take too long.

        Raises:
            InputError: If there is an exact mean in principle, but not here. It says why.
        """
        plain = plain_sgd(method)
        if find is None or plain is None:
            return None
        recursion = find()
        steps = np.ravel(steps)
        is_affordable = _is_affordable(recursion, plain.average is not None, steps, runs)
        if not (in_part or is_affordable.all()):
            raise TooLargeError(f"It would take too long for {steps.max():,} steps.")
        last = int(steps.max(where=is_affordable, initial=0))
        sizes = functools.partial(step_sizes, plain.schedule)
        return ExactMean(*theory.mean_at_every_step(recursion, sizes, last, plain.average))

    @property
    def last_step(self) -> int:
        return len(self.value) - 1

    def at(self, steps: ArrayLike) -> Estimate:
        """The mean at these steps, between limits that allow for rounding."""
        value, rounding = self.value[np.asarray(steps)], self.rounding[np.asarray(steps)]
        return Estimate(
            np.maximum(value, 0), np.maximum(value - rounding, 0), np.abs(value) + rounding
        )


def has_exact_mean(
    problem: Problem | Process, method: Method | None, steps: int, runs: int
) -> bool:
    """Whether `ExactMean.of` would reach this step."""
    plain = plain_sgd(method)
    if (find := recursion_of(problem)) is None or plain is None:
        return False
    try:
        return bool(_is_affordable(find(), plain.average is not None, np.array(steps), runs))
    except InputError:
        return False


def _is_affordable(
    recursion: LinearRecursion, is_averaged: bool, steps: np.ndarray, runs: int
) -> np.ndarray:
    cost = recursion.seconds_per_step * (2 if is_averaged else 1)
    excess_cost = cost - _SECONDS_PER_RUN_STEP * runs * len(recursion.y0)
    return (steps * excess_cost <= _SECONDS) & (steps <= MOST_STEPS)


def recursion_of(problem: Problem | Process) -> FindRecursion | None:
    """The function that finds the problem's linear recursion, if it has one."""
    if not isinstance(problem, ReadyProblem) or problem.facts.find_recursion is None:
        return None
    return lambda: problem.recursion


def without_negligible_rounding(exact: Estimate) -> Estimate:
    """The exact value, with an interval only where rounding leaves it few digits."""
    value, low, high = exact
    with np.errstate(invalid="ignore"):
        is_sharp = high - low <= _NEGLIGIBLE_ROUNDING * np.abs(value)
    return Estimate(value, np.where(is_sharp, value, low)[()], np.where(is_sharp, value, high)[()])


def exact_finding(exact: Estimate, sampled: Estimate, detail: str, *caveats: str) -> Finding:
    """The finding of an exact value, with what the runs measure; of curves, their last points."""
    beside = f"This is exact; the runs measure {measurement_text(sampled)}."
    return measured(without_negligible_rounding(exact), detail, *caveats, beside)


def measurement_text(sampled: Estimate) -> str:
    """A measurement with its interval; of a curve, its last point."""
    value, low, high = (float(np.ravel(part)[-1]) for part in sampled)
    return "nothing that they resolve" if np.isnan(value) else formatting.estimate(value, low, high)
