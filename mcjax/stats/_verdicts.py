"""Claims, and the one function that gives a verdict on them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.stats._estimates import CONFIDENCE, Estimate, Estimator, Numbers
from mcjax.stats._findings import (
    Finding,
    Hypothesis,
    MainText,
    Verdict,
    caveat_on,
    explained,
    looseness,
    statements,
)

FALSE_ALARM = 1e-6
_ROUNDING = 1e-12  # by which, relative to a bound, a measurement may exceed it
_NEARLY_ZERO = 1e-6  # a lower limit, relative to the upper, that only rounding made negative


@dataclass(frozen=True, eq=False)
class Claim:
    """The statement that a quantity is at most a bound, with what that statement rests on.

    Attributes:
        bound: A number, or one for each measured point; None if it cannot be evaluated. A
            function of the step must be evaluated at the measured steps before it is judged.
        delta: If given, each run stays within the bound with probability 1 - delta. That is
            judged by counting runs, as `crossing` and `studies.Gaps.crossing` do.
        hypotheses: The conditions under which the claim is made.
        trivial: What the quantity cannot exceed anyway. A bound that is nowhere lower is vacuous.
        proved: False if the proof has a gap.
        source: Where the claim is made, for the finding's detail.
        main_text: For a theorem of an appendix, its `paper` and its `number` in the main text.

    Examples:
        >>> claim = Claim(0.6, hypotheses=[Hypothesis("a chain that mixes", "declared")], trivial=1)
        >>> claim.bound, claim.proved
        (0.6, True)
    """

    bound: ArrayLike | Callable[[Numbers], Numbers] | None
    _: KW_ONLY
    delta: float | None = None
    hypotheses: Sequence[Hypothesis] = ()
    trivial: ArrayLike = math.inf
    proved: bool = True
    source: str = ""
    main_text: MainText | None = None

    def __post_init__(self) -> None:
        if self.delta is not None:
            object.__setattr__(self, "delta", checks.share("delta", self.delta))
        object.__setattr__(self, "hypotheses", tuple(self.hypotheses))
        for hypothesis in self.hypotheses:
            if not isinstance(hypothesis, Hypothesis):
                raise InputError(f"A hypothesis must be a stats.Hypothesis; got {hypothesis!r}.")
            statuses = ["certified", "declared", "unknown", "failed"]
            checks.one_of("A hypothesis' status", hypothesis.status, statuses)


class Splitting(NamedTuple):
    """The further evidence for a verdict by splitting, which can refute a bound but not prove it.

    Attributes:
        plain_high: The upper limit of plain runs, which alone can make the bound hold.
        is_empty: Whether no run at all was found beyond the bound.
    """

    plain_high: float
    is_empty: bool


def judge(
    claim: Claim,
    measure: Estimator,
    *,
    what: str | Sequence[str],
    runs: int,
    confidence: float = CONFIDENCE,
) -> Finding:
    """Give the verdict on a claim about a measured quantity, by the rules of all verdicts.

    Several points are judged as a whole, and the finding shows the one that decides.

    Args:
        claim: The bound, and what it rests on.
        measure: `measure(confidence)` gives the quantity's `Estimate`. It is asked twice, since a
            violation must clear the far wider interval of a false-alarm rate of 1e-6.
        what: The words for the quantity, which open the finding's detail; or those for each point.
        runs: How many runs were measured, from which it tells how many would decide.
        confidence: That of the interval that is reported, and that "holds" must fit in.

    Returns:
        The measurement at the deciding point, with the verdict, its reason and the looseness.

    Examples:
        >>> from mcjax import stats
        >>> samples = np.linspace(0, 1, 1000)
        >>> def measure(confidence):
        ...     return stats.mean(samples, confidence=confidence)
        >>> print(judge(Claim(0.6), measure, what="The mean", runs=1000))
        holds: 0.5 [0.4758, 0.5242] against 0.6. The mean.
    """
    checks.function("measure", measure, "lambda confidence: stats.mean(x, confidence=confidence)")
    if claim.delta is not None and claim.bound is not None:
        raise InputError(
            "A claim with a delta is judged by counting the runs that exceed its bound. "
            "Use stats.crossing, or studies.Gaps.crossing."
        )
    advise = functools.partial(what_would_decide, runs=runs)
    return give_verdict(claim, measure, what=what, advise=advise, confidence=confidence)


def give_verdict(
    claim: Claim,
    measure: Estimator,
    *,
    what: str | Sequence[str],
    advise: Callable[[Estimate, float], str],
    confidence: float,
    splitting: Splitting | None = None,
    is_search: bool = False,
) -> Finding:
    """Every verdict comes from here. With a delta, the measure is the share of runs beyond.

    `advise(estimate, limit)` says why a measurement is inconclusive. If `is_search`, it is that of
    the worst instance found, which can refute a claim about all instances but not prove it.
    """
    value, low, high = map(np.ravel, measure(confidence))
    limit = _limit(claim, len(value))
    allowed = limit + _ROUNDING * np.abs(limit)
    surely_above = np.ravel(measure(1 - FALSE_ALARM).low)
    is_beyond = surely_above > allowed
    is_within = (high <= allowed) & (high < np.inf)
    is_guaranteed = is_within if splitting is None else splitting.plain_high <= allowed
    at = _deciding_point(value, limit, is_beyond, is_within)
    shown = Estimate(float(value[at]), float(low[at]), float(high[at]))
    last = Estimate(value[-1], low[-1], high[-1])

    if needs := caveat_on(claim.hypotheses, "failed"):
        verdict = Verdict.NOT_APPLICABLE
        reason = needs
    elif np.isnan(limit).any():
        verdict = Verdict.INCONCLUSIVE
        reason = "The bound cannot be evaluated."
    elif is_beyond.any():
        verdict = Verdict.VIOLATED
        reason = "The excess is beyond a false-alarm rate of 1e-6."
    elif _is_vacuous(claim):
        verdict = Verdict.VACUOUS
        reason = f"The trivial bound, {np.ravel(claim.trivial)[-1]:.4g}, is better at every point."
    elif is_search:
        verdict = Verdict.NOT_REFUTED
        reason = advise(shown, limit[at])
    elif is_guaranteed.all():
        verdict = Verdict.HOLDS
        reason = f"Plain runs guarantee at most {splitting.plain_high:.4g}." if splitting else ""
    elif splitting is not None and (is_within.all() or splitting.is_empty):
        verdict = Verdict.NOT_REFUTED
        reason = (
            "Splitting found no violation, but may have missed a route. "
            f"Plain runs alone guarantee only that it is at most {splitting.plain_high:.4g}."
        )
    else:
        verdict = Verdict.INCONCLUSIVE
        reason = advise(shown, limit[at])

    bound = None if np.isnan(limit[at]) else float(limit[at])
    # delta over a share of runs would say nothing of how far the bound could be lowered.
    has_looseness = bound is not None and claim.delta is None
    finding = Finding(
        *shown,
        bound=bound,
        looseness=_resolved_looseness(limit[at], shown) if has_looseness else None,
        verdict=verdict,
        hypotheses=tuple(claim.hypotheses),
        proved=claim.proved,
        last_looseness=_resolved_looseness(limit[-1], last) if has_looseness else None,
        refuting_factor=_least_factor(allowed, surely_above) if has_looseness else None,
        plain_high=None if splitting is None else splitting.plain_high,
        source=claim.source,
        main_text=claim.main_text,
    )
    return explained(finding, np.broadcast_to(what, len(value))[at], reason)


def refuting_factor(bound: ArrayLike, quantile: Estimator) -> float:
    """By how much a bound that has a delta must be divided for these runs to violate it.

    `quantile` measures the 1 - delta quantile at each point. Too many runs exceed a bound exactly
    when it is below that quantile's lower limit.
    """
    return _least_factor(bound, quantile(1 - FALSE_ALARM).low)


def judge_exact(claim: Claim, value: float, *, what: str) -> Finding:
    """The verdict on a value that has no sampling error."""
    return judge(claim, lambda confidence: Estimate(value, value, value), what=what, runs=1)


def judge_search(ratio: Estimator, *, what: str) -> Finding:
    """The verdict on a bound for all instances, from the ratio of the worst that was found."""

    def advise(estimate: Estimate, limit: float) -> str:
        return "The search found no sure violation, but may have missed a worse instance."

    return give_verdict(
        Claim(1.0), ratio, what=what, advise=advise, confidence=CONFIDENCE, is_search=True
    )


def is_open(claim: Claim) -> bool:
    """Whether the claim could hold: it applies, can be evaluated and is not vacuous."""
    applies = not statements(claim.hypotheses, "failed")
    return applies and claim.bound is not None and not _is_vacuous(claim)


def _resolved_looseness(bound: float, measurement: Estimate) -> float | None:
    """None if the interval leaves the measurement's size or its sign open."""
    value, low, high = measurement
    is_unbounded = high == math.inf and value < math.inf
    has_either_sign = high > 0 and low < -_NEARLY_ZERO * high
    if math.isnan(value) or is_unbounded or has_either_sign:
        return None
    return looseness(bound, value)


