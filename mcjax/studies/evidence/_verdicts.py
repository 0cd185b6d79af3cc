"""Measuring the gap for the verdict on a claim about it, in mean or uniformly in time."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcjax import stats
from mcjax.core import Method, Problem, Process
from mcjax.engine import DeepTail, MeanAtEveryStep, Recorders, Result, Rounding
from mcjax.stats import (
    CONFIDENCE,
    FALSE_ALARM,
    Claim,
    Estimate,
    Finding,
    Hypothesis,
    Verdict,
    judge,
)
from mcjax.studies.evidence._bounds import Ceiling, against_ceiling, bound_at, uniform_claim
from mcjax.studies.evidence._deep_tails import TailPlan
from mcjax.studies.evidence._exact_mean import (
    MOST_STEPS,
    ExactMean,
    has_exact_mean,
    measurement_text,
    without_negligible_rounding,
)
from mcjax.studies.evidence._gaps import (
    Gaps,
    rounding_advice,
    unless_rounding_decides,
    with_last_looseness,
)
from mcjax.studies.evidence._sampled_mean import MeanGap

_NEAR_ROUNDING = "The exact mean cannot be told from the bound in float64."
_NOT_KEPT = (
    "It is within the bound there, but the mean was not kept at the other steps. That takes "
    f"every_step=True, at most {MOST_STEPS:,} steps, and a batch begun with both."
)
EVERY_STEP = "gap"  # the name of a recorder


def recorders_for_means(
    problem: Problem | Process, method: Method | None, *, runs: int, steps: int
) -> Recorders:
    """The recorders for a verdict on the mean at every step, if that is affordable."""
    if steps > MOST_STEPS or has_exact_mean(problem, method, steps, runs):
        return {}
    return {EVERY_STEP: MeanAtEveryStep.for_runs(runs)}


@dataclass(frozen=True, eq=False)
class GapEvidence:
    """The runs and the exact mean, from which it gives verdicts on claims about the gap.

    Attributes:
        result: The runs.
        mean: Their mean at the recorded steps.
        exact_mean: The exact one at every step, up to the horizon or as far as it is affordable.
        ceiling: Gives, for an array of steps, the levels that the gap surely stays below. They
            take the place of a claim's own trivial bound.
    """

    result: Result
    mean: MeanGap
    exact_mean: ExactMean | None
    ceiling: Ceiling

    def notes(self) -> list[str]:
        """The notes on this evidence that apply to every claim."""
        notes = []
        if self._is_ever_negative:
            notes.append(f"The gap falls to {self._least_gap:.4g}, so f* is too high.")
        if self.mean.tail.caution and not self.is_exact:
            notes.append(self.mean.tail.caution)
        if self.missed_steps.size:
            notes.append(
                f"The runs miss the exact mean, first at step {self.missed_steps[0]:,}: it is "
                "carried by events too rare for them. Verdicts use the exact mean."
            )
        return notes

    @property
    def is_exact(self) -> bool:
        """Whether the mean is known exactly up to the horizon."""
        return self._last_exact_step == self.result.horizon

    @cached_property
    def missed_steps(self) -> np.ndarray:
        """The recorded steps at which the exact mean is surely outside the runs' interval."""
        steps = self.result.steps[self.result.steps <= self._last_exact_step]
        if self.exact_mean is None:
            return steps
        exact = self.exact_mean.at(steps)
        value, low, high = (part[: len(steps)] for part in self._recorded_mean(1 - FALSE_ALARM))
        rounding = 1 + self._relative_rounding  # of the runs, which stall at some level too
        is_below = exact.high * rounding + 1e-13 * np.maximum.accumulate(exact.value) < low
        is_above = exact.low > high * rounding
        has_diverged = value == np.inf  # and so stays +inf
        return steps[(is_below | is_above) & ~has_diverged]

    def finding(
        self,
        name: str,
        claim: Claim,
        deep: TailPlan | None = None,
        tails: Mapping[str, DeepTail] | None = None,
    ) -> Finding:
        """The verdict on a claim whose bound is a function of k.

        A claim with a delta must also have been the envelope of this name.
        """
        if self._is_ever_negative:
            statement = f"a gap that is never negative (it falls to {self._least_gap:.4g})"
            hypotheses = (*claim.hypotheses, Hypothesis(statement, "failed"))
            claim = dataclasses.replace(claim, hypotheses=hypotheses)
        if (delta := claim.delta) is None:
            return self._in_mean(name, claim)
        if not callable(claim.bound):
            return judge(
                claim,
                lambda confidence: self._last_quantile(delta, confidence),
                what=f"The {1 - delta:.15g} quantile of the gap at step {self.result.horizon:,}",
                runs=len(self.result.runs),
            )
        (last_bound,) = bound_at([self.result.horizon], name, claim.bound)
        bound = claim.bound
        sups = self.result.sup(name)
        claim = uniform_claim(
            name, claim, self.ceiling, self._window, self.result.steps, bool(np.any(sups > 1))
        )
        span = f" it within {self.result.horizon:,} steps"
        finding = stats.judge_sups(claim, sups, span=span)
        if deep is not None:
            finding = deep.crossing(name, bound, self._window, tails or {})(claim, finding, span)
        gaps = Gaps.of(self.result)
        finding = unless_rounding_decides(finding, claim, gaps, name, after=0)
        return with_last_looseness(finding, gaps, last_bound, delta)

    @property
    def _window(self) -> range:
        return range(1, self.result.horizon + 1)

    def _last_quantile(self, delta: float, confidence: float) -> Estimate:
        last_gaps = self.result["gap"][:, -1]
        quantile = stats.quantiles(last_gaps, 1 - delta, confidence=confidence)
        return stats.hide_unresolved(self._rounding.widened(quantile), delta, len(last_gaps))

    def _in_mean(self, name: str, claim: Claim) -> Finding:
        applies = not stats.statements(claim.hypotheses, "failed")
        steps = self._mean_steps if applies and callable(claim.bound) else self.result.steps
        levels = bound_at(steps, name, claim.bound) if callable(claim.bound) else claim.bound
        bound = np.broadcast_to(np.asarray(levels, float), steps.shape)  # NaN for None
        trivial = self.ceiling(steps)
        means = {each: self._mean(steps, bound, each) for each in (CONFIDENCE, 1 - FALSE_ALARM)}
        places = _deciding_places(bound, trivial, *means.values())

        span = self._span(steps)
        choice = "" if claim.bound is None else f", which fares worst of {span}"
        finding = judge(
            dataclasses.replace(
                claim,
                bound=None if claim.bound is None else bound[places],
                trivial=trivial[places],
            ),
            lambda confidence: Estimate(*(part[places] for part in means[confidence])),
            what=[self._name_of_mean(step, choice) for step in steps[places]],
            runs=len(self.result.runs),
        )
        if reason := self._why_undecided(name, claim, finding, steps):
            return stats.inconclusive(finding, f"The mean gap, of {span}", reason)
        return finding

    def _why_undecided(self, name: str, claim: Claim, finding: Finding, steps: np.ndarray) -> str:
        """Why a bound on the mean is inconclusive; empty if it is not, or only lacks runs."""
        skips_steps = len(steps) < self.result.horizon
        if finding.verdict == Verdict.HOLDS and skips_steps:
            return _NOT_KEPT
        if finding.verdict == Verdict.VACUOUS and skips_steps:
            at_step = against_ceiling(name, claim, self.ceiling, self._window, self.result.steps)
            return _NOT_KEPT if stats.is_open(at_step) else ""
        if finding.verdict != Verdict.INCONCLUSIVE or claim.bound is None:
            return ""
        if self.is_exact:
            return _NEAR_ROUNDING
        if np.isnan(finding.value):
            return rounding_advice(self._rounding)
        return self.mean.tail.refusal

    @property
    def _last_exact_step(self) -> int:
        return -1 if self.exact_mean is None else self.exact_mean.last_step

    @property
    def _sampled_steps(self) -> np.ndarray:
        """The steps at which the runs give the mean."""
        has_every_step = EVERY_STEP in self.result.moments
        return np.arange(1, self.result.horizon + 1) if has_every_step else self.result.steps

    @cached_property
    def _mean_steps(self) -> np.ndarray:
        """The steps at which the mean is known: exactly at first, and then from the runs."""
        later = self._sampled_steps[self._sampled_steps > self._last_exact_step]
        return np.r_[np.arange(1, self._last_exact_step + 1), later]

    def _mean(self, steps: np.ndarray, bound: np.ndarray, confidence: float) -> Estimate:
        """The mean at some of `_mean_steps`."""
        is_exact = steps <= self._last_exact_step
        sampled = self.sampled_mean(steps[~is_exact], confidence)
        if self.exact_mean is None:
            return Estimate(*sampled)
        exact = _beside_bound(self.exact_mean.at(steps[is_exact]), bound[is_exact])
        return Estimate(*map(np.concatenate, zip(exact, sampled)))

    def sampled_mean(self, steps: np.ndarray, confidence: float) -> Estimate:
        """The runs' mean at some steps where they give it, with limits that hold at once."""
        result = self.result
        if np.isin(steps, result.steps).all():
            places = np.searchsorted(result.steps, steps)
            return Estimate(*(part[places] for part in self._recorded_mean(confidence)))
        side = stats.error_per_side(confidence, len(steps))
        value, low, high = stats.mean_of_moments(
            result.moments[EVERY_STEP].columns(steps - 1), side
        )
        # A run may diverge with a finite gap, which only the recorded steps show.
        is_lost = np.isin(steps, result.steps[np.isinf(result["gap"]).any(axis=0)])
        mean = Estimate(*np.where(is_lost, np.inf, [value, np.maximum(low, 0), high]))
        return self._allowing_for_unseen(self.mean.trusted(mean), side)

    def _recorded_mean(self, confidence: float) -> Estimate:
        side = stats.error_per_side(confidence, len(self.result.steps))
        return self._allowing_for_unseen(self.mean.estimate(confidence), side)

    def _allowing_for_unseen(self, mean: Estimate, side: float) -> Estimate:
        """However alike the runs are, an event that none of them met could have the gap 0."""
        least_share_of_the_seen = side ** (1 / len(self.result.runs))
        return mean._replace(low=np.fmin(mean.low, mean.value * least_share_of_the_seen))

    def _span(self, steps: np.ndarray) -> str:
        """Words for the steps at which a mean is judged."""
        horizon = self.result.horizon
        consecutive = np.count_nonzero(steps == np.arange(1, len(steps) + 1))
        if consecutive == horizon:
            return f"all steps up to {horizon:,}"
        if len(steps) == len(self.result.steps):
            return f"{len(steps)} recorded steps up to {horizon:,}"
        return f"all steps up to {consecutive:,} and the recorded ones up to {horizon:,}"

    def _name_of_mean(self, step: int, choice: str) -> str:
        """Words for the mean at a step. Beside an exact one stands the nearest measurement."""
        if step > self._last_exact_step:
            return f"The mean gap at step {step:,}{choice}"
        place = np.abs(self.result.steps - step).argmin()
        sampled = measurement_text(Estimate(*(part[place] for part in self._reported_mean)))
        return (
            f"The exact mean gap at step {step:,}{choice}; the runs measure {sampled} at step "
            f"{self.result.steps[place]:,}"
        )

    @cached_property
    def _reported_mean(self) -> Estimate:
        return self._recorded_mean(CONFIDENCE)

    @property
    def _is_ever_negative(self) -> bool:
        gaps = np.asarray(self.result["gap"])
        largest = gaps.max(where=np.isfinite(gaps), initial=0)
        return bool(self._least_gap < -self._relative_rounding * largest - self._rounding.gap)

    @property
    def _least_gap(self) -> float:
        between = [moments.least.min() for moments in self.result.moments.values()]
        return float(min([self.result["gap"].min(), *between]))

    @cached_property
    def _rounding(self) -> Rounding:
        return Rounding.of(self.result.settings)

    @property
    def _relative_rounding(self) -> float:
        return float(np.finfo(self.result["gap"].dtype).eps) ** 0.5


def _beside_bound(exact: Estimate, bound: np.ndarray) -> Estimate:
    """The exact mean, which equals the bound where only negligible rounding parts them."""
    shown = without_negligible_rounding(exact)
    is_equal = (shown.low == shown.high) & (exact.low <= bound) & (bound <= exact.high)
    return Estimate(*(np.where(is_equal, bound, part) for part in shown))


def _deciding_places(bound: np.ndarray, trivial: np.ndarray, *means: Estimate) -> np.ndarray:
    """The few steps that give the same finding as all of them: the worst by each measure."""
    places = {len(bound) - 1}
    with np.errstate(all="ignore"):
        for level in (trivial, *(part for mean in means for part in mean)):
            for excess in (level / np.abs(bound), level - bound):
                latest_first = np.where(np.isnan(excess), -np.inf, excess)[::-1]
                places.add(len(bound) - 1 - int(latest_first.argmax()))
    return np.array(sorted(places))
