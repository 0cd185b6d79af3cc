"""What a comparison ranks by, the mean gap, a quantile or an area, with its paired intervals.

A diverged run is +inf.
"""

import abc
import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import special

from mcjax import stats
from mcjax._util import checks
from mcjax.display import formatting
from mcjax.engine import widened
from mcjax.stats import Estimate, Known, error_per_side
from mcjax.studies.evidence._sampled_mean import MeanGap


@dataclass(frozen=True, eq=False)
class Sample:
    """An entry's gaps as (runs, recorded steps), and what is known of their tail."""

    gaps: np.ndarray
    known: Known = Known.NOTHING
    rounding: float = 0.0

    @property
    def last(self) -> np.ndarray:
        return self.gaps[:, -1]

    @cached_property
    def mean(self) -> MeanGap:
        return MeanGap.of_gaps(self.gaps, self.known, self.rounding)


class Criterion(abc.ABC):
    """A number that sums up the gaps of many runs."""

    even_checkpoints: ClassVar[int] = 0  # that it needs beside the usual, logarithmic ones

    def along(self, gaps: np.ndarray, spent: np.ndarray) -> np.ndarray:
        """What it takes of each run at each checkpoint but the first, from the gaps at all."""
        return gaps[:, 1:]

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @abc.abstractmethod
    def value(self, gaps: np.ndarray) -> float:
        """The criterion of the runs' gaps at one step."""

    @abc.abstractmethod
    def curve(self, sample: Sample, confidence: float) -> Estimate:
        """The value at each step, with intervals that hold at once."""

    def difference(self, first: Sample, second: Sample, confidence: float) -> Estimate:
        """The first's last value less the second's, from runs that are paired."""
        difference = self._difference(first, second, confidence)
        is_same = np.array_equal(first.last, second.last) and first.last.min() > first.rounding
        error = 0 if is_same else first.rounding + second.rounding
        return widened(difference, error, signed=True)

    @abc.abstractmethod
    def _difference(self, first: Sample, second: Sample, confidence: float) -> Estimate: ...

    @abc.abstractmethod
    def caveat(self, sample: Sample) -> str:
        """Why these runs may not bound the value; empty if they do."""


def criterion_of(choice: str | float) -> Criterion:
    if not isinstance(choice, str):
        return Quantile(checks.share("criterion, unless it is 'mean', 'median' or 'area',", choice))
    named = {"mean": Mean(), "median": Quantile(0.5), "area": Area()}
    return named[checks.one_of("criterion", choice, named)]


class Mean(Criterion):
    """Its intervals allow for skew, and are open on the side of a tail that is too heavy."""

    @property
    def name(self) -> str:
        return "mean gap"

    def value(self, gaps: np.ndarray) -> float:
        with np.errstate(over="ignore"):
            return float(gaps.mean())

    def curve(self, sample: Sample, confidence: float) -> Estimate:
        return sample.mean.estimate(confidence)

    def _difference(self, first: Sample, second: Sample, confidence: float) -> Estimate:
        if np.isinf(first.last).any() or np.isinf(second.last).any():
            value = self.value(first.last) - self.value(second.last)
            # The other may diverge as often, unseen. McNemar's test says if that is plausible.
            alone = np.isinf(first.last) != np.isinf(second.last)
            side = error_per_side(confidence)
            is_alike = _is_plausible(np.isinf(first.last[alone]).sum(), alone.sum(), 0.5, side)
            if is_alike or math.isnan(value):
                return Estimate(value, -np.inf, np.inf)
            return Estimate(value, value, value)
        value, low, high = stats.mean(first.last - second.last, confidence=confidence, finite=True)
        return Estimate(
            value,
            -np.inf if second.mean.tail.matters_beside(value) else low,
            np.inf if first.mean.tail.matters_beside(value) else high,
        )

    def caveat(self, sample: Sample) -> str:
        if refusal := sample.mean.tail.refusal:
            return f"{refusal} Use criterion='median' or a quantile."
        return sample.mean.tail.caution


