"""What a ready problem knows exactly about SGD and its average, to set beside the runs."""

import numpy as np

from mcjax import methods, stats
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process
from mcjax.engine import Result
from mcjax.problems import ReadyProblem, plain_sgd
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._exact_mean import ExactMean, recursion_of, without_negligible_rounding
from mcjax.studies.evidence._sampled_mean import MeanGap
from mcjax.studies.framework._report import Curve, known_curve, measured_curve
from mcjax.studies.framework._subject import exponent_text
from mcjax.theory import LimitLaw


def add_exact_mean(
    draft: Draft, problem: Problem | Process, method: Method | None, result: Result
) -> ExactMean | None:
    """Add the curve "exact mean" if that is known, and return it at every step."""
    try:
        exact = ExactMean.of(
            recursion_of(problem), method, result.steps, runs=len(result.runs), in_part=True
        )
    except InputError as error:
        draft.notes.append(f"The exact mean was skipped. {error}")
        return None
    if exact is None:
        return None
    if exact.last_step < result.horizon:
        draft.notes.append(
            f"The exact mean stops at step {exact.last_step:,}; more would take too long."
        )
    steps = result.steps[result.steps <= exact.last_step]
    values = without_negligible_rounding(exact.at(steps))
    draft.curves["gap"]["exact mean"] = Curve("step", steps, *values, "exact")
    return exact


def add_limit_law(
    draft: Draft,
    problem: Problem | Process,
    method: Method | None,
    result: Result,
    mean: MeanGap,
    levels: np.ndarray,
) -> None:
    """Add the finding "limit_law" and its curves, if that is known."""
    plain = plain_sgd(method)
    if not isinstance(problem, ReadyProblem) or plain is None:
        return
    sizes = methods.power_law(plain.schedule)
    if problem.facts.find_limit is None or sizes is None:
        return
    try:
        law = problem.limit_law(method)
    except InputError as error:
        draft.notes.append(f"There is no limit law. {error}")
        return
    if plain.average is None:
        scale = (result.steps + sizes.k0) ** sizes.b
        name = f"(k+k0){exponent_text(sizes.b)}*gap"
        _add_limit_law(draft, law, result, mean, levels, scale, name)
    else:
        _add_limit_of_average(draft, law, result, mean, levels, plain.average.start)


def _add_limit_law(
    draft: Draft,
    law: LimitLaw,
    result: Result,
    mean: MeanGap,
    levels: np.ndarray,
    scale: np.ndarray,
    name: str,
) -> None:
    """Set the gap, times a scale that is positive from some step on, beside its limit."""
    steps = result.steps[scale > 0]
    scaled = scale[-1] * result["gap"][:, -1]
    detail = f"The last mean of {name}; its limit is {law.mean:.4g}."
    estimate = mean.scaled(-1, scale[-1]).estimate()
    is_resolved = [stats.is_resolved(1 - level, len(scaled)) for level in levels]
    inner_levels = levels[(levels > 0) & (levels < 1) & is_resolved]
    for level, limit in zip(inner_levels, law.quantiles(inner_levels)):
        curve = known_curve("step", steps, limit / scale[scale > 0], "exact")
        draft.curves["gap"][f"limit quantile {level:g}"] = curve
        if stats.is_resolved(1 - level, len(scaled), "limits") and not np.isnan(estimate.value):
            seen = stats.quantiles(scaled, level).value
            detail += f" At level {level:g}: {seen:.4g}, limit {limit:.4g}."
    draft.findings["limit_law"] = stats.measured(estimate, detail)


def _add_limit_of_average(
    draft: Draft, law: LimitLaw, result: Result, mean: MeanGap, levels: np.ndarray, start: int
) -> None:
    """The limit law, and curves that level off at it: an average can take long to get there."""
    if start >= result.horizon:
        draft.notes.append(f"There is no limit law. The average begins after step {start:,}.")
        return
    name = f"(k-{start})*gap" if start else "k*gap"
    counts = result.steps - start
    _add_limit_law(draft, law, result, mean, levels, counts, name)

    steps = result.steps[counts > 0]
    curves = draft.curves[name]
    estimate = mean.scaled(counts > 0, counts[counts > 0]).estimate()
    curves["mean"] = measured_curve("step", steps, estimate)
    if exact := draft.curves["gap"].get("exact mean"):
        exact_scaled = (exact.value * (exact.x - start))[exact.x > start]
        curves["exact mean"] = known_curve("step", exact.x[exact.x > start], exact_scaled, "exact")
    curves["limit"] = known_curve("step", steps, law.mean, "exact")
