"""When a study turns to splitting, and how it sets deep tails beside its plain runs."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from mcjax import stats
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process
from mcjax.engine import DeepTail, Envelope, Rounding
from mcjax.stats import Claim, Estimate, Finding, Verdict, measured
from mcjax.studies.evidence._exact_crossing import exact_crossing
from mcjax.studies.evidence._gaps import Gaps
from mcjax.studies.jobs._tail import TailJob

SplittingChoice = bool | Literal["auto"]

_LAST_GAP = "last gap"  # the name of a job
_LEAST_DEPTH = 1e-100  # that `deep_tail` takes
_DEPTH_MARGIN = 10  # an upper limit is within delta only where the probability is well below it


class Quantiles(NamedTuple):
    """Quantiles and their limits, each from plain runs or from splitting.

    Attributes:
        plain_high: The upper limit of plain runs where splitting gave the quantile; else NaN.
    """

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    plain_high: np.ndarray

    @staticmethod
    def of_plain_runs(estimate: Estimate) -> "Quantiles":
        return Quantiles(*estimate, np.full(np.shape(estimate.value), np.nan))

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, self.low, self.high)

    @property
    def is_split(self) -> np.ndarray:
        return ~np.isnan(self.plain_high)

    def last_finding(self, what: str, runs: int) -> Finding:
        """The finding of the last of a curve of quantiles. `what` opens its detail."""
        finding = measured(self.estimate, f"{what}, {source(self.is_split[-1], runs)}.")
        return with_guarantee(finding, self.plain_high[-1]) if self.is_split[-1] else finding


@dataclass
class TailPlan:
    """The deep tails of one study, gathered while it is planned."""

    problem: Problem | Process
    method: Method | None
    choice: SplittingChoice
    jobs: dict[str, TailJob] = field(default_factory=dict, init=False)
    _deltas: dict[str, float] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.choice, bool) and self.choice != "auto":
            raise InputError(f'splitting must be "auto", True or False; got {self.choice!r}.')

    def is_wanted(self, delta: float, runs: int) -> bool:
        """Whether to measure a probability of delta by splitting, and not by so many runs."""
        if self.choice == "auto":
            return stats.needs_splitting(delta, runs)
        return self.choice

    def add(self, name: str, envelope: Envelope, delta: float, *, steps: int, after: int) -> None:
        self._deltas[name] = delta
        self.jobs[name] = TailJob(
            self.problem,
            self.method,
            steps=steps,
            envelope=envelope,
            down_to=max(delta / _DEPTH_MARGIN, _LEAST_DEPTH),
            after=after,
        )

    def add_last_quantiles(self, levels: np.ndarray, *, runs: int, steps: int) -> None:
        """One tail serves all the quantiles of the last gap that need it."""
        deep_levels = levels[self._wanted_levels(levels, runs)]
        if deep_levels.size:
            self.add(_LAST_GAP, lambda k: 1.0, 1 - deep_levels.max(), steps=steps, after=steps - 1)

    def gap_quantiles(
        self, gaps: Gaps, levels: np.ndarray, tails: Mapping[str, DeepTail]
    ) -> tuple[Quantiles, np.ndarray]:
        """Quantiles as (levels, recorded steps), and the levels whose last is by splitting."""
        plain = stats.hide_unresolved(gaps.quantiles(levels), 1 - levels, gaps.runs)
        parts = np.array(Quantiles.of_plain_runs(plain))
        wanted = self._wanted_levels(levels, gaps.runs)
        is_measured = not Rounding.of(gaps.settings).is_reached
        if _LAST_GAP in tails and wanted.any() and is_measured:
            last = Estimate(*(part[wanted, -1] for part in plain))
            parts[:, wanted, -1] = quantiles_by_splitting(
                last, tails[_LAST_GAP], 1 - levels[wanted]
            )
        quantiles = Quantiles(*parts)
        return quantiles, quantiles.is_split[:, -1]

    def found_in(self, results: Mapping[str, Any]) -> dict[str, DeepTail]:
        """The tails at hand: a stored batch may lack any of them.

        They aim deeper than their deltas, but falling short of that margin is no failure.
        """
        return {
            name: dataclasses.replace(results[name], down_to=delta)
            for name, delta in self._deltas.items()
            if name in results
        }

    def crossing(
        self, name: str, bound: Envelope, window: range, tails: Mapping[str, DeepTail]
    ) -> Callable[[Claim, Finding, str], Finding]:
        """What improves on the plain runs' verdict on a bound: its tail, and an exact answer."""

        def improved(claim: Claim, finding: Finding, span: str) -> Finding:
            tail = tails.get(tail_of(name))
            if tail is not None:
                finding = crossing_by_splitting(claim, tail, finding, span=span)
            is_too_rare = stats.needs_splitting(claim.delta or 0, runs=0)
            is_unsettled = is_too_rare and finding.verdict == Verdict.INCONCLUSIVE
            if stats.is_open(claim) and (tail is not None or is_unsettled):
                finding = exact_crossing(
                    self.problem, self.method, bound, window, claim, finding, span=span
                )
            if finding.verdict == Verdict.VIOLATED and tail is not None and tail.routes is not None:
                picture = f"plot.routes(report.results[{tail_of(name)!r}])"
                return stats.with_caveats(finding, f"{picture} shows the way of the rarest runs.")
            return finding

        return improved

    def notes(self, results: Mapping[str, Any]) -> list[str]:
        """Each of the tails' notes once, with their names unless it is true of all."""
        tails = self.found_in(results)
        owners = defaultdict(list)
        for name, tail in tails.items():
            for note in tail.notes:
                owners[note].append(name)
        notes = [
            note if len(names) == len(tails) else f"Of {_listed(names)}: {note}"
            for note, names in owners.items()
        ]
        if missing := [name for name in self.jobs if name not in tails]:
            notes.append(
                f"Splitting has not been run for {_listed(missing)}, so plain runs are used."
            )
        return notes

    def _wanted_levels(self, levels: np.ndarray, runs: int) -> np.ndarray:
        return np.array([0 < level < 1 and self.is_wanted(1 - level, runs) for level in levels])


