"""The steps that it takes for the gap to come within an accuracy, and to stay there."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mcjax import stats
from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax.backends import Array
from mcjax.core import Method, Problem, Process
from mcjax.engine import Recorder, Result, Rounding, check_record, scalar_gap
from mcjax.stats import CONFIDENCE, UNRESOLVED, Estimate, Finding
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._gaps import rounding_advice
from mcjax.studies.framework._report import Curve, Report, known_curve, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.framework._subject import method_of
from mcjax.studies.jobs._plain import Job

_STEPS = "steps"
_PASSAGE = "first passage"
_GO_ON = "Take more steps, unless the gap has levelled off."
_NEVER = np.uint32(2**32 - 1)
_LEAST_ROUNDINGS = 100  # by which an accuracy must exceed the gap's rounding error
_NEGLIGIBLE = 0.1  # times delta, the share of the runs that may be above the accuracy late


class _LastAbove(Recorder):
    """For each accuracy, the last step at which the gap is above it or NaN; 0 if there is none."""

    accuracies: np.ndarray

    def init(self) -> jax.Array:
        return jnp.zeros(len(self.accuracies), jnp.uint32)

    def update(
        self, accumulator: jax.Array, k: jax.Array, values: Mapping[str, jax.Array]
    ) -> jax.Array:
        return jnp.where(scalar_gap(values) <= self.accuracies, accumulator, k.astype(jnp.uint32))

    def merge(self, earlier: Array, later: Array) -> Array:
        return np.maximum(earlier, later)


class _FirstWithin(Recorder):
    """For each accuracy, the first step at which the gap is within it."""

    accuracies: np.ndarray

    def init(self) -> jax.Array:
        return jnp.full(len(self.accuracies), _NEVER)

    def update(
        self, accumulator: jax.Array, k: jax.Array, values: Mapping[str, jax.Array]
    ) -> jax.Array:
        step = jnp.where(scalar_gap(values) <= self.accuracies, k.astype(jnp.uint32), _NEVER)
        return jnp.minimum(accumulator, step)

    def merge(self, earlier: Array, later: Array) -> Array:
        return np.minimum(earlier, later)


@Study
def sample_complexity(
    problem: Problem | Process,
    method: Method | None = None,
    *,
    accuracy: float | Sequence[float],
    runs: int,
    steps: int,
    delta: float = 0.05,
) -> Plan:
    """The least k from which the gap stays within an accuracy, with probability 1 - delta.

    "steps" is the 1 - delta quantile of each run's last step above the accuracy, plus one. It
    speaks of the steps up to the horizon, and is unresolved (NaN) unless it lies in their first
    half. "first passage" is the same quantile of the first step within the accuracy, which may be
    far earlier.

    Several accuracies share the runs. Both findings are then those of the least accuracy, and
    "exponent" is the p with which "steps" grows like accuracy^-p, over those that are resolved.

    Args:
        problem: A `Problem`, or a `Process` that observes a "gap".
        method: The update rule; by default, a ready problem's own.
        accuracy: The largest gap that is allowed, or a list of them.
        runs: How many independent runs to make.
        steps: The horizon. The gap is compared at every step up to it.
        delta: The share of the runs that may take longer.

    Returns:
        A report with those findings. Its curves are "share of runs" that have not yet succeeded,
        against the step, and for several accuracies "steps" against 1/accuracy.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(1), [1], [0], x0=1)
        >>> options = dict(key=jax.random.key(0), runs=200, steps=200)
        >>> sample_complexity(problem, mcjax.sgd(0.1), accuracy=1e-6, **options)["steps"].value
        63.0
    """
    method = method_of(problem, method)
    steps = checks.count("steps", steps, most=prng.MOST_STEPS)
    delta = checks.share("delta", delta)
    given = checks.finite_array("accuracy", accuracy)
    if given.ndim > 1 or given.min() <= 0:
        raise InputError(f"accuracy must be a positive number, or a list of them; got {accuracy}.")
    accuracies = np.unique(given)[::-1]

    def conclude(results: Mapping[str, Any]) -> Report:
        result = results["gap"]
        times = _times(result, accuracies)
        draft = Draft()
        for name, own in times.items():
            latest = steps / 2 if name == _STEPS else steps
            quantiles, reasons = _quantiles(own, delta, latest, result, accuracies)
            caveat = reasons[-1] or _on_late_runs(own[:, -1], delta, latest)
            detail = _detail(name, accuracies[-1], delta, steps)
            draft.findings[name] = stats.measured(quantiles, detail, caveat)
            if len(accuracies) > 1:
                draft.curves[_STEPS][name] = measured_curve("1/accuracy", 1 / accuracies, quantiles)
        if len(accuracies) > 1:
            draft.findings["exponent"] = _exponent(accuracies, draft.curves[_STEPS][_STEPS])
        if _is_measured(result, accuracies[-1]):
            _add_shares(draft, times, accuracies[-1], delta, steps)
        return draft.report(result)

    recorders = {_STEPS: _LastAbove(accuracies), _PASSAGE: _FirstWithin(accuracies)}
    job = Job(problem, method, runs=runs, steps=steps, record=[0, steps], recorders=recorders)
    return Plan({"gap": job}, conclude)


def _times(result: Result, accuracies: np.ndarray) -> dict[str, np.ndarray]:
    """Both times, as (runs, accuracies). They are infinite beyond the horizon."""
    begins_within = np.asarray(result["gap"])[:, :1] <= accuracies
    last_above = np.asarray(result.accumulators[_STEPS], float).max(axis=1)
    first_within = np.asarray(result.accumulators[_PASSAGE], float).min(axis=1)
    settled = np.where(begins_within & (last_above == 0), 0, last_above + 1)
    settled[np.asarray(result.diverged)] = np.inf
    times = {_STEPS: settled, _PASSAGE: np.where(begins_within, 0, first_within)}
    return {name: np.where(own > result.horizon, np.inf, own) for name, own in times.items()}


def _is_measured(result: Result, accuracy: Any) -> Any:
    return accuracy > _LEAST_ROUNDINGS * Rounding.of(result.settings).gap


def _quantiles(
    times: np.ndarray, delta: float, latest: float, result: Result, accuracies: np.ndarray
) -> tuple[Estimate, list[str]]:
    """The 1 - delta quantile for each accuracy, and for each that is unresolved the reason."""
    runs = len(times)
    may_be_later = math.floor(round(runs * delta, 6))
    values = np.sort(times, axis=0)[max(runs - 1 - may_be_later, 0)]
    _, low, high = stats.quantiles(times, 1 - delta)
    is_measured = _is_measured(result, accuracies)

    def why_unresolved(place: int) -> str:
        if not is_measured[place]:
            advice = rounding_advice(Rounding.of(result.settings))
            return f"The accuracy is near the gap's rounding error. {advice}"
        if not stats.is_resolved(delta, runs):
            return f"{runs:,} runs do not resolve delta = {delta:g}. Take {10 / delta:,.0f}."
        if values[place] == np.inf:
            failed = np.sum(times[:, place] == np.inf)
            return f"{failed:,} of {runs:,} runs have not got there by the horizon. {_GO_ON}"
        if values[place] > latest:
            return f"It lies in the last half of the steps, so it may grow with them. {_GO_ON}"
        return ""

    reasons = [why_unresolved(place) for place in range(len(accuracies))]
    estimate = Estimate(
        value=np.where([not reason for reason in reasons], values, np.nan),
        low=np.where(is_measured, np.clip(low, 0, result.horizon + 1), 0),
        high=np.where(is_measured & (values <= latest), high, np.inf),
    )
    return estimate, reasons


def _on_late_runs(times: np.ndarray, delta: float, latest: float) -> str:
    """A caveat if so many runs leave the accuracy late that more would do so after the horizon."""
    late = int(np.sum((latest < times) & (times < np.inf)))
    if late <= _NEGLIGIBLE * delta * len(times):
        return ""
    return (
        f"{late:,} of {len(times):,} runs are still above it at some step after {int(latest):,}, "
        "so a longer horizon may give a larger answer."
    )


def _detail(name: str, accuracy: float, delta: float, horizon: int) -> str:
    when = f"at every step from this one to {horizon:,}" if name == _STEPS else "once by this step"
    return f"With probability 1 - {delta:g}, the gap is at most {accuracy:g} {when}."


def _exponent(accuracies: np.ndarray, curve: Curve) -> Finding:
    steps = Estimate(curve.value, curve.low, curve.high)
    is_usable = np.isfinite(steps).all(axis=0) & (steps.low > 0)
    if is_usable.sum() < 2:
        return stats.measured(UNRESOLVED, "Fewer than two accuracies have steps with both limits.")
    usable = accuracies[is_usable]
    exponent = stats.exponent_within(1 / usable, Estimate(*(part[is_usable] for part in steps)))
    span = f"from accuracy {usable[0]:g} to {usable[-1]:g}"
    return stats.measured(exponent, f"The p with which the steps grow like accuracy^-p, {span}.")


def _add_shares(
    draft: Draft, times: Mapping[str, np.ndarray], accuracy: float, delta: float, horizon: int
) -> None:
    """Add the share of the runs whose time is later than each step, for the least accuracy."""
    steps = np.array(check_record(None, horizon))
    side = stats.error_per_side(CONFIDENCE, len(steps))
    curves = draft.curves["share of runs"]
    labels = {_STEPS: f"above {accuracy:g} now or later", _PASSAGE: f"not yet within {accuracy:g}"}
    for name, label in labels.items():
        ordered = np.sort(times[name][:, -1])
        later = len(ordered) - np.searchsorted(ordered, steps, side="right")
        shares = stats.clopper_pearson(later, len(ordered), side)
        curves[label] = measured_curve("step", steps, shares)
    curves["delta"] = known_curve("step", steps, delta, "exact")
