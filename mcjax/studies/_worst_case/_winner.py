"""Measuring the instance that a search has chosen, on fresh runs and at every step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mcjax import stats
from mcjax.backends import Array
from mcjax.display import formatting
from mcjax.engine import DeepTail, MeanAtEveryStep, Result, Rounding, widened
from mcjax.stats import CONFIDENCE, FALSE_ALARM, Estimate
from mcjax.studies._worst_case._exact import exact_constant, exact_mean
from mcjax.studies._worst_case._outcome import Measurement
from mcjax.studies._worst_case._question import BOUND, Instance, Question, ratios
from mcjax.studies._worst_case._splitting import deep_tail
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._exact_mean import MOST_STEPS, without_negligible_rounding
from mcjax.studies.evidence._gaps import Gaps, ratio_errors
from mcjax.studies.evidence._sampled_mean import MeanGap
from mcjax.studies.evidence._verdicts import EVERY_STEP, GapEvidence
from mcjax.studies.framework._report import known_curve, measured_curve
from mcjax.studies.jobs._contract import Options
from mcjax.studies.jobs._plain import Job, PlainRuns

_EFFORT = 32  # in units of one evaluation's
_EFFORT_OF_A_PICTURE = 4  # of plain runs that are only drawn
_DEPTH_MARGIN = 10  # an upper limit is within delta only where the probability is well below it
_DRAWN_LEVELS = (0.5, 0.99)
_WIDEST_EXACT = 1.5  # the ratio of an exact tail's limits, beyond which runs tell more
_NEGLIGIBLE = 1e-3  # as a rounding error of the ratio
_BOUND_RAISED = (
    "The bound comes near the gap's rounding error. It was raised at those steps, so the ratio "
    "has only a lower limit."
)


class _Constant(NamedTuple):
    """A uniform bound's ratio, as a function of delta and the confidence, and how it was found."""

    estimate: Callable[[float, float], Estimate]
    source: str
    plain_high: float | None = None


def measure(
    question: Question, instance: Instance, key: jax.Array, options: Options
) -> Measurement:
    winner = _Winner(question, instance, key, options)
    with np.errstate(over="ignore"):  # of runs that diverge
        return winner.in_mean() if question.delta is None else winner.uniformly(question.delta)


