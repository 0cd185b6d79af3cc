"""Measuring the instance that a search has chosen, on fresh runs and at every step."""

import math
from collections.abc import Callable

import jax
import numpy as np

from mcjax import stats
from mcjax.display import formatting
from mcjax.engine import DeepTail, MeanAtEveryStep, Result, Rounding, widened
from mcjax.stats import CONFIDENCE, FALSE_ALARM, Estimate
from mcjax.studies._worst_case._exact import exact_constant, exact_mean
from mcjax.studies._worst_case._outcome import Measurement
from mcjax.studies._worst_case._question import BOUND, Instance, Question, ratios
from mcjax.studies._worst_case._splitting import tail_job
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._exact_mean import MOST_STEPS, without_negligible_rounding
from mcjax.studies.evidence._gaps import Gaps, ratio_errors
from mcjax.studies.evidence._sampled_mean import MeanGap
from mcjax.studies.evidence._verdicts import EVERY_STEP, GapEvidence
from mcjax.studies.framework._report import known_curve, measured_curve
from mcjax.studies.jobs._contract import Options
from mcjax.studies.jobs._plain import Job, PlainRuns

_EFFORT = 32  # in units of one evaluation's
_EFFORT_OF_SPLITTING = 16
_EFFORT_OF_A_PICTURE = 4  # of plain runs that are only drawn
_DRAWN_LEVELS = (0.5, 0.99)


def measure(
    question: Question, instance: Instance, key: jax.Array, options: Options
) -> Measurement:
    winner = _Winner(question, instance, key, options)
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
        is_resolved = not np.isnan(shown.value).all()
        ratio = Estimate(value.max() if is_resolved else math.nan, low.max(), high.max())
        what = f"The largest mean gap / bound, {source}. It is at step {steps[value.argmax()]:,}"
        return self._measurement(result, ratio, ratios(sure.low, levels).max(), what)

    def uniformly(self, delta: float) -> Measurement:
        question = self._question
        exact = exact_constant(question, self._instance)
        is_plain = exact is None and not question.needs_splitting
        runs = question.runs * (_EFFORT if is_plain else _EFFORT_OF_A_PICTURE)
        envelopes = {BOUND: self._instance.bound}
        result = self._plain_runs(runs, record=[question.after, *self._steps], envelopes=envelopes)
        gaps = Gaps.of(result)
        self._draw_quantiles(gaps)

        plain_high = None
        if exact is not None:
            source = "exactly"
            shown = sure = exact
        elif is_plain:
            source = f"from {runs:,} fresh runs"
            sups = result.sup(BOUND, after=question.after)
            shown, sure = _limits(
                lambda delta, confidence: stats.quantiles(sups, 1 - delta, confidence=confidence),
                delta,
                result,
            )
        else:
            source = "by fresh splitting"
            tail = self._tail()
            shown, sure = _limits(
                lambda delta, confidence: tail.constant(delta, confidence=confidence), delta, result
            )
            plain_high = float(tail.constant(delta, splitting=False).high)

        error = ratio_errors(gaps, BOUND, question.after).max()
        what = f"The 1 - {delta:g} quantile of a run's largest gap / bound, {source}"
        surely_above = widened(sure, error).low
        return self._measurement(result, widened(shown, error), surely_above, what, plain_high)

    def _plain_runs(self, runs: int, *, record: np.ndarray | list, **more: dict) -> Result:
        problem, method, _ = self._instance
        steps = self._question.steps
        job = Job(problem, method, runs=runs, steps=steps, record=[*map(int, record)], **more)
        traced = PlainRuns(job, self._key, self._options)
        self._draft.notes += traced.warnings()
        return traced.run(range(runs))

    def _tail(self) -> DeepTail:
        job = tail_job(self._question, self._instance, _EFFORT_OF_SPLITTING)
        traced = job.trace(self._key, self._options)
        tail = traced.run(traced.extent.runs)
        self._draft.notes += tail.doubts
        return tail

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


def _limits(
    constant: Callable[[float, float], Estimate], delta: float, result: Result
) -> tuple[Estimate, Estimate]:
    """The estimate to show, and that for a verdict, which allows for draws in float32."""
    at_most = min(delta + Rounding.of(result.settings).draws, 1 - FALSE_ALARM)
    return constant(delta, CONFIDENCE), constant(at_most, 1 - FALSE_ALARM)
