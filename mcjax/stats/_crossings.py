"""How often runs ever cross an envelope."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from mcjax import _checks
from mcjax._errors import InputError
from mcjax.stats._estimates import CONFIDENCE, Estimate, as_samples, tail
from mcjax.stats._quantiles import interpolate, upper_rank
from mcjax.stats._verdicts import Finding, Hypothesis, judge, looseness


def clopper_pearson(count: Any, runs: int, confidence: float) -> Estimate:
    count = np.asarray(count, np.float64)
    side = tail(confidence, count.size)
    low = np.where(count > 0, special.betaincinv(count, runs - count + 1, side), 0)
    high = np.where(count < runs, special.betainccinv(count + 1, runs - count, side), 1)
    return Estimate(count[()] / runs, low[()], high[()])


def crossing(
    sups: Any,
    delta: float,
    *,
    hypotheses: Sequence[Hypothesis] = (),
    confidence: float = CONFIDENCE,
) -> Finding:
    """The share of runs that ever cross an envelope, and whether it is at most `delta`.

    `sups` is `result.sup(name)`: a run crosses if its value exceeds 1. The interval is
    Clopper-Pearson's. The looseness is the factor by which the envelope could be lowered.

    >>> crossing(np.full(1000, 0.5), delta=0.05).verdict
    <Verdict.HOLDS: 'holds'>
    """
    return judge_crossing(sups, delta, hypotheses=hypotheses, confidence=confidence)


def judge_crossing(sups: Any, delta: float, *, span: str = "", **verdict: Any) -> Finding:
    sups, delta = _per_run(sups), _checks.share("delta", delta)
    quantile = interpolate(np.sort(sups), np.array(1 - delta))
    return judge_count(int((sups > 1).sum()), len(sups), delta, quantile, span=span, **verdict)


def judge_count(
    count: int, runs: int, delta: float, quantile: float, *, span: str = "", **verdict: Any
) -> Finding:
    estimate = lambda confidence: clopper_pearson(count, runs, confidence)
    what = f"{count:,} of {runs:,} runs cross{span}"
    finding = judge(estimate, delta, what=what, runs=runs, **verdict)
    return dataclasses.replace(finding, looseness=looseness(1, quantile))


def calibrate(sups: Any, delta: float, *, confidence: float = CONFIDENCE) -> float:
    """An upper confidence limit on the least c for which c * envelope holds w.p. 1 - delta.

    It speaks only of the window of `sups`, and must be tested on other runs or another window.
    """
    sups, delta = _per_run(sups), _checks.share("delta", delta)
    rank = upper_rank(len(sups), 1 - delta, 2 * tail(confidence))
    if rank == len(sups):
        raise InputError(
            f"Calibrating at delta = {delta:g} takes at least "
            f"{runs_to_calibrate(delta, confidence):,} runs; got {len(sups):,}."
        )
    return float(np.partition(sups, rank)[rank])


def runs_to_calibrate(delta: float, confidence: float = CONFIDENCE) -> int:
    return math.ceil(math.log(1 - confidence) / math.log1p(-delta))


def _per_run(sups: Any) -> np.ndarray:
    sups = as_samples(sups)
    if sups.ndim != 1:
        raise InputError(f"sups must be one number a run, as from result.sup; got {sups.shape}.")
    return sups