class _Winner:
    def __init__(
        self, question: Question, instance: Instance, key: jax.Array, options: Options
    ) -> None:
        self._question = question
        self._instance = instance
        self._key = key
        self._options = options
        self._steps = question.record
        self._draft = Draft()
        self._curves = self._draft.curves["gap"]

    def in_mean(self) -> Measurement:
        question = self._question
        problem, method, _ = self._instance
        exact = exact_mean(question, self._instance, math.inf)
        keeps_every_step = exact is None and question.steps <= MOST_STEPS
        runs = question.runs * (_EFFORT if exact is None else _EFFORT_OF_A_PICTURE)
        recorders = {EVERY_STEP: MeanAtEveryStep.for_runs(runs)} if keeps_every_step else {}
        result = self._plain_runs(runs, record=self._steps, recorders=recorders)
        mean = MeanGap.of(result, problem, method, math.inf)
        evidence = GapEvidence(result, mean, None, lambda steps: np.full(len(steps), np.inf))
        self._curves["mean"] = measured_curve("step", self._steps, mean.estimate())

        steps = question.window if exact is not None or keeps_every_step else self._steps
        if exact is None:
            shown, sure = (evidence.sampled_mean(steps, c) for c in (CONFIDENCE, 1 - FALSE_ALARM))
            source = f"from {runs:,} fresh runs"
            self._draft.notes += filter(None, [*evidence.notes(), mean.tail.refusal])
        else:
            shown, sure = without_negligible_rounding(exact), exact
            source = "exactly"
            drawn = exact.value[self._steps - steps[0]]
            self._curves["exact mean"] = known_curve("step", self._steps, drawn, "exact")

        levels = self._instance.levels(steps)
        value, low, high = (ratios(part, levels) for part in shown)
        is_rounding = np.isnan(shown.value)
        high[is_rounding & (high > value.max())] = math.inf
        ratio = Estimate(math.nan if is_rounding.all() else value.max(), low.max(), high.max())
        what = f"The largest mean gap / bound, {source}. It is at step {steps[value.argmax()]:,}"
        return self._measurement(result, ratio, ratios(sure.low, levels).max(), what)

    def uniformly(self, delta: float) -> Measurement:
        question = self._question
        runs = question.runs * (_EFFORT_OF_A_PICTURE if question.needs_splitting else _EFFORT)
        result = self._runs_under_the_bound(runs)
        meets_rounding = self._error_of_ratio(result) > _NEGLIGIBLE
        if meets_rounding:
            self._instance = self._instance.above(Rounding.of(result.settings).gap)
            self._draft.notes.append(_BOUND_RAISED)
            result = self._runs_under_the_bound(runs)
        self._draw_quantiles(Gaps.of(result))

        constant = self._constant(delta, result)
        error = self._error_of_ratio(result)
        ratio = widened(constant.estimate(delta, CONFIDENCE), error)
        if meets_rounding:
            ratio = ratio._replace(high=math.inf)
        # Draws in float32 may add so much to the probability of any event.
        at_most = min(delta + Rounding.of(result.settings).draws, 1 - FALSE_ALARM)
        sure = widened(constant.estimate(at_most, 1 - FALSE_ALARM), error)
        what = f"The 1 - {delta:g} quantile of a run's largest gap / bound, {constant.source}"
        return self._measurement(result, ratio, sure.low, what, constant.plain_high)

    def _constant(self, delta: float, result: Result) -> _Constant:
        question = self._question
        exact = exact_constant(question, self._instance, points=None)
        if exact is not None and exact.high <= _WIDEST_EXACT * exact.low:
            return _Constant(lambda delta, confidence: exact, "by the exact recursion")

        sups = result.sup(BOUND, after=question.after)
        if question.needs_splitting:
            return self._by_splitting(delta, sups)
        return _Constant(
            lambda delta, confidence: stats.quantiles(sups, 1 - delta, confidence=confidence),
            f"from {len(sups):,} fresh runs",
        )

    def _by_splitting(self, delta: float, sups: Array) -> _Constant:
        """A pilot that is unlucky leaves delta unresolved, so there is a second attempt."""

        def attempt(number: int) -> DeepTail:
            key = jax.random.fold_in(self._key, number)
            subject = self._question, self._instance
            return deep_tail(*subject, key, self._options, _EFFORT, _DEPTH_MARGIN)

        def estimate(delta: float, confidence: float) -> Estimate:
            """Plain runs give a lower limit too, and a better one if many of them diverge."""
            each = stats.confidence_of_each(3, confidence)
            plain_low = stats.quantiles(sups, 1 - delta, confidence=each).low
            return Estimate(*np.maximum(tail.constant(delta, confidence=each), plain_low))

        tail = attempt(0)
        if np.isnan(estimate(delta, CONFIDENCE).value):
            tail = attempt(1)
        self._draft.notes += tail.doubts
        plain_high = float(tail.constant(delta, splitting=False).high)
        return _Constant(estimate, "by fresh splitting", plain_high)

    def _runs_under_the_bound(self, runs: int) -> Result:
        record = [self._question.after, *self._steps]
        return self._plain_runs(runs, record=record, envelopes={BOUND: self._instance.bound})

    def _error_of_ratio(self, result: Result) -> float:
        return ratio_errors(Gaps.of(result), BOUND, self._question.after).max()

    def _plain_runs(self, runs: int, *, record: np.ndarray | list, **more: Any) -> Result:
        problem, method, _ = self._instance
        steps = self._question.steps
        job = Job(problem, method, runs=runs, steps=steps, record=[*map(int, record)], **more)
        traced = PlainRuns(job, self._key, self._options)
        self._draft.notes += traced.warnings()
        return traced.run(range(runs))

    def _draw_quantiles(self, gaps: Gaps) -> None:
        levels = np.array(_DRAWN_LEVELS)
        quantiles = stats.hide_unresolved(gaps.quantiles(levels), 1 - levels, gaps.runs)
        for level, *quantile in zip(levels, *quantiles):
            in_window = (part[1:] for part in quantile)
            label = f"quantile {formatting.level(level)}"
            self._curves[label] = measured_curve("step", self._steps, in_window)

    def _measurement(
        self,
        result: Result,
        ratio: Estimate,
        surely_above: float,
        what: str,
        plain_high: float | None = None,
    ) -> Measurement:
        ratio = Estimate(*map(float, ratio))
        levels = self._instance.levels(self._steps)
        self._curves[BOUND] = known_curve("step", self._steps, levels, "bound")
        if 0 < ratio.value < math.inf:
            label = f"{formatting.number(ratio.value, 3)} x bound"
            self._curves[label] = known_curve("step", self._steps, ratio.value * levels, "bound")
        notes = list(dict.fromkeys(self._draft.report(result).notes))
        return Measurement(ratio, float(surely_above), what, notes, self._curves, plain_high)
