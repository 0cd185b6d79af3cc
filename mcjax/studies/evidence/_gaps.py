"""The statistics of the gap that a study can have both from a result and from its summary."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcjax import stats
from mcjax._util.errors import InputError
from mcjax.engine import Result, Rounding, widened, window
from mcjax.stats import CONFIDENCE, Claim, Estimate, Finding, Hypothesis, Verdict

_NEGLIGIBLE_RATIO = 1e-3
_TINY_PROBABILITY = 1e-4
_FLOAT32_DRAWS = (
    "Your step draws in float32, where no event is rarer than 1e-7. That may explain the excess: "
    "hand jax.random its probabilities as p.astype(float), in a study in float64."
)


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
    edges: tuple[int, ...]
    settings: dict[str, Any]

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

    def quantiles(self, levels: ArrayLike, *, confidence: float = CONFIDENCE) -> Estimate:
        """Quantiles of the gap at the recorded steps.

        Args:
            levels: The quantiles' levels, between 0 and 1.
            confidence: The probability that all the intervals hold at once.

        Returns:
            The quantiles and their limits, each of shape (levels, recorded steps). One that
            is no larger than the gap's rounding error is NaN.
        """
        return self._rounding.widened(self._quantiles(levels, confidence))

    def sup_quantiles(
        self, envelope: str, levels: ArrayLike, *, after: int = 0, confidence: float = CONFIDENCE
    ) -> Estimate:
        """Quantiles of each run's largest gap_k / envelope(k) over k > after.

        Args:
            envelope: The name of one of the job's envelopes.
            levels: The quantiles' levels, between 0 and 1.
            after: 0, or a recorded step.
            confidence: The probability that all the intervals hold at once.

        Returns:
            The quantiles and their limits, each in the shape of `levels`.
        """
        found = self._sup_quantiles(envelope, levels, after, confidence)
        return widened(found, ratio_errors(self, envelope, after).max())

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
        finding = judge_crossings(claim, self, envelope, after)
        return unless_rounding_decides(finding, claim, self, envelope, after)

    @property
    def _rounding(self) -> Rounding:
        return Rounding.of(self.settings)

    @abc.abstractmethod
    def _quantiles(self, levels: ArrayLike, confidence: float) -> Estimate: ...

    @abc.abstractmethod
    def _sup_quantiles(
        self, envelope: str, levels: ArrayLike, after: int, confidence: float
    ) -> Estimate: ...

    @abc.abstractmethod
    def _count_crossings(self, envelope: str, after: int) -> int: ...

    @abc.abstractmethod
    def _crossings_within(self, envelope: str, after: int) -> tuple[int, int]:
        """The fewest and the most runs that may cross, given the gap's rounding error."""


def judge_crossings(claim: Claim, gaps: Gaps, envelope: str, after: int) -> Finding:
    """The verdict on a claim with a delta, whose bound is one of the job's envelopes."""
    assert claim.delta is not None
    level = 1 - claim.delta
    count = gaps._count_crossings(envelope, after)
    span = f"from {after + 1:,} to {gaps.edges[-1]:,}"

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


def ratio_errors(gaps: Gaps, envelope: str, after: int) -> np.ndarray:
    """The rounding error of gap / envelope in each interval beyond `after`; 0 if negligible."""
    rounding = gaps._rounding
    has_underflowed = "rounding" not in gaps.settings and np.isnan(gaps.quantiles(0.5).value).any()
    errors = rounding.ratios.get(envelope, np.inf if has_underflowed else 0)
    return np.broadcast_to(errors, len(gaps.edges))[window(gaps.edges, after, None)]


