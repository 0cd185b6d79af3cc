"""The study that searches a box of instances for the largest ratio of the truth to a bound."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcjax import stats
from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax.stats import CONFIDENCE, Estimate, Finding, Verdict
from mcjax.studies._worst_case._box import Box
from mcjax.studies._worst_case._optimiser import Budget
from mcjax.studies._worst_case._outcome import Measurement, Search
from mcjax.studies._worst_case._question import Question
from mcjax.studies.evidence._deep_tails import with_guarantee
from mcjax.studies.framework._report import Curve, Report, known_curve, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.jobs._search import SearchJob
from mcjax.theory import round_down

_RATIO = "ratio"
_RUNS = 2048
_FEWEST_RUNS = 32
_RUNS_BEYOND = 20  # the quantile of one evaluation, by default
_LEAST_DELTA = 1e-99
_EVALUATIONS_PER_NUMBER = 30  # of the box, in each restart
_LEAST_EVALUATIONS = 80
_APART = 0.9  # a restart that ends below this share of the best has found something else
_INFINITE = (
    "Its runs diverge or give NaN, or its bound is not positive. Make sure that it meets the "
    "claim's hypotheses, and return None where they fail."
)


@Study
def worst_case(
    instance: Callable[..., Any],
    box: Mapping[str, Any],
    *,
    steps: int,
    delta: float | None = None,
    after: int = 0,
    evaluations: int | None = None,
    restarts: int = 3,
    runs: int | None = None,
    exact: bool = True,
) -> Plan:
    """Search a box of parameters for the instance that breaks a bound, or comes closest to it.

    An instance's ratio is the factor by which its bound must be multiplied to be just true. For a
    bound on the mean, that is the largest E[gap_k] / bound(k). For a uniform bound, it is the
    1 - delta quantile of a run's largest gap_k / bound(k).

    CMA-ES maximises the ratio. The winner is then measured anew, so that its luck in the search
    does not count. The verdict is "violated" or "not refuted": a search may miss a worse instance.

    Args:
        instance: Takes the box's parameters by name, as floats or NumPy arrays. It returns
            (problem, method, bound), with the bound as a function of k, or None where the claim's
            hypotheses fail. An instance that diverges is a counterexample.
        box: Each parameter's (low, high), as numbers or arrays. A positive range that spans a
            factor of ten is searched on a log scale. In place of a range,
            `chains.finite_family` gives `instance` a chain, and `problems.linear_family` a problem.
        steps: The last step at which the bound is claimed.
        delta: The share of runs that may ever cross the bound. None is for a bound on the mean.
        after: The last step at which the bound is not yet claimed.
        evaluations: About how many instances to try in all. By default each restart gets 30 for
            each number in the box, and at least 80.
        restarts: How many independent searches share those. A batch stores each as it ends.
        runs: Of each instance that is simulated: by default 2,048, or 20 / delta if delta is from
            1e-3 to 0.01. The winner gets 32 times as many. A smaller delta is reached by splitting,
            whose effort grows in proportion.
        exact: Whether to use the exact mean or tail of the instances that have one.

    Returns:
        A report with the finding "ratio" and one for each parameter, and the curves "ratio" of the
        search and "gap" of the winner. `instance(**report.arguments)` builds the winner again.

    Examples:
        >>> import jax, mcjax
        >>> def instance(stay):
        ...     problem = mcjax.problems.quadratic(mcjax.chains.sticky(2, stay), [1, 1], [1, -1])
        ...     return problem, mcjax.sgd(lambda k: 1 / (k + 1)), lambda k: 1 / k
        >>> options = dict(steps=100, evaluations=48, key=jax.random.key(0))
        >>> report = worst_case(instance, {"stay": (0, 0.5)}, **options)
        >>> print(report["ratio"].verdict, round(report["ratio"].value, 2), report["stay"].value)
        violated 1.48 0.5
    """
    parameters = Box(box)
    _check_names(instance, parameters.names)
    steps = checks.count("steps", steps, most=prng.MOST_STEPS)
    if delta is not None:
        delta = checks.real("delta", delta, least=_LEAST_DELTA, below=1)
    question = Question(
        function=instance,
        box=parameters,
        steps=steps,
        after=checks.count("after", after, least=0, most=steps - 1),
        delta=delta,
        runs=_runs(runs, delta),
        may_be_exact=checks.one_of("exact", exact, [True, False]),
    )
    restarts = checks.count("restarts", restarts)
    each = max(_EVALUATIONS_PER_NUMBER * parameters.dimension, _LEAST_EVALUATIONS)
    if evaluations is not None:
        each = checks.count("evaluations", evaluations, least=restarts) / restarts
    job = SearchJob(question, restarts, Budget.of(each, parameters.dimension))
    return Plan({"search": job}, functools.partial(_conclude, job))


@dataclass(frozen=True, eq=False, repr=False)
class SearchReport(Report):
    """A report with the `arguments` at which `instance` gives the winner."""

    arguments: Mapping[str, Any] = field(default_factory=dict)


def _check_names(instance: Callable[..., Any], names: list[str]) -> None:
    checks.function("instance", instance, "lambda p: (problem, method, bound)")
    if _RATIO in names:
        raise InputError(f"There is a finding called {_RATIO!r} already. Rename that parameter.")
    try:
        inspect.signature(instance).bind(**dict.fromkeys(names))
    except TypeError as error:
        raise InputError(
            f"instance must take the box's parameters {names} by name, and need no other: {error}."
        ) from None


def _runs(runs: int | None, delta: float | None) -> int:
    if runs is None:
        is_plain = delta is not None and not stats.needs_splitting(delta, 1)
        return max(_RUNS, math.ceil(_RUNS_BEYOND / delta)) if delta and is_plain else _RUNS
    runs = checks.count("runs", runs, least=_FEWEST_RUNS, most=2**24)
    if delta and not (stats.needs_splitting(delta, runs) or stats.is_resolved(delta, runs)):
        raise InputError(
            f"{runs:,} runs cannot resolve delta = {delta:g}. Take more, or leave runs out."
        )
    return runs


def _conclude(job: SearchJob, results: Mapping[str, Search]) -> Report:
    search = results["search"]
    box = job.question.box
    point = np.array(search.best.point)
    parameters = box.findings(point)
    notes = [
        f"The worst instance found is instance({box.source(point)}).",
        _note_on_the_constant(search.measurement.surely_above),
        _note_on_edges(parameters),
        _note_on_restarts(search),
        *search.measurement.notes,
    ]
    return SearchReport(
        {_RATIO: stats.with_caveats(_ratio(search.measurement), _failures(search)), **parameters},
        {_RATIO: _progress(search, job.budget), "gap": search.measurement.curves},
        tuple(filter(None, notes)),
        arguments=box.arguments(point),
    )


def _ratio(measurement: Measurement) -> Finding:
    def measure(confidence: float) -> Estimate:
        sure = measurement.ratio._replace(low=measurement.surely_above)
        return measurement.ratio if confidence == CONFIDENCE else sure

    finding = stats.judge_search(measure, what=measurement.what)
    if finding.verdict == Verdict.NOT_REFUTED and finding.value > 1 and finding.low < finding.high:
        finding = stats.with_caveats(finding, "This one may be a counterexample: take more runs.")
    if finding.value == math.inf:
        finding = stats.with_caveats(finding, _INFINITE)
    if measurement.plain_high is not None:
        finding = with_guarantee(finding, measurement.plain_high)
    # The ratio says it all, and a looseness would hide that worse instances may exist.
    return dataclasses.replace(finding, looseness=None, last_looseness=None)


def _failures(search: Search) -> str:
    failing = [restart for restart in search.restarts if restart.failed]
    if not failing:
        return ""
    failed = sum(restart.failed for restart in failing)
    return (
        f"{failed:,} points failed and were not tested, so they may hide a worse instance. The "
        f"first failure was {failing[0].first_failure}"
    )


def _note_on_the_constant(least: float) -> str:
    if least == math.inf:
        return "No multiple of the bound is true of it."
    if not least > 0:
        return ""
    return f"No multiple of the bound below {round_down(least):g} is true of it."


def _note_on_edges(parameters: Mapping[str, Finding]) -> str:
    names = ", ".join(name for name, finding in parameters.items() if finding.caveats)
    return f"On the box's edge: {names}. A larger box may hold a worse instance." if names else ""


def _note_on_restarts(search: Search) -> str:
    restarts = search.restarts
    note = f"The search evaluated {sum(each.evaluated for each in restarts):,} instances"
    if outside := sum(each.outside for each in restarts):
        note += f", and passed over {outside:,} points outside the hypotheses"
    if len(restarts) == 1:
        return f"{note}."
    scores = sorted((each.score for each in restarts), reverse=True)
    note += f". Its restarts ended near {', '.join(f'{score:.3g}' for score in scores)}."
    if scores[1] < _APART * scores[0]:
        note += " No second one came near the best, so more restarts may find a worse instance."
    return note


def _progress(search: Search, budget: Budget) -> dict[str, Curve]:
    """Each generation's best score, which luck inflates, beside the winner's true ratio."""
    axis = "instances evaluated in a restart"
    curves = {}
    for restart in search.restarts:
        scores = np.array(restart.best_scores)
        evaluated = budget.population * np.arange(1, len(scores) + 1)
        label = f"restart {restart.number + 1}, best of a generation"
        curves[label] = measured_curve(axis, evaluated, [scores] * 3)
    ends = np.array([budget.population, budget.evaluations])
    winner = (np.full(2, part) for part in search.measurement.ratio)
    curves["the winner, measured anew"] = measured_curve(axis, ends, winner)
    curves["bound"] = known_curve(axis, ends, 1.0, "bound")
    return curves