def tail_of(bound: str) -> str:
    """The name of the job that splits for a bound."""
    return f"tail of {bound}"


def source(is_split: bool, runs: int) -> str:
    """The words that say how a number was found."""
    return "by splitting" if is_split else f"from {runs:,} plain runs"


def with_guarantee(finding: Finding, plain_high: float) -> Finding:
    """A measurement by splitting, with the upper limit that plain runs alone put on it."""
    limit = (
        "give no upper limit" if plain_high == math.inf else f"guarantee at most {plain_high:.4g}"
    )
    finding = dataclasses.replace(finding, plain_high=float(plain_high))
    return stats.with_caveats(finding, f"Splitting may miss a route, and plain runs alone {limit}.")


def crossing_by_splitting(
    claim: Claim, tail: DeepTail, plain: Finding, *, span: str, c: float = 1.0
) -> Finding:
    """The verdict on c times the tail's envelope, unless the plain runs' finding refutes it.

    Only plain runs make it hold: the study's, or those beside the ensembles. Each set misses on
    the upper side with half the allowed probability, so the lower of their limits is taken.

    `span` ends the words "The probability of crossing".
    """
    delta = claim.delta
    assert delta is not None

    def constant(confidence: float) -> Estimate:
        return Estimate(*np.divide(tail.constant(delta, confidence=confidence), c))

    split = stats.judge_probability(
        claim,
        lambda confidence: tail.survival(c, confidence=confidence),
        what=f"The probability of crossing{span}, by splitting",
        constant=constant,
        plain_high=min(plain.high, float(tail.survival(c, splitting=False).high)),
        is_empty=plain.value == 0 and not tail.passages.has_any_beyond(c),
    )
    finding = split
    has_missed_violation = plain.verdict == Verdict.VIOLATED != split.verdict
    if has_missed_violation or plain.low > split.high:
        caveat = "These are plain runs; splitting found fewer crossings."
        finding = stats.with_caveats(plain, caveat)
    # Either kind of run can refute the bound.
    factors = [each.refuting_factor for each in (plain, split) if each.refuting_factor is not None]
    return dataclasses.replace(finding, refuting_factor=min(factors))


def quantiles_by_splitting(
    plain: Estimate, tail: DeepTail, deltas: np.ndarray, is_wanted: np.ndarray | bool = True
) -> Quantiles:
    """The plain runs' 1 - delta quantiles, with the tail's where wanted."""
    confidence = stats.confidence_of_each(len(deltas))
    split = tail.constant(deltas, confidence=confidence)
    beside = tail.constant(deltas, confidence=confidence, splitting=False)
    is_split = is_wanted & prefers_splitting(plain, split)
    found = Quantiles(*split, np.minimum(plain.high, beside.high))
    return Quantiles(*np.where(is_split, found, Quantiles.of_plain_runs(plain)))


def prefers_splitting(plain: Estimate, split: Estimate) -> np.ndarray:
    """False where only the plain runs resolve a quantile, or see more than splitting allows."""
    is_only_plain = np.isnan(split.value) & ~np.isnan(plain.value)
    return ~is_only_plain & (plain.low <= split.high)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
