"""How the constant of a high-probability bound grows as delta falls."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcjax import stats
from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process
from mcjax.engine import DeepTail, Envelope
from mcjax.stats import UNRESOLVED, Estimate, Finding, Growth, GrowthClass, measured
from mcjax.studies.evidence._deep_tails import (
    Quantiles,
    SplittingChoice,
    TailPlan,
    quantiles_by_splitting,
    source,
    with_guarantee,
)
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._gaps import Gaps
from mcjax.studies.framework._report import Report, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.framework._subject import RateChoice, method_of, rate_of
from mcjax.studies.jobs._plain import Job

_RATE = "rate"
_TAIL = "tail"
_FEWEST_LEVELS = 9
_MOST_LEVELS = 41
_SO_FAR = " on the routes that splitting found, and perhaps faster on others"


@Study
def tail_growth(
    problem: Problem | Process,
    method: Method | None = None,
    *,
    runs: int,
    steps: int,
    deltas: Sequence[float] = (1e-1, 1e-2, 1e-3),
    after: int = 0,
    envelope: Envelope | None = None,
    splitting: SplittingChoice = "auto",
    rate: RateChoice = "expected",
) -> Plan:
    """The 1 - delta quantile c of the largest gap_k / envelope(k) over after < k <= steps.

    "quantile" is c at the least delta. Over the range of the deltas that is resolved, "slope" is
    its growth per unit of log(1/delta), and "exponent" the p of c = a + b log(1/delta)^p; the usual
    high-probability bounds allow p = 1. "growth" says in words whether c grows like log(1/delta), a
    higher power of it or a power of 1/delta, or that the range cannot tell. An unresolved value is
    NaN. In a batch this study can run in summary mode.

    Splitting may miss a route, so the true c may be larger than it finds, and grow faster. A
    finding by splitting has the upper limit of plain runs in `plain_high`.

    Args:
        problem: A `Problem`, or a `Process` that observes a "gap".
        method: The update rule; by default, a ready problem's own.
        runs: How many independent runs to make.
        steps: The samples that each run uses.
        deltas: The probabilities of failure. The growth is fitted from the largest to the least.
        after: The last step that is left out.
        envelope: A function of k. By default it is the method's `expected_rate`, which for SGD's
            last iterate is 1 / (k+k0)^b. Without one, as for a Process or an average that begins
            later than `after`, it is 1/k, and a note says so.
        splitting: Whether to use `deep_tail`. "auto" does if the least delta is below 1e-3 and
            below 10 / runs.
        rate: The default envelope. "step size" takes 1 / (k+k0)^b from a step size of the form
            a / (k+k0)^b, in place of the expected rate.

    Returns:
        A report with those findings, and the curve of c against delta.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.sticky(2, 0.8), [1, 1], [1, -1])
        >>> method = mcjax.sgd(mcjax.schedules.harmonic(a=2, k0=10))
        >>> options = dict(key=jax.random.key(0), runs=1000, steps=100)
        >>> report = tail_growth(problem, method, **options, deltas=[0.5, 0.02])
        >>> report["slope"].low > 0
        True
    """
    method = method_of(problem, method)
    steps = checks.count("steps", steps)
    after = checks.count("after", after, least=0, most=steps - 1)
    falling = np.unique([checks.share("A delta", delta) for delta in deltas])[::-1]
    if len(falling) < 2:
        raise InputError(f"deltas must hold at least two values; got {deltas}.")
    notes = []
    if envelope is None:
        scale = rate_of(method, after, rate)
        envelope = scale.function
        if not scale.is_expected:
            notes.append(f"No expected_rate is used here, so the envelope is c{scale.formula}.")
    checks.function("envelope", envelope, "lambda k: 1 / (k + 100)")

    envelopes = {_RATE: envelope}
    job = Job(problem, method, runs=runs, steps=steps, record=[after, steps], envelopes=envelopes)
    deep = TailPlan(problem, method, splitting)
    if deep.is_wanted(falling[-1], job.runs):
        deep.add(_TAIL, envelope, falling[-1], steps=steps, after=after)

    def conclude(results: Mapping[str, Any]) -> Report:
        gaps = Gaps.of(results["gap"])
        tail = deep.found_in(results).get(_TAIL)
        draft = Draft(notes=[*notes, *deep.notes(results)])

        def quantiles_at(deltas: np.ndarray) -> Quantiles:
            is_ample = np.array([stats.is_resolved(delta, gaps.runs, "ample") for delta in deltas])
            is_wanted = ~is_ample | (splitting is True)
            return _quantiles(gaps, tail, deltas, is_wanted, after)

        quantiles = quantiles_at(falling)
        curve = measured_curve("log(1/delta)", -np.log(falling), quantiles)
        draft.curves["uniform quantile"]["every step"] = curve
        what = f"The uniform quantile at delta = {falling[-1]:g}"
        draft.findings["quantile"] = quantiles.last_finding(what, gaps.runs)
        if (unresolved := falling[np.isnan(quantiles.value)]).size:
            listed = ", ".join(f"{delta:g}" for delta in unresolved)
            draft.notes.append(f"The quantile is unresolved at delta = {listed}.")

        spread = _spread_between(falling[0], falling[-1])
        band = quantiles_at(spread)
        is_resolved = np.isfinite(band.estimate).all(axis=0)
        resolved = Quantiles(*(part[is_resolved] for part in band))
        draft.findings |= _growth_findings(-np.log(spread[is_resolved]), resolved, gaps.runs)
        return draft.report(results["gap"])

    return Plan({"gap": job, **deep.jobs}, conclude, takes_summaries=True)


def _quantiles(
    gaps: Gaps, tail: DeepTail | None, deltas: np.ndarray, is_wanted: np.ndarray, after: int
) -> Quantiles:
    """The quantiles with a simultaneous band."""
    plain = gaps.sup_quantiles(_RATE, 1 - deltas, after=after)
    plain = stats.hide_unresolved(plain, deltas, gaps.runs, "precise")
    if tail is None or np.isnan(gaps.sup_quantiles(_RATE, 1, after=after).value):
        return Quantiles.of_plain_runs(plain)
    return quantiles_by_splitting(plain, tail, deltas, is_wanted)


def _spread_between(largest: float, least: float) -> np.ndarray:
    """About three deltas to a decade: the user's own may be too few to show a curvature."""
    levels = round(3 * math.log10(largest / least)) + 1
    return np.geomspace(largest, least, min(max(levels, _FEWEST_LEVELS), _MOST_LEVELS))


