"""The statistics of the gap that a study can have both from a result and from its summary."""

import abc
import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mcjax import stats
from mcjax._errors import InputError
from mcjax.engine import Result
from mcjax.stats import CONFIDENCE, Claim, Estimate, Finding, Hypothesis


class Gaps(abc.ABC):
    """The gaps of a job's runs, whether every run was kept or only histograms of them.

    In summary mode, a plan with `takes_summaries` gets these in place of results. A study that
    reads its results through `Gaps.of` alone works in both modes.

    Attributes:
        steps: The recorded steps.
        failures: How many runs diverged. They count as +inf.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.Problem(
        ...     mcjax.chains.iid(2), x0=1.0, loss=lambda x, z: x**2 / 2, gap=lambda x: x**2 / 2
        ... )
        >>> key = jax.random.key(0)
        >>> result = mcjax.simulate(problem, mcjax.sgd(0.5), key=key, runs=3, steps=2)
        >>> Gaps.of(result).quantiles(0.5).value.tolist()
        [0.125, 0.03125]
    """

    steps: np.ndarray
    failures: int

    @staticmethod
    def of(outcome: "Result | Gaps") -> "Gaps":
        """The gaps of whatever a plan's `conclude` was given for a job.

        Args:
            outcome: The job's `Result`, or in summary mode its `Gaps`.

        Returns:
            The same statistics for either.
        """
        if isinstance(outcome, Gaps):
            return outcome
        if not isinstance(outcome, Result):
            raise InputError(f"Gaps.of takes one job's result; got {type(outcome).__name__}.")
        return _EveryRun(outcome)

    @property
    @abc.abstractmethod
    def runs(self) -> int:
        """How many runs there are. A batch that is unfinished has fewer than its job asks for."""

    @abc.abstractmethod
    def quantiles(self, levels: ArrayLike, *, confidence: float = CONFIDENCE) -> Estimate:
        """Quantiles of the gap at the recorded steps.

        Args:
            levels: The quantiles' levels, between 0 and 1.
            confidence: The chance that all the intervals hold at once.

        Returns:
            The quantiles and their limits, each of shape (levels, recorded steps).
        """

    @abc.abstractmethod
    def sup_quantiles(
        self, envelope: str, levels: ArrayLike, *, after: int = 0, confidence: float = CONFIDENCE
    ) -> Estimate:
        """Quantiles of each run's largest gap_k / envelope(k) over k > after.

        Args:
            envelope: The name of one of the job's envelopes.
            levels: The quantiles' levels, between 0 and 1.
            after: 0, or a recorded step.
            confidence: The chance that all the intervals hold at once.

        Returns:
            The quantiles and their limits, each in the shape of `levels`.
        """

    def crossing(
        self, envelope: str, delta: float, *, after: int = 0, hypotheses: Sequence[Hypothesis] = ()
    ) -> Finding:
        """The verdict on the claim that at most a share delta of the runs cross at k > after.

        Args:
            envelope: The name of one of the job's envelopes, which is the claimed bound.
            delta: The share of the runs that the claim allows to cross it.
            after: 0, or a recorded step.
            hypotheses: What the claim assumes. If one has failed, the claim is not applicable.

        Returns:
            The share that crossed, with its interval, the verdict and the bound's looseness.
        """
        claim = Claim(1.0, delta=delta, hypotheses=hypotheses)
        return judge_crossings(claim, self, envelope, after)

    @property
    @abc.abstractmethod
    def _horizon(self) -> int: ...

    @abc.abstractmethod
    def _count_crossings(self, envelope: str, after: int) -> int: ...


def judge_crossings(claim: Claim, gaps: Gaps, envelope: str, after: int) -> Finding:
    """The verdict on a claim with a delta, whose bound is one of the job's envelopes."""
    assert claim.delta is not None
    level = 1 - claim.delta
    count = gaps._count_crossings(envelope, after)
    span = f"from {after + 1:,} to {gaps._horizon:,}"

    def quantile(confidence: float) -> Estimate:
        return gaps.sup_quantiles(envelope, level, after=after, confidence=confidence)

    return stats.judge_counts(
        claim,
        count,
        runs=gaps.runs,
        what=f"{count:,} of {gaps.runs:,} runs cross it at a step {span}",
        looseness=stats.looseness(1, quantile(CONFIDENCE).value),
        refuting_factor=stats.refuting_factor(1, quantile),
    )


def with_last_looseness(finding: Finding, gaps: Gaps, last_bound: float, delta: float) -> Finding:
    """Add the bound over the gap's 1 - delta quantile at the last step, if the runs resolve it."""
    if not stats.pins_down(1 - delta, gaps.runs):
        return finding
    factor = stats.looseness(last_bound, gaps.quantiles(1 - delta).value[-1])
    return dataclasses.replace(finding, last_looseness=factor)


class _EveryRun(Gaps):
    def __init__(self, result: Result) -> None:
        self.result = result
        self.steps = result.steps
        self.failures = int(result.diverged.sum())

    @property
    def runs(self) -> int:
        return len(self.result.runs)

    def quantiles(self, levels: ArrayLike, *, confidence: float = CONFIDENCE) -> Estimate:
        return stats.quantiles(self.result["gap"], levels, confidence=confidence)

    def sup_quantiles(
        self, envelope: str, levels: ArrayLike, *, after: int = 0, confidence: float = CONFIDENCE
    ) -> Estimate:
        sups = self.result.sup(envelope, after=after)
        return stats.quantiles(sups, levels, confidence=confidence)

    @property
    def _horizon(self) -> int:
        return self.result.horizon

    def _count_crossings(self, envelope: str, after: int) -> int:
        return int(np.sum(self.result.sup(envelope, after=after) > 1))