def _least_factor(bound: ArrayLike, surely_above: ArrayLike) -> float:
    """The least ratio of a bound to a lower limit. An unknown limit refutes nothing."""
    factors = [looseness(*point) for point in np.broadcast(bound, surely_above)]
    return float(np.fmin.reduce(factors, initial=math.inf))


def _limit(claim: Claim, points: int) -> np.ndarray:
    """What the measurement may not exceed at each point; NaN if that is not known."""
    if claim.bound is None:
        return np.full(points, np.nan)
    if callable(claim.bound):
        raise InputError("The claim's bound is a function. Evaluate it at the measured steps.")
    if claim.delta is not None:
        return np.full(points, claim.delta)
    bound = checks.real_array("The claim's bound", claim.bound).ravel()
    if len(bound) not in (1, points):
        raise InputError(
            f"The claim's bound must be one number, or one for each of the {points} measured "
            f"points; got {len(bound)}."
        )
    return np.broadcast_to(bound, points)


def _is_vacuous(claim: Claim) -> bool:
    trivial = checks.real_array("The claim's trivial bound", claim.trivial).ravel()
    bound = np.ravel(np.asarray(claim.bound, float))
    if 1 not in (len(trivial), len(bound)) and len(trivial) != len(bound):
        raise InputError(
            f"The claim's trivial bound must be one number, or one for each of the bound's "
            f"{len(bound)}; got {len(trivial)}."
        )
    return bool(np.all(bound >= trivial))


