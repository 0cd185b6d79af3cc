"""The mean gap, which heavy-tailed noise can make infinite although every run is finite."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mcjax import methods, stats
from mcjax.core import Method, Problem, Process
from mcjax.engine import Result, Rounding, widened
from mcjax.problems import NO_VARIANCE, ReadyProblem, plain_sgd, step_sizes
from mcjax.stats import CONFIDENCE, Estimate, Known, TailCheck

_REACH = 100


@dataclass(frozen=True, eq=False)
class MeanGap:
    """The runs' gaps as (runs, steps), and whether their mean can be given an upper limit."""

    gaps: np.ndarray
    tail: TailCheck
    rounding: ArrayLike = 0.0  # the gaps' error, at each step or at all

    @staticmethod
    def of(
        result: Result, problem: Problem | Process, method: Method | None, trivial: float
    ) -> "MeanGap":
        """`trivial` is a level that the gap surely stays below, or inf."""
        gaps = np.asarray(result["gap"])
        known = known_of_gap(problem, method, result.steps)
        if trivial < math.inf:  # the mean could hide between the runs and a level far beyond them
            is_near = trivial <= _REACH * gaps.max()
            known = min(known, Known.BOUNDED if is_near else Known.FINITE_MEAN)
        return MeanGap.of_gaps(gaps, known, Rounding.of(result.settings).gap)

    @staticmethod
    def of_gaps(
        gaps: np.ndarray, known: Known = Known.NOTHING, rounding: ArrayLike = 0.0
    ) -> "MeanGap":
        return MeanGap(gaps, stats.check_tail(gaps, known), rounding)

    def scaled(self, columns: np.ndarray | int, scale: ArrayLike) -> "MeanGap":
        """The mean of scale * gap at some of the steps."""
        return MeanGap(self.gaps[:, columns] * scale, self.tail, np.multiply(self.rounding, scale))

    def estimate(self, confidence: float = CONFIDENCE) -> Estimate:
        mean = stats.mean(self.gaps, confidence=confidence, nonnegative=True, finite=True)
        return self.trusted(mean)

    def trusted(self, mean: Estimate) -> Estimate:
        """An estimate of the mean of these runs, with limits that allow for tails and rounding."""
        mean = widened(mean, self.rounding)
        return mean._replace(high=np.full_like(mean.high, np.inf)) if self.tail.refusal else mean


def known_of_gap(problem: Problem | Process, method: Method | None, steps: ArrayLike) -> Known:
    """What the problem and the method say of the gap's tail at these steps."""
    if _clips(method):
        return Known.BOUNDED
    if not isinstance(problem, ReadyProblem):
        return Known.NOTHING
    facts = problem.facts
    if NO_VARIANCE in facts.hypotheses:
        return Known.NO_VARIANCE
    plain = plain_sgd(method)
    if plain is None or not facts.is_certified:  # another method may add noise of its own
        return Known.NOTHING
    if not facts.has_bounded_noise:
        return Known.FINITE_MEAN
    # Steps that overshoot multiply the gap, and its bound is then too far away to be of use.
    sizes = step_sizes(plain.schedule, np.r_[0, np.ravel(steps) - 1].clip(0))
    return Known.BOUNDED if sizes.max() * facts.largest_curvature <= 2 else Known.FINITE_MEAN


def _clips(method: Method | None) -> bool:
    inner = None if method is None else methods.unwrapped(method)
    return isinstance(inner, methods.Blocks) and inner.clip is not None