class Area(Mean):
    """The mean area under a run's gap, by the trapezoidal rule, per unit of the axis."""

    even_checkpoints: ClassVar[int] = 200

    @property
    def name(self) -> str:
        return "normalised area under the mean gap"

    def along(self, gaps: np.ndarray, spent: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            areas = np.cumsum((gaps[:, :-1] + gaps[:, 1:]) / 2 * np.diff(spent), axis=1)
        return areas / spent[1:]


@dataclass(frozen=True)
class Quantile(Criterion):
    """Its intervals hold for any distribution."""

    level: float

    @property
    def name(self) -> str:
        if self.level == 0.5:
            return "median gap"
        return f"{formatting.level(self.level)} quantile of the gap"

    def value(self, gaps: np.ndarray) -> float:
        return float(stats.interpolate(np.sort(gaps), np.array(self.level)))

    def curve(self, sample: Sample, confidence: float) -> Estimate:
        quantiles = stats.quantiles(sample.gaps, self.level, confidence=confidence)
        return widened(quantiles, sample.rounding)

    def _difference(self, first: Sample, second: Sample, confidence: float) -> Estimate:
        """The range of s - t over a joint confidence region of the two quantiles (s, t).

        At the true pair, the runs with first <= s number Binomial(runs, level), and so do those
        with second <= t. A run that is in just one of these sets is in either with probability 1/2,
        which is McNemar's test. The region holds the pairs that pass all three tests.
        """
        side = error_per_side(confidence, 3)
        counts = np.arange(len(first.last) + 1)
        counts = counts[_is_plausible(counts, len(first.last), self.level, side)]
        in_both = _joint_counts(first.last, second.last, counts)
        only_first = counts[:, None] - in_both
        only_second = counts[None, :] - in_both
        i, j = np.nonzero(_is_plausible(only_first, only_first + only_second, 0.5, side))

        # With c runs at or below it, s lies from s_ends[c] to s_ends[c + 1].
        s_ends = np.r_[-np.inf, np.sort(first.last), np.inf]
        t_ends = np.r_[-np.inf, np.sort(second.last), np.inf]
        with np.errstate(invalid="ignore"):
            low = np.min(s_ends[counts[i]] - t_ends[counts[j] + 1])
            high = np.max(s_ends[counts[i] + 1] - t_ends[counts[j]])
        return Estimate(
            self.value(first.last) - self.value(second.last),
            -np.inf if np.isnan(low) else low,
            np.inf if np.isnan(high) else high,
        )

    def caveat(self, sample: Sample) -> str:
        if stats.is_resolved(1 - self.level, len(sample.gaps), "paired"):
            return ""
        needed = stats.LEAST_RUNS_BEYOND["paired"] / min(self.level, 1 - self.level)
        return f"The runs are few for this quantile: take {math.ceil(round(needed, 3)):,} or more."


def _is_plausible(
    count: np.ndarray, trials: np.ndarray | int, probability: float, side: float
) -> np.ndarray:
    """Whether both binomial tails at this count hold more than `side`."""
    failures = trials - count
    at_most = np.where(failures > 0, special.betainc(failures, count + 1, 1 - probability), 1)
    at_least = np.where(count > 0, special.betainc(count, failures + 1, probability), 1)
    return np.minimum(at_most, at_least) > side


def _joint_counts(first: np.ndarray, second: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """At [i, j], the runs among both the counts[i] least of `first` and counts[j] of `second`.

    Ties go by the run's number, which is as good as at random.
    """

    def first_count_to_hold(gaps: np.ndarray) -> np.ndarray:
        ranks = np.argsort(np.argsort(gaps, kind="stable"))
        return np.searchsorted(counts, ranks, side="right")

    table = np.zeros((len(counts) + 1, len(counts) + 1), int)
    np.add.at(table, (first_count_to_hold(first), first_count_to_hold(second)), 1)
    return table.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]