def _deciding_point(
    value: np.ndarray, limit: np.ndarray, is_beyond: np.ndarray, is_within: np.ndarray
) -> int:
    """The point to show: of those with the worst verdict, the last with the largest ratio."""
    if is_beyond.any():
        candidates = is_beyond
    elif is_within.all():
        candidates = is_within
    else:
        candidates = ~is_within
    with np.errstate(divide="ignore", invalid="ignore"):
        share_of_limit = np.nan_to_num(value / np.abs(limit), nan=-np.inf)
    return max(
        np.flatnonzero(candidates).tolist(), key=lambda point: (share_of_limit[point], point)
    )


def what_would_decide(estimate: Estimate, limit: float, runs: int) -> str:
    """Advice for a measurement whose interval narrows as the square root of the runs."""
    value, low, high = estimate
    if not math.isfinite(value):
        return "The measurement is not finite."
    half_width = max(high - value, value - low)
    if not math.isfinite(half_width):
        return "There is no interval: the runs are too few or too alike, or their tail index low."
    margin = abs(limit - value)
    if margin < half_width / 10 or margin == 0:
        if half_width > abs(limit) / 2 > 0:
            return "The interval is too wide to say how near the bound is. Take more runs."
        return f"The bound is tight to within {margin + half_width:.2g}."
    # A violation must clear an interval about twice as wide as that of a confirmation.
    needed = runs * (half_width / margin) ** 2 * (4 if value > limit else 1)
    to_one_digit = float(f"{1.5 * max(needed, runs):.1g}")
    return f"About {to_one_digit:,.0f} runs would decide."
