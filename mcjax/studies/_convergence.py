"""How fast the gap falls, and whether a bound describes it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcjax import stats
from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process
from mcjax.display import formatting
from mcjax.engine import DeepTail, Envelopes, Result, Rounding, check_record
from mcjax.problems import largest_gap
from mcjax.stats import UNRESOLVED, Claim, Estimate, Finding, Verdict, check_levels, measured
from mcjax.studies.evidence._bounds import against_ceiling, bound_at
from mcjax.studies.evidence._calibration import SHAPE, CalibratedEnvelope
from mcjax.studies.evidence._deep_tails import SplittingChoice, TailPlan, tail_of
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._exact_mean import exact_finding, without_negligible_rounding
from mcjax.studies.evidence._gaps import Gaps
from mcjax.studies.evidence._limit_law import add_exact_mean, add_limit_law
from mcjax.studies.evidence._sampled_mean import MeanGap
from mcjax.studies.evidence._verdicts import GapEvidence, recorders_for_means
from mcjax.studies.framework._report import Report, known_curve, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.framework._subject import (
    RateChoice,
    hypotheses_of_rate,
    method_of,
    rate_of,
    step_size_law,
)
from mcjax.studies.jobs._plain import Job
from mcjax.studies.pl_paper import claims_about_the_gap
from mcjax.theory.pl import Constants

_OWN_FINDINGS = ("mean", "rate", "envelope", "envelope_constant", "limit_law")
_ROUNDING = 1e-3  # by which a run that attains the worst case may seem to pass it


@Study
def convergence(
    problem: Problem | Process,
    method: Method | None = None,
    *,
    runs: int,
    steps: int,
    delta: float = 0.05,
    levels: Sequence[float] = (0.5, 0.9, 0.99),
    bounds: Envelopes | None = None,
    mean_bounds: Envelopes | None = None,
    constants: Constants | None = None,
    trivial: float | None = None,
    splitting: SplittingChoice = "auto",
    every_step: bool = True,
    rate: RateChoice = "expected",
) -> Plan:
    """The gap's mean, quantiles and rate, with a verdict on each PL theorem and on your bounds.

    The findings are "mean" and "rate"; "envelope_constant" and "envelope", a calibrated
    c log(k/delta) rate(k) and its test on other runs and later steps; "limit_law" where one is
    known; "Theorem A.4", "Theorem D.1" and "Theorem B.1" if there are constants; and your bounds.

    rate(k) is the method's `expected_rate`. Without one it is 1/k, and "envelope" has no verdict.
    So it is for an average that begins after step steps / 100, where the calibration does.

    For averaged SGD, "limit_law" and the curves "k*gap" hold the gap against the problem's
    `averaged_covariance`.

    Args:
        problem: A `Problem`, or a `Process` that observes a "gap".
        method: The update rule; by default, a ready problem's own.
        runs: How many independent runs to make.
        steps: The samples that each run uses.
        delta: The share of runs that may ever cross a uniform bound.
        levels: The quantiles to report.
        bounds: Named functions of k, claimed to hold at all k at once with probability 1 - delta.
        mean_bounds: Named functions of k, claimed to bound the mean gap. Where the problem has an
            `exact_mean`, that decides, at every step. Otherwise none holds if the tail index of
            the noise, or of the gaps, says that the mean may be infinite.
        constants: Constants that you declare in place of the problem's.
        trivial: A level that the gap surely stays below. A bound that never does is vacuous. For
            plain SGD, so is one above the most that any noise could do, where that is known.
        splitting: Whether to use `deep_tail`, for the envelope, each uniform bound that could hold
            and the last step's quantiles. "auto" does where delta, or 1 - level, is below 1e-3 and
            below 10 / runs; the envelope has half the runs.
        every_step: False evaluates the gap only at the recorded steps, which is several times
            faster if it costs more than a step. That leaves out the calibrated envelope and the
            theorems that hold at all k at once, and allows no `bounds`. A bound on the mean can
            then be violated, but holds only by an exact mean.
        rate: The rate(k) of the envelope. "step size" takes 1 / (k+k0)^b from a step size of the
            form a / (k+k0)^b. "envelope" then has a verdict only if that is the expected rate too.

    Returns:
        A report with those findings, and the curves "gap": the mean, the quantiles and the bounds.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.sticky(2, 0.8), [1, 1], [1, -1])
        >>> method = mcjax.sgd(mcjax.schedules.harmonic(a=2, k0=10))
        >>> options = dict(key=jax.random.key(0), runs=1000, steps=100)
        >>> report = convergence(problem, method, **options, mean_bounds={"mine": lambda k: 1 / k})
        >>> print(report["mine"].verdict)
        violated
    """
    method = method_of(problem, method)
    runs = checks.count("runs", runs, least=2)
    steps = checks.count("steps", steps, least=10)
    delta = checks.share("delta", delta)
    quantile_levels = np.atleast_1d(check_levels(levels))
    trivial = np.inf if trivial is None else checks.real("trivial", trivial)
    if not checks.one_of("every_step", every_step, [True, False]) and bounds:
        raise InputError(
            "A function in bounds= is compared with the gap at every step. "
            "Leave out every_step=False, or claim it of the mean, in mean_bounds=."
        )
    record = sorted({*check_record(None, steps), steps // 10, steps // 100} - {0})

    claims = claims_about_the_gap(problem, method, constants, delta)
    claims |= _users_claims(bounds, delta, taken=claims)
    claims |= _users_claims(mean_bounds, None, taken=claims)
    scale = rate_of(method, steps // 100, rate)
    calibrated = CalibratedEnvelope(scale, delta, hypotheses_of_rate(problem, method, constants))
    envelopes = {
        name: claim.bound
        for name, claim in claims.items()
        if claim.delta is not None and callable(claim.bound)
    }
    envelopes[SHAPE] = calibrated.shape
    if not every_step:
        claims = {name: claim for name, claim in claims.items() if claim.delta is None}
        envelopes = {}

    @functools.cache
    def recorded_ceiling() -> np.ndarray:
        return largest_gap(problem, method, record, constants)

    def ceiling(at: ArrayLike) -> np.ndarray:
        if np.isin(at, record).all():  # as for most claims
            return np.minimum(trivial, recorded_ceiling()[np.searchsorted(record, at)])
        return np.minimum(trivial, largest_gap(problem, method, at, constants))

    def is_open(name: str) -> bool:
        window = range(1, steps + 1)
        return stats.is_open(against_ceiling(name, claims[name], ceiling, window, record))

    for name, claim in claims.items():
        if callable(claim.bound):
            bound_at(record, name, claim.bound)  # a malformed bound is refused before any run

    deep = TailPlan(problem, method, splitting)
    deep.add_last_quantiles(quantile_levels, runs=runs, steps=steps)
    if every_step:
        calibrated.plan_tails(deep, runs=runs, steps=steps)
    for name in claims:
        if name in envelopes and deep.is_wanted(delta, runs) and is_open(name):
            deep.add(tail_of(name), envelopes[name], delta, steps=steps, after=0)

    def conclude(results: Mapping[str, Any]) -> Report:
        result = results["gap"]
        tails = deep.found_in(results)
        draft = Draft()
        is_sure = _stays_below(draft, result, ceiling(record))
        mean = MeanGap.of(result, problem, method, trivial if is_sure else np.inf)
        draft.curves["gap"]["mean"] = measured_curve("step", result.steps, mean.estimate())
        _add_quantiles(draft, result, quantile_levels, deep, tails)
        exact = add_exact_mean(draft, problem, method, result)
        evidence = GapEvidence(result, mean, exact, ceiling if is_sure else _no_ceiling)
        draft.findings["mean"] = _last_mean(evidence)
        draft.findings["rate"] = _rate(evidence, method)
        if every_step:
            calibrated.add_findings(draft, result, tails)
        else:
            draft.notes.append("With every_step=False, nothing is judged at all steps at once.")
        add_limit_law(draft, problem, method, result, mean, quantile_levels)
        _add_verdicts(draft, evidence, claims, deep, tails)
        draft.notes += deep.notes(results)
        return draft.report(result)

    recorders = {}
    if every_step and any(claim.delta is None and is_open(name) for name, claim in claims.items()):
        recorders = recorders_for_means(problem, method, runs=runs, steps=steps)
    job = Job(
        problem,
        method,
        runs=runs,
        steps=steps,
        record=record,
        envelopes=envelopes,
        recorders=recorders,
    )
    return Plan({"gap": job, **deep.jobs}, conclude)


def _users_claims(
    bounds: Envelopes | None, delta: float | None, taken: Mapping[str, Claim]
) -> dict[str, Claim]:
    claims = {}
    for name, bound in (bounds or {}).items():
        if name in (*taken, *_OWN_FINDINGS, SHAPE):
            raise InputError(f"There is a finding called {name!r} already. Rename your bound.")
        checks.function(f"The bound {name!r}", bound, "lambda k: 1 / k")
        claims[name] = Claim(bound, delta=delta)
    return claims


def _no_ceiling(steps: np.ndarray) -> np.ndarray:
    return np.full(len(steps), np.inf)


def _stays_below(draft: Draft, result: Result, worst: np.ndarray) -> bool:
    """Whether all runs stay below the levels that they cannot exceed. If not, add a note."""
    largest = np.asarray(result["gap"]).max(axis=0)
    rounding = _ROUNDING * np.maximum.accumulate(worst) + Rounding.of(result.settings).gap
    can_overflow = worst > np.finfo(largest.dtype).max
    beyond = np.flatnonzero((largest > worst + rounding) & ~can_overflow)
    if beyond.size:
        at = beyond[0]
        draft.notes.append(
            f"A run's gap is {largest[at]:.4g} at step {result.steps[at]:,}, where trivial= or the "
            f"constants allow at most {worst[at]:.4g}. They are wrong, and make no bound vacuous."
        )
    return not beyond.size


def _last_mean(evidence: GapEvidence) -> Finding:
    """The runs' mean, or the exact one if they miss it."""
    horizon = evidence.result.horizon
    estimate = evidence.mean.estimate()
    subject = f"The mean gap at step {horizon:,}"
    if evidence.exact_mean is not None and evidence.is_exact:
        exact = evidence.exact_mean.at(horizon)
        if horizon in evidence.missed_steps or np.isnan(estimate.value[-1]):
            return exact_finding(exact, estimate, f"{subject}.")
        subject += _whose_exact_value(exact)
    return measured(estimate, f"{subject}.", evidence.mean.tail.refusal)