def _growth_findings(logs: np.ndarray, quantiles: Quantiles, runs: int) -> dict[str, Finding]:
    band = quantiles.estimate
    how = source(bool(quantiles.is_split.any()), runs)
    is_unconfirmed = np.any(quantiles.high < quantiles.plain_high)
    too_few = "Too little of the deltas' range has a resolved, finite quantile."
    findings = {
        "slope": measured(UNRESOLVED, too_few),
        "exponent": measured(UNRESOLVED, too_few),
        "growth": measured(UNRESOLVED, f"{GrowthClass.UNDECIDED}. {too_few}"),
    }
    if len(logs) >= 2:
        detail = f"Its growth per unit of log(1/delta), {_span(logs)}, {how}."
        findings["slope"] = measured(_slope_between_ends(logs, band), detail)
    if len(logs) >= stats.LEAST_LEVELS:
        growth = stats.growth(logs, band)
        where = f"{_span(growth.logs)}, {how}"
        findings["exponent"] = _exponent_finding(growth, where)
        findings["growth"] = _class_finding(growth, where, _SO_FAR if is_unconfirmed else "")
    if is_unconfirmed:
        return {name: with_guarantee(finding, math.inf) for name, finding in findings.items()}
    return findings


def _exponent_finding(growth: Growth, where: str) -> Finding:
    if growth.log_power is None:
        return measured(UNRESOLVED, f"No a + b log(1/delta)^p fits, {where}.")
    return measured(growth.log_power, f"The p of a + b log(1/delta)^p, {where}.")


def _class_finding(growth: Growth, where: str, scope: str) -> Finding:
    """The growth in words, with the exponent of the family that it belongs to."""
    kind = growth.growth_class
    if kind == GrowthClass.UNDECIDED:
        return measured(UNRESOLVED, f"{kind}, {where}. {_why_undecided(growth)}")
    if kind == GrowthClass.POWER_OF_DELTA:
        assert growth.delta_power is not None
        return measured(growth.delta_power, f"{kind}{scope}: the q of a + b delta^-q, {where}.")
    assert growth.log_power is not None
    return measured(growth.log_power, f"{kind}{scope}: the p of a + b log(1/delta)^p, {where}.")


def _why_undecided(growth: Growth) -> str:
    fits = []
    if (p := growth.log_power) is not None:
        fits.append(f"log(1/delta)^p with p from {p.low:.3g} to {p.high:.3g}")
    if (q := growth.delta_power) is not None:
        fits.append(f"delta^-q with q from {max(q.low, 0):.3g} to {q.high:.3g}")
    if not fits:
        return "Neither a power of log(1/delta) nor one of 1/delta fits."
    return f"The quantiles fit {', and '.join(fits)}."


def _span(logs: np.ndarray) -> str:
    return f"from delta = {math.exp(-logs[0]):.3g} to {math.exp(-logs[-1]):.3g}"


def _slope_between_ends(x: np.ndarray, y: Estimate) -> Estimate:
    """The slope from the first point to the last, with the least and most that y's limits allow."""
    run = x[-1] - x[0]
    return Estimate(
        value=(y.value[-1] - y.value[0]) / run,
        low=(y.low[-1] - y.high[0]) / run,
        high=(y.high[-1] - y.low[0]) / run,
    )
