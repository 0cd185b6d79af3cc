"""Stability, generalization and risk, with a fresh data set in every run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import jax
from numpy.typing import ArrayLike

from mcjax import methods
from mcjax._util import checks
from mcjax._util.jax_helpers import PyTree
from mcjax.chains import FiniteChain, check_finite, of_any_size
from mcjax.core import Method, Schedule
from mcjax.engine import Result
from mcjax.problems import Learning
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.framework._report import Report
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.framework._subject import MethodChoice
from mcjax.studies.jobs._plain import Job
from mcjax.studies.stability_paper._coupled import Coupled
from mcjax.studies.stability_paper._estimators import RISKS, estimators
from mcjax.studies.stability_paper._series import Series, by_quantity
from mcjax.studies.stability_paper._sweep import Chains, Point, Sizes, Steps, Task, plan_series

Indices = int | Literal["all"]


@Study
def stability(
    loss: Callable[[PyTree, jax.Array], ArrayLike],
    population: ArrayLike,
    chain: FiniteChain,
    method: Method,
    *,
    x0: PyTree,
    runs: int,
    steps: int,
    indices: Indices = 8,
    saddle: bool | None = None,
) -> Plan:
    """How far any method's output moves when one example changes, for your own loss.

    Each run draws n rows of the population with replacement, n being the chain's number of states,
    and is coupled along one index path with runs in which one row is redrawn. They share the
    method's own noise too. All is in float64. For verdicts on the theorems, make a
    `problems.Learning` and use `generalization`.

    Args:
        loss: `loss(x, row)`.
        population: The equally likely rows, along the first axis.
        chain: It picks each step's example.
        method: Any `Method`.
        x0: The start.
        runs: How many data sets are drawn.
        steps: The number of steps T.
        indices: How many rows each run redraws, one at a time, or "all". The estimates are unbiased
            either way; the cost is in proportion to indices + 1.
        saddle: Whether x and x0 are pairs of a minimising and a maximising player, whose distances
            add. By default, only for `sgda`: say so for any other method that plays a game.

    Returns:
        A report with the "stability", which is the mean distance between the outputs of coupled
        runs, and the "generalization_gap", the mean of the risk less the empirical risk.

    Examples:
        >>> import mcjax
        >>> plan = stability.plan(
        ...     lambda w, z: (w - z) ** 2,
        ...     [0.0, 1.0],
        ...     mcjax.chains.lazy_cycle(16),
        ...     mcjax.sgd(0.1),
        ...     x0=0.0,
        ...     runs=1000,
        ...     steps=100,
        ... )
        >>> list(plan.jobs)
        ['measured, n=16, T=100']
    """
    method = methods.check_method(method)
    if checks.one_of("saddle", saddle, [None, False, True]) is None:
        saddle = isinstance(methods.unwrapped(method), methods.SGDA)
    point = Point(
        task=Learning(loss, population, x0=x0, saddle=bool(saddle)),
        chain=check_finite(chain),
        steps=checks.count("steps", steps),
        schedule=method.step_size_schedule(),
        users_method=method,
    )
    return _plan({"measured": [point]}, runs, indices)


@Study
def generalization(
    task: Task,
    chains: Chains | None = None,
    *,
    runs: int,
    n: Sizes = (64, 256, 1024),
    steps: Steps = None,
    schedule: Schedule | float | None = None,
    indices: Indices = 8,
    method: MethodChoice = None,
) -> Plan:
    """Sweep n, T and the chain, with a verdict on each of the stability paper's theorems in mean.

    Each run draws its own data set, and is coupled with others as in `stability`.

    Args:
        task: A `problems.Learning`, or a function that makes one from `steps=` and `step_size=`.
        chains: By name, functions of n such as `chains.lazy_cycle`, or chains of a fixed size.
            A list of chains of one size is a sweep along 1 / (1 - lambda(P)). By default,
            independent draws.
        runs: How many there are at each point of the sweep.
        n: The number of examples, or a list to sweep.
        steps: T: a number, a list to sweep, or a function of n. By default, the paper's.
        schedule: A step size or a function of k. By default, the paper's constant one.
        indices: As in `stability`.
        method: A `Method`, or a function that makes one from the schedule, to measure in place of
            the paper's. It must do its own projecting. The theorems are then not applicable.

    Returns:
        A report whose findings are the estimates at the last point, and the theorems over all
        points. With several chains, each name ends in the chain's, as in "Theorem 3 [cycle]".

    Examples:
        >>> import mcjax
        >>> task = mcjax.problems.nearly_tight("linear", steps=64, step_size=0.1)
        >>> chains = {"cycle": mcjax.chains.lazy_cycle}
        >>> list(generalization.plan(task, chains, runs=1000, n=[16, 64]).jobs)
        ['cycle, n=16, T=16', 'cycle, n=64, T=64']
    """
    return _plan(plan_series(task, chains, n, steps, schedule, method), runs, indices)


def _plan(sweep: Mapping[str, Sequence[Point]], runs: int, indices: Indices) -> Plan:
    runs = checks.count("runs", runs, least=2)
    twins = None if indices == "all" else checks.count("indices (or 'all')", indices)
    all_series = Series.all_of(sweep)

    def job(point: Point) -> Job:
        takes_all = twins is None or twins >= point.chain.n
        chain = of_any_size(point.chain)
        process = Coupled(
            point.task, chain, point.method, point.steps, None if takes_all else twins
        )
        return Job(process, runs=runs, steps=point.steps, record=[point.steps], float64=True)

    def conclude(results: Mapping[str, Result]) -> Report:
        draft = Draft()
        for series in all_series:
            pairs = zip(series.points, series.own_results(results))
            found = by_quantity([estimators(at.task, at.chain.n, result) for at, result in pairs])
            series.add_estimates(draft, found)
            series.add_verdicts(draft, found, expected=RISKS, runs=runs)
        return draft.report(*results.values())

    jobs = {name: job(point) for series in all_series for name, point in series.jobs.items()}
    return Plan(jobs, conclude)
