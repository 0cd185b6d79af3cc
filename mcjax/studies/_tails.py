"""Quantiles and crossings, at any depth of the tail."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process
from mcjax.engine import Envelopes, check_record
from mcjax.problems import largest_gap
from mcjax.stats import Claim, check_levels
from mcjax.studies.evidence._bounds import bound_at, uniform_claim
from mcjax.studies.evidence._deep_tails import (
    Quantiles,
    SplittingChoice,
    TailPlan,
    tail_of,
)
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._gaps import (
    Gaps,
    judge_crossings,
    unless_rounding_decides,
    with_last_looseness,
)
from mcjax.studies.framework._report import Report, known_curve, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.framework._subject import method_of
from mcjax.studies.jobs._plain import Job


@Study
def tails(
    problem: Problem | Process,
    method: Method | None = None,
    *,
    runs: int,
    steps: int,
    levels: Sequence[float] = (0.5, 0.9, 0.99),
    bounds: Envelopes | None = None,
    delta: float = 0.05,
    after: int = 0,
    record: Sequence[int] | None = None,
    splitting: SplittingChoice = "auto",
) -> Plan:
    """The gap's quantiles, and a verdict on each bound, for any problem or Process.

    In a batch this study can run in summary mode.

    Args:
        problem: A `Problem`, or a `Process` that observes a "gap".
        method: The update rule; by default, a ready problem's own.
        runs: How many independent runs to make.
        steps: The samples that each run uses.
        levels: The quantiles to report, each as the finding "quantile LEVEL".
        bounds: Named functions of k, each claimed to hold at every step beyond `after` with
            probability 1 - delta. One that no noise could make plain SGD cross is vacuous.
        delta: The share of runs that may ever cross a bound.
        after: The last step at which the bounds are not claimed.
        record: The steps of the quantiles' curves, as in `simulate`.
        splitting: Whether to use `deep_tail`, for the bounds and for the last step's quantiles.
            "auto" does where delta, or 1 - level, is below 1e-3 and below 10 / runs. Splitting
            can show that a bound is violated, but otherwise only that it is not refuted. Where
            `exact_tail` applies, that judges the bounds at such a delta, and may confirm them.

    Returns:
        A report with a finding for each level and each bound, and their curves "gap".

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.sticky(2, 0.8), [1, 1], [1, -1])
        >>> method = mcjax.sgd(mcjax.schedules.harmonic(a=2, k0=10))
        >>> options = dict(key=jax.random.key(0), runs=1000, steps=100)
        >>> report = tails(problem, method, **options, bounds={"mine": lambda k: 45 / (k + 10)})
        >>> print(report["mine"].verdict)
        holds
    """
    steps = checks.count("steps", steps)
    delta = checks.share("delta", delta)
    after = checks.count("after", after, least=0, most=steps - 1)
    window = range(after + 1, steps + 1)
    quantile_levels = np.atleast_1d(check_levels(levels))
    recorded = sorted({*check_record(record, steps), after or steps, steps})
    job = Job(problem, method, runs=runs, steps=steps, record=recorded, envelopes=bounds or {})

    for name in map(_quantile_name, quantile_levels):
        if name in job.envelopes:
            raise InputError(f"There is a finding called {name!r} already. Rename your bound.")

    deep = TailPlan(problem, method, splitting)
    deep.add_last_quantiles(quantile_levels, runs=job.runs, steps=steps)
    if deep.is_wanted(delta, job.runs):
        for name, bound in job.envelopes.items():
            deep.add(tail_of(name), bound, delta, steps=steps, after=after)

    def ceiling(at: np.ndarray) -> np.ndarray:
        return largest_gap(problem, method_of(problem, method), at)

    def conclude(results: Mapping[str, Any]) -> Report:
        gaps = Gaps.of(results["gap"])
        found = deep.found_in(results)
        draft = Draft(notes=deep.notes(results))
        quantiles, _ = deep.gap_quantiles(gaps, quantile_levels, found)
        for level, quantile in zip(quantile_levels, map(Quantiles, *quantiles)):
            name = _quantile_name(level)
            draft.curves["gap"][name] = measured_curve("step", recorded, quantile)
            draft.findings[name] = quantile.last_finding(f"Of the gap at step {steps:,}", gaps.runs)
        for name, bound in job.envelopes.items():
            is_crossed = judge_crossings(Claim(1.0, delta=delta), gaps, name, after).value > 0
            claim = Claim(bound, delta=delta)
            claim = uniform_claim(name, claim, ceiling, window, recorded, is_crossed)
            finding = judge_crossings(claim, gaps, name, after)
            span = f" it at a step from {after + 1:,} to {steps:,}"
            finding = deep.crossing(name, bound, window, found)(claim, finding, span)
            finding = unless_rounding_decides(finding, claim, gaps, name, after)
            claimed = [step for step in recorded if step > after]
            heights = bound_at(claimed, name, bound)
            draft.curves["gap"][name] = known_curve("step", claimed, heights, "bound")
            draft.findings[name] = with_last_looseness(finding, gaps, heights[-1], delta)
        return draft.report(results["gap"])

    return Plan({"gap": job, **deep.jobs}, conclude, takes_summaries=True)


def _quantile_name(level: float) -> str:
    return f"quantile {level:.15g}"