def _whose_exact_value(exact: Estimate) -> str:
    value, low, high = without_negligible_rounding(exact)
    return f", whose exact value is {value:.4g}" if low == high else ""


def _add_quantiles(
    draft: Draft, result: Result, levels: np.ndarray, deep: TailPlan, tails: Mapping[str, DeepTail]
) -> None:
    quantiles, is_split = deep.gap_quantiles(Gaps.of(result), levels, tails)
    for level, by_splitting, *quantile in zip(levels, is_split, *quantiles):
        name = f"quantile {formatting.level(level)}"
        draft.curves["gap"][name] = measured_curve("step", result.steps, quantile)
        if by_splitting:
            draft.notes.append(f"The last point of the curve {name!r} was found by splitting.")


def _rate(evidence: GapEvidence, method: Method | None) -> Finding:
    """The exponent of the runs' mean, or of the exact one if they miss it or cannot bound it."""
    result = evidence.result
    is_unbounded = bool(evidence.mean.tail.refusal)
    decay = stats.decay(result.steps, result["gap"], of=0.5 if is_unbounded else "mean")
    first, last = decay.decades[-1]
    note = decay.note
    step_size = step_size_law(method)
    if not note and step_size is not None and step_size.b > 0 and first < 10 * step_size.k0:
        note = f"Not yet asymptotic: the window must start well after k0 = {step_size.k0:.4g}."
    exponent = Estimate(decay.slope, decay.low, decay.high)
    if is_unbounded:
        of_median = formatting.estimate(*exponent)
        note = f"The runs cannot bound the mean. The median's exponent is {of_median}. {note}"
        exponent = UNRESOLVED
    is_rounded = Rounding.of(result.settings).is_near(result["gap"])[result.steps >= first].any()
    if is_rounded:
        note = "The gap nears its rounding error there."
        exponent = UNRESOLVED

    subject = f"The exponent of the mean, from step {first:,} to {last:,}"
    if evidence.exact_mean is not None and evidence.is_exact:
        window = result.steps[result.steps >= first]
        exact = stats.exponent_within(window, evidence.exact_mean.at(window))
        if is_unbounded or is_rounded or np.isin(window, evidence.missed_steps).any():
            return exact_finding(exact, exponent, f"{subject}.")
        subject += _whose_exact_value(exact)
    return measured(exponent, f"{subject}.", note.strip())


def _add_verdicts(
    draft: Draft,
    evidence: GapEvidence,
    claims: Mapping[str, Claim],
    deep: TailPlan,
    tails: Mapping[str, DeepTail],
) -> None:
    draft.notes += evidence.notes()
    steps = evidence.result.steps
    for name, claim in claims.items():
        finding = evidence.finding(name, claim, deep, tails)
        draft.findings[name] = finding
        if callable(claim.bound) and finding.verdict != Verdict.NOT_APPLICABLE:
            bound = bound_at(steps, name, claim.bound)
            draft.curves["gap"][name] = known_curve("step", steps, bound, "bound")