def unless_rounding_decides(
    finding: Finding, claim: Claim, gaps: Gaps, envelope: str, after: int
) -> Finding:
    """The finding on a uniform bound, or `inconclusive` if it rests on the gap's rounding error."""
    delta = claim.delta or 0
    is_tiny = delta < _TINY_PROBABILITY and finding.low <= delta + gaps._rounding.draws
    if finding.verdict == Verdict.VIOLATED and is_tiny and gaps._rounding.draws:
        return stats.inconclusive(finding, "The probability of crossing it", _FLOAT32_DRAWS)
    errors = ratio_errors(gaps, envelope, after)
    rests_on_runs = finding.verdict not in (Verdict.NOT_APPLICABLE, Verdict.VACUOUS)
    if errors.max() < _NEGLIGIBLE_RATIO or not rests_on_runs:
        return finding
    fewest, most = (
        stats.judge_counts(claim, count, runs=gaps.runs, what="", looseness=np.nan)
        for count in gaps._crossings_within(envelope, after)
    )
    is_confirmed = finding.verdict == Verdict.HOLDS == most.verdict
    is_refuted = finding.verdict == Verdict.VIOLATED == fewest.verdict
    if is_confirmed or is_refuted:
        return finding
    unresolved = dataclasses.replace(fewest, value=np.nan, high=most.high, looseness=None)
    reason = f"The bound comes near the gap's rounding error. {rounding_advice(gaps._rounding)}"
    return stats.inconclusive(unresolved, "The share of runs that cross it", reason)


def note_on_rounding(outcome: Result | Gaps) -> str:
    """The note for runs that end at the gap's rounding error; empty for others."""
    rounding = Rounding.of(outcome.settings)
    if not rounding.is_reached:
        return ""
    return f"The gap nears its rounding error. {rounding_advice(rounding)}"


def rounding_advice(rounding: Rounding) -> str:
    return (
        f"A gap below about {rounding.gap:.1g} is not measured. Take fewer steps, or compute in "
        "float64, with the gap from x - x* and with arrays that were made in float64."
    )


def with_last_looseness(finding: Finding, gaps: Gaps, last_bound: float, delta: float) -> Finding:
    """Add the bound over the gap's 1 - delta quantile at the last step, if the runs resolve it."""
    if not stats.is_resolved(delta, gaps.runs, "limits"):
        return finding
    factor = stats.looseness(last_bound, gaps.quantiles(1 - delta).value[-1])
    return dataclasses.replace(finding, last_looseness=None if np.isnan(factor) else factor)


class _EveryRun(Gaps):
    def __init__(self, result: Result) -> None:
        self.result = result
        self.steps = result.steps
        self.edges = result.edges
        self.settings = result.settings
        self.failures = int(result.diverged.sum())

    @property
    def runs(self) -> int:
        return len(self.result.runs)

    def _quantiles(self, levels: ArrayLike, confidence: float) -> Estimate:
        return stats.quantiles(self.result["gap"], levels, confidence=confidence)

    def _sup_quantiles(
        self, envelope: str, levels: ArrayLike, after: int, confidence: float
    ) -> Estimate:
        sups = self.result.sup(envelope, after=after)
        return stats.quantiles(sups, levels, confidence=confidence)

    def _count_crossings(self, envelope: str, after: int) -> int:
        return int(np.sum(self.result.sup(envelope, after=after) > 1))

    def _crossings_within(self, envelope: str, after: int) -> tuple[int, int]:
        fewest, most = crossing_range(self.result, envelope, ratio_errors(self, envelope, 0))
        first = window(self.edges, after, None).start
        return int(fewest[first]), int(most[first])


def crossing_range(result: Result, envelope: str, errors: np.ndarray) -> np.ndarray:
    """The fewest and the most runs that cross in each interval or later, as (2, intervals).

    Args:
        errors: The rounding error of gap / envelope in each interval.
    """
    peaks = np.asarray(result.peaks[envelope])
    surely = (peaks > 1 + errors) | np.asarray(result.diverged)[:, None]
    crosses = np.array([surely, peaks > 1 - errors])
    return np.logical_or.accumulate(crosses[..., ::-1], axis=-1)[..., ::-1].sum(axis=1)
