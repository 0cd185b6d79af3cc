"""The optimization error on one fixed data set, when only the index path varies."""

from collections.abc import Mapping

import jax
import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, inner, look_up
from mcjax.core import Schedule
from mcjax.engine import Descent, Result, Rounding
from mcjax.methods import sgd
from mcjax.stats import Estimate, Estimator
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.framework._report import Report
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.framework._subject import MethodChoice
from mcjax.studies.jobs._plain import Job
from mcjax.studies.stability_paper._estimators import mean_of
from mcjax.studies.stability_paper._series import Series, by_quantity
from mcjax.studies.stability_paper._strata import Stratified, strata
from mcjax.studies.stability_paper._sweep import Chains, Point, Sizes, Steps, Task, plan_series

_IN_MEAN = ("optimization_error", "strong_empirical_gap")


@Study
def optimization(
    task: Task,
    chains: Chains | None = None,
    *,
    runs: int,
    n: Sizes = 256,
    steps: Steps = (256, 1024, 4096),
    schedule: Schedule | float | None = None,
    delta: float = 0.05,
    seed: int = 0,
    method: MethodChoice = None,
) -> Plan:
    """The optimization error on one data set, against the stability paper's bounds.

    They are Theorems B.1 and B.2 for a convex loss, B.3 for a non-convex one, and C.3 and C.4 for a
    saddle problem. Only the chain's path differs from run to run.

    Args:
        task, chains, runs, n, steps, schedule, method: As in `generalization`.
        delta: The share of paths that may exceed a high-probability bound.
        seed: That from which the n rows of the data set are drawn.

    Returns:
        A report whose findings are named as those of `generalization`.

    Examples:
        >>> import mcjax
        >>> task = mcjax.problems.nearly_tight("absolute", steps=400, step_size=0.01)
        >>> list(optimization.plan(task, runs=1000, steps=[100, 400], schedule=0.01).jobs)
        ['iid, n=256, T=100', 'iid, n=256, T=400']
    """
    sweep = plan_series(task, chains, n, steps, schedule, method)
    runs = checks.count("runs", runs, least=2)
    delta = checks.share("delta", delta)
    seed = checks.count("seed", seed, least=0)
    all_series = Series.all_of(sweep, delta, seed)

    def conclude(results: Mapping[str, Result]) -> Report:
        draft = Draft()
        for series in all_series:
            own_results = series.own_results(results)
            found = by_quantity(list(map(_estimators, series.points, own_results)))
            series.add_estimates(draft, found)
            series.add_verdicts(draft, found, expected=_IN_MEAN, runs=runs)
            _add_tail_verdicts(draft, series, own_results, delta)
        return draft.report(*results.values())

    jobs = {
        name: _job(point, runs, seed)
        for series in all_series
        for name, point in series.jobs.items()
    }
    return Plan(jobs, conclude)


def _job(point: Point, runs: int, seed: int) -> Job:
    """The job that measures the gap where that is meaningful, and else the squared gradient."""
    task = point.task
    T = point.steps
    rows = task.population[point.members(seed)]

    def example(index: jax.Array) -> jax.Array:
        return look_up(rows, index)

    def gap(x: PyTree) -> jax.Array:
        return task.gap(x, rows)

    def squared_gradient(x: PyTree) -> jax.Array:
        gradient = jax.grad(task.risk)(x, rows)
        return inner(gradient, gradient)

    is_convex = task.constants is None or task.constants.convex
    if task.has_gap and (is_convex or task.saddle):
        problem = task.as_problem(point.chain, example, gap=gap, metrics={})
        return Job(problem, point.method, runs=runs, steps=T, record=[T], float64=True)
    if task.saddle:
        raise InputError("The duality gap is known only for the catalogue's saddle problems.")

    metrics = {"squared_gradient": squared_gradient}
    problem = task.as_problem(point.chain, example, gap=None, metrics=metrics)
    method = point.users_method
    if method is None:  # Theorem B.3 is about the iterates, and not their average
        assert point.schedule is not None and not isinstance(task.project, tuple)
        method = sgd(point.schedule, project=task.project)
    process = Stratified.of(Descent(problem, method), point.step_sizes)
    return Job(process, runs=runs, steps=T, record=strata(T), float64=True)


def _estimators(point: Point, result: Result) -> dict[str, Estimator]:
    if "gap" in result:
        quantity = "strong_empirical_gap" if point.task.saddle else "optimization_error"
        mean = mean_of(result["gap"][:, -1])
        rounding = Rounding.of(result.settings)
        return {quantity: lambda confidence: rounding.widened(mean(confidence))}

    def least(confidence: float) -> Estimate:
        """The least over the steps of the mean over runs."""
        means = mean_of(result["squared_gradient"])(confidence)
        length = np.sqrt(np.maximum(means.low, 0))
        change = _unrecorded_change(point, result.steps)
        shortest = np.subtract(length, change, out=np.zeros_like(length), where=length > change)
        return Estimate(means.value.min(), shortest.min() ** 2, means.high.min())

    stratum_weights = np.add.reduceat(point.step_sizes, np.r_[0, result.steps[:-1]])
    averages = np.average(result["drawn_squared_gradient"], axis=1, weights=stratum_weights)
    return {"least_squared_gradient": least, "mean_squared_gradient": mean_of(averages)}


def _unrecorded_change(point: Point, recorded: np.ndarray) -> np.ndarray:
    """How much shorter than at each recorded step the gradient can have been since the last one.

    A step of the paper's method changes it by at most L G times the step size.
    """
    firsts = np.r_[0, recorded[:-1]]
    travelled = np.cumsum(point.step_sizes)
    since_first = travelled[recorded - 1] - travelled[firsts]
    constants = point.task.constants
    if point.users_method is not None or constants is None or constants.L is None:
        return np.where(recorded - firsts > 1, np.inf, 0)
    return constants.L * constants.G * since_first


def _add_tail_verdicts(draft: Draft, series: Series, results: list[Result], delta: float) -> None:
    for theorem, (first, *_) in series.theorems.items():
        if not first.quantity.endswith("_tail"):
            continue
        if "gap" in results[0]:
            gaps = np.stack([result["gap"][:, -1] for result in results], axis=1)
            series.add_tail_verdict(draft, theorem, gaps, delta)
        else:
            series.note_untested(draft, theorem)
