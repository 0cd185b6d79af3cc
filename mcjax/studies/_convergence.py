"""How fast the gap falls, and whether a bound describes it."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from mcjax import _checks, stats
from mcjax._errors import InputError
from mcjax.engine._result import Result
from mcjax.engine._simulate import check_method, check_record
from mcjax.methods import schedules
from mcjax.methods._sgd import Method
from mcjax.problems._problem import Problem
from mcjax.problems._ready import ReadyProblem
from mcjax.stats._crossings import judge_crossing, runs_to_calibrate
from mcjax.stats._quantiles import check_levels
from mcjax.stats._verdicts import Finding, measured
from mcjax.studies._report import Curve, Report, known_curve, measured_curve
from mcjax.studies._study import Job, Plan, Study

_SHAPE = "log(k/delta) shape"
_EXACT_MEAN_SECONDS = 15


@Study
def convergence(
    problem: Problem,
    method: Method | None = None,
    *,
    runs: int,
    steps: int,
    delta: float = 0.05,
    levels: Sequence[float] = (0.5, 0.9, 0.99),
) -> Plan:
    """Measure the gap's mean, quantiles and rate, and calibrate a uniform-in-time envelope."""
    method = check_method(problem, method)
    runs, steps = _checks.count("runs", runs, least=2), _checks.count("steps", steps, least=10)
    delta, quantile_levels = _checks.share("delta", delta), np.atleast_1d(check_levels(levels))
    _, k0, b = schedules._power_law(method.schedule) or (1, 0, 1)
    envelopes = {_SHAPE: lambda k: jnp.log(k / delta) / (k + k0) ** b}
    record = sorted({*check_record(None, steps), steps // 10, steps // 100} - {0})

    def conclude(results: Mapping[str, Result]) -> Report:
        result, notes = results["gap"], []
        k, gaps = result.steps, result["gap"]
        mean, quantiles = stats.mean(gaps), stats.quantiles(gaps, quantile_levels)
        rate = stats.decay(k, gaps)
        window = "steps {:,} to {:,}".format(*rate.decades[-1])
        findings = {
            "mean": measured(mean, f"The mean gap at step {steps:,}."),
            "rate": Finding(
                rate.slope, rate.low, rate.high, f"The mean's exponent, {window}. {rate.note}"
            ),
        }
        curves = {"mean": measured_curve("step", k, mean)}
        for level, *estimate in zip(quantile_levels, *quantiles):
            curves[f"quantile {level:g}"] = measured_curve("step", k, estimate)
        curves |= _exact_mean(problem, method, k, notes)
        findings |= _calibrated(
            result, delta, f"c*log(k/delta)/(k+{k0:g})" + f"^{b:g}" * (b != 1), notes
        )
        if result.diverged.any():
            notes.append(f"{result.diverged.sum():,} of {runs:,} runs diverged and count as +inf.")
        return Report(findings, {"gap": curves}, (*notes,))

    job = Job(problem, method, runs=runs, steps=steps, record=record, envelopes=envelopes)
    return Plan({"gap": job}, conclude)


def _exact_mean(problem: Any, method: Method, k: np.ndarray, notes: list[str]) -> dict[str, Curve]:
    if not (isinstance(problem, ReadyProblem) and problem._facts.find_model and method.is_plain):
        return {}
    try:
        affordable = k[k * problem._facts.model._seconds_per_step <= _EXACT_MEAN_SECONDS]
    except InputError as error:
        notes.append(f"The exact mean was skipped. {error}")
        return {}
    if len(affordable) < len(k):
        last = affordable.max(initial=0)
        notes.append(f"The exact mean stops at step {last:,}; later steps would take too long.")
    exact = problem.exact_mean(method, steps=affordable)
    return {"exact mean": known_curve("step", affordable, exact, "exact")}


def _calibrated(result: Result, delta: float, formula: str, notes: list[str]) -> dict[str, Finding]:
    """Fit c on half the runs in the decade before the last; test it on the rest in the last."""
    half, middle, first = len(result.runs) // 2, result.horizon // 10, result.horizon // 100
    if half < runs_to_calibrate(delta):
        notes.append(f"Calibrating an envelope takes {2 * runs_to_calibrate(delta):,} runs.")
        return {}
    fitted = result.sup(_SHAPE, after=first, until=middle)[:half]
    c = stats.calibrate(fitted, delta)
    if not 0 < c < np.inf:
        notes.append(f"No envelope was calibrated: its constant would be {c:g}.")
        return {}
    detail = (
        f"An upper 99% limit on c for which {formula} holds with probability {1 - delta:g} at "
        f"every step from {first + 1:,} to {middle:,}, from {half:,} runs."
    )
    tested = result.sup(_SHAPE, after=middle)[half:] / c
    span = f" {formula}, c = {c:.4g}, at a step from {middle + 1:,} to {result.horizon:,}"
    return {
        "envelope_constant": measured(c, detail),
        "envelope": judge_crossing(tested, delta, span=span),
    }
