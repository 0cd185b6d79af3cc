"""Verdicts on bounds."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mcjax.stats._estimates import CONFIDENCE, Estimate

FALSE_ALARM = 1e-6


class Verdict(enum.StrEnum):
    """The first that fits is given. Each equals its text: `verdict == "holds"`."""

    NOT_APPLICABLE = "not applicable"
    VIOLATED = "violated"
    VACUOUS = "vacuous"
    HOLDS = "holds"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Hypothesis:
    """A condition of a theorem, with its numbers, and what is known of it."""

    statement: str
    status: Literal["certified", "declared", "unknown", "failed"]


def checked(holds: Any, statement: str) -> Hypothesis:
    return Hypothesis(statement, "certified" if holds else "failed")


@dataclass(frozen=True)
class Finding:
    """A measurement with its interval and, if it tests a bound, the verdict.

    Attributes:
        looseness: How many times the bound exceeds what was measured.
        detail: What was measured, and why the verdict is what it is.
        proved: False for a bound whose proof has a gap; its violation would be a discovery.
    """

    value: float
    low: float
    high: float
    detail: str = ""
    bound: float | None = None
    looseness: float | None = None
    verdict: Verdict | None = None
    hypotheses: tuple[Hypothesis, ...] = ()
    proved: bool = True

    def __str__(self) -> str:
        text = f"{self.value:.4g}"
        if self.low != self.high:
            text += f" [{self.low:.4g}, {self.high:.4g}]"
        if self.bound is not None:
            text += f" against {self.bound:.4g}"
        text = f"{text}. {self.detail}".strip()
        return f"{self.verdict}: {text}" if self.verdict else text


def measured(estimate: Estimate | float, detail: str) -> Finding:
    """A finding without a bound; of a curve, its last point."""
    numbers = estimate if isinstance(estimate, Estimate) else [estimate] * 3
    value, low, high = (float(np.ravel(number)[-1]) for number in numbers)
    return Finding(value, low, high, detail)


def judge(
    estimate: Callable[[float], Estimate],
    bound: Any,
    *,
    what: str,
    runs: int,
    hypotheses: Sequence[Hypothesis] = (),
    vacuous: str = "",
    proved: bool = True,
    confidence: float = CONFIDENCE,
) -> Finding:
    """Compare a measurement, given as a function of the confidence, with an upper bound.

    Arrays are judged as a whole, and the finding shows the point that decides. `vacuous` says why
    the bound is no better than a trivial one, if it is not.
    """
    value, low, high = map(np.ravel, estimate(confidence))
    bound = np.broadcast_to(np.ravel(np.nan if bound is None else bound), value.shape)
    beyond = np.ravel(estimate(1 - FALSE_ALARM).low) > bound + 1e-12 * np.abs(bound)
    undecided = ~(high <= bound + 1e-12 * np.abs(bound)) | (high == np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        use = np.nan_to_num(value / np.abs(bound), nan=-np.inf)
    deciding = beyond if beyond.any() else undecided if undecided.any() else ~beyond
    at = max(np.flatnonzero(deciding), key=lambda index: (use[index], index))

    named = lambda status: "; ".join(h.statement for h in hypotheses if h.status == status)
    if named("failed"):
        verdict, why = Verdict.NOT_APPLICABLE, f"It needs: {named('failed')}."
    elif np.isnan(bound).any():
        verdict, why = Verdict.INCONCLUSIVE, "The bound cannot be evaluated."
    elif beyond.any():
        verdict, why = Verdict.VIOLATED, "The excess is beyond a false-alarm rate of 1e-6."
    elif vacuous:
        verdict, why = Verdict.VACUOUS, vacuous
    elif not undecided.any():
        verdict, why = Verdict.HOLDS, ""
    else:
        verdict = Verdict.INCONCLUSIVE
        why = _undecided(value[at], low[at], high[at], bound[at], runs)
    if named("unknown") and verdict != Verdict.NOT_APPLICABLE:
        why += f" Conditional on: {named('unknown')}."
    if named("declared") and verdict == Verdict.VIOLATED:
        why += f" Check what was declared: {named('declared')}."
    if not proved:
        why += " The proof of this bound has a gap."
    has_bound = not np.isnan(bound[at])
    return Finding(
        float(value[at]),
        float(low[at]),
        float(high[at]),
        f"{what}. {why.strip()}".strip(),
        float(bound[at]) if has_bound else None,
        looseness(bound[at], value[at]) if has_bound else None,
        verdict,
        (*hypotheses,),
        proved,
    )


def judge_surely(value: Any, bound: Any, *, what: str, **verdict: Any) -> Finding:
    """The verdict on a value that has no sampling error."""
    return judge(lambda _: Estimate(value, value, value), bound, what=what, runs=1, **verdict)


def looseness(bound: float, value: float) -> float:
    return float(bound) / float(value) if value > 0 else math.inf


def _undecided(value: float, low: float, high: float, bound: float, runs: int) -> str:
    if not math.isfinite(value):
        return "The measurement is not finite."
    margin, half = abs(bound - value), max(high - value, value - low)
    if not math.isfinite(half):
        return "The runs are too few, or too alike, for an interval."
    if margin < half / 10:
        return f"The bound is tight to within {margin + half:.2g}."
    # A violation must clear an interval about twice as wide as that of a confirmation.
    needed = runs * (half / margin) ** 2 * (4 if value > bound else 1)
    return f"About {float(f'{1.5 * max(needed, runs):.1g}'):,.0f} runs would decide."
