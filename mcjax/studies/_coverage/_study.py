"""How often the confidence intervals from one run of an averaged method cover the optimum."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from mcjax import methods
from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_pytree
from mcjax.core import Method, Problem, Schedule
from mcjax.engine import check_method, check_record
from mcjax.problems import plain_sgd, step_sizes
from mcjax.studies._coverage import _findings
from mcjax.studies._coverage._bootstrap import Bootstrap, fewest_replicas
from mcjax.studies._coverage._inference import Along, Inference
from mcjax.studies._coverage._intervals import (
    BatchMeans,
    Interval,
    RandomScaling,
    TrueCovariance,
    name_of,
)
from mcjax.studies._coverage._target import target_of
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.framework._report import Report
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.jobs._tallied import TallyJob

_PLAIN = "bootstrap"
_BLOCK = "block bootstrap"
_BUILT_IN = (TrueCovariance.name, BatchMeans.name, RandomScaling.name, _PLAIN, _BLOCK)
_TAKEN = (*_BUILT_IN, _findings.KOLMOGOROV, "level")
_USUAL_REPLICAS = 99


@Study
def coverage(
    problem: Problem,
    method: Method,
    *,
    runs: int,
    steps: int,
    direction: PyTree = None,
    level: float = 0.95,
    intervals: Sequence[str | Interval] | None = None,
    record: Sequence[int] | None = None,
    batches: int = 10,
    replicas: int | None = None,
    block: int | Schedule | None = None,
    x_star: PyTree = None,
    covariance: ArrayLike | None = None,
) -> Plan:
    """How often confidence intervals from one run cover u'x*, and how wide they are, against n.

    Each interval is centred on u'x̄_n, the average of the n iterates after the burn-in. The findings
    are the coverages at the last step: "true covariance", "batch means", "random scaling",
    "bootstrap", "block bootstrap" and your own. "Kolmogorov distance" is that between the standard
    normal and √n u'(x̄_n - x*) / √(u'Σu), where Σ is the problem's `averaged_covariance`.

    The runs are reduced to counts as they are computed, so the memory does not grow with them.
    A run that diverges is not covered.

    Args:
        problem: A ready problem, or any `Problem` if you give `x_star`.
        method: One that averages with equal weights: `methods.averaged(method, start)`, whose start
            is the burn-in, or `sgd(schedule, average="uniform")`.
        runs: How many independent runs to make.
        steps: The samples that each run uses, with those of the burn-in.
        direction: u, shaped like x0 or flat; by default the first axis.
        level: The coverage that the intervals aim at.
        intervals: The names of those to measure, and instances of your own `Interval`. By default
            all five are measured. Each bootstrap repeats every step for each of its replicas.
        record: The steps at which to measure, beside the last. By default n is halved from its
            last value for as long as it is at least `batches`.
        batches: The number of equal batches for "batch means".
        replicas: Their number in each bootstrap; by default 99, or more if the level needs them.
        block: The steps for which "block bootstrap" keeps its weights: a number, or a function of
            the step k at which a block begins. By default it is k^0.4. A block should be much
            longer than the chain's mixing time, and shorter than one over the step size.
        x_star: The optimum, in place of a ready problem's own.
        covariance: Σ, in place of a ready problem's own. Without either, "true covariance" and the
            Kolmogorov distance are left out.

    Returns:
        A report with those findings, and the curves "coverage", "median width" and
        "Kolmogorov distance".

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.linear(mcjax.chains.sticky(2, 0.8), A=[1, 1], b=[1, -1])
        >>> method = mcjax.sgd(mcjax.schedules.power(a=1, k0=1, b=0.5), average="uniform")
        >>> options = dict(key=jax.random.key(0), runs=1000, steps=2000)
        >>> report = coverage(problem, method, **options, intervals=["batch means"])
        >>> report["batch means"].low > 0.8
        True
    """
    inner, burn_in = _without_average(check_method(problem, method))
    steps = checks.count("steps", steps, most=prng.MOST_STEPS)
    level = checks.share("level", level)
    batches = checks.count("batches", batches, least=2)
    replicas = _check_replicas(replicas, level)
    block_length, block_text = _check_block(block, steps)
    counts = _counts(record, steps, burn_in, batches)
    target = target_of(problem, direction, x_star, covariance)
    along = Along(inner, target.direction)
    averaged = methods.Averaged(along, burn_in)

    def built(choice: str | Interval) -> tuple[Interval, str]:
        """The interval, and a sentence on its settings."""
        if isinstance(choice, Interval):
            return choice, ""
        if choice == TrueCovariance.name:
            if target.variance is None:
                raise InputError(f"{choice!r} cannot be measured. {target.why_no_variance}")
            return TrueCovariance(target.variance), f"u'Σu is {target.variance:.6g}."
        if choice == BatchMeans.name:
            return BatchMeans(batches, counts), f"It has {batches} batches."
        if choice == RandomScaling.name:
            return RandomScaling(), ""
        if choice == _PLAIN:
            every_step = methods.constant(1)
            return Bootstrap(choice, averaged, replicas, every_step), f"It has {replicas} replicas."
        settings = f"It has {replicas} replicas, and blocks of {block_text}."
        return Bootstrap(choice, averaged, replicas, block_length), settings

    chosen = _check_intervals(intervals, has_variance=target.variance is not None)
    if not chosen and target.variance is None:
        raise InputError(f"There is nothing to measure. Name an interval. {target.why_no_variance}")
    made = {name: built(choice) for name, choice in chosen.items()}
    by_name = {name: interval for name, (interval, _) in made.items()}
    inference = Inference(
        problem, along, burn_in, by_name, target.truth, target.size, target.variance, level
    )

    def conclude(results: Mapping[str, Any]) -> Report:
        tally = results["intervals"]
        draft = Draft()
        descriptions = {name: description for name, (_, description) in made.items()}
        _findings.add_coverages(draft, tally, inference, descriptions)
        if target.variance is None:
            left_out = "The true covariance and the Kolmogorov distance are left out."
            draft.notes.append(f"{left_out} {target.why_no_variance}")
        else:
            _findings.add_kolmogorov_distance(draft, tally, inference)
            if covariance is None:
                draft.notes += _notes_on_covariance(inner)
        if problem.data is not None:
            draft.notes.append("Each run draws its own data, but all must cover the same x_star.")
        if tally.failures:
            diverged = f"{tally.failures:,} of {len(tally.runs):,} runs diverged"
            draft.notes.append(f"{diverged}. They are not covered, and their widths count as +inf.")
        return Report(draft.findings, dict(draft.curves), tuple(draft.notes))

    job = TallyJob(
        inference,
        runs=runs,
        steps=steps,
        record=(burn_in + counts).tolist(),
        count=_findings.count,
        cautions=problem.cautions(method, steps),
    )
    return Plan({"intervals": job}, conclude, takes_summaries=True)


def _without_average(method: Method) -> tuple[Method, int]:
    """The method whose outputs are averaged, and the burn-in."""
    if isinstance(method, methods.Averaged):
        return method.method, method.start
    if isinstance(method, methods.SGD) and method.average == "uniform":
        return dataclasses.replace(method, average=None), 0
    raise InputError(
        "The intervals are for an average of the iterates with equal weights. Pass "
        'methods.averaged(method, start=burn_in), or sgd(schedule, average="uniform"). '
        "The average goes outside any other method, as in averaged(local(...))."
    )


def _counts(record: Sequence[int] | None, steps: int, burn_in: int, batches: int) -> np.ndarray:
    """How many iterates have been averaged at each recorded step."""
    first = steps if record is None else min([*check_record(record, steps), steps])
    if first - burn_in < batches:
        raise InputError(
            f"Every recorded step must come at least batches = {batches} steps after the burn-in "
            f"of {burn_in:,}; got step {first:,}. Take more steps, or fewer batches."
        )
    if record is not None:
        return np.unique([*check_record(record, steps), steps]) - burn_in
    halved = (steps - burn_in) >> np.arange(32)
    return halved[halved >= batches][::-1]


def _check_replicas(replicas: int | None, level: float) -> int:
    fewest = fewest_replicas(level)
    if replicas is None:
        return max(_USUAL_REPLICAS, fewest)
    return checks.count(f"At the level {level:g}, replicas", replicas, least=fewest)


def _check_block(block: int | Schedule | None, steps: int) -> tuple[Schedule, str]:
    """The length of a block as a function of k, and in words."""
    if block is None:
        return as_pytree(_usual_block), "k^0.4 steps"
    if callable(block):
        lengths = step_sizes(block, np.r_[0, np.geomspace(1, steps).round()])
        if not np.all(lengths >= 0):
            raise InputError(f"block must give a length at every step k; got {lengths.min()}.")
        return as_pytree(block), "block(k) steps"
    length = checks.count("block", block, most=prng.MOST_STEPS)
    return methods.constant(length), f"{length:,} steps"


def _usual_block(k: jax.Array) -> jax.Array:
    """It outgrows any mixing time, but not one over a step size that falls like k^-1/2."""
    return k**0.4


def _check_intervals(
    intervals: Sequence[str | Interval] | None, has_variance: bool
) -> dict[str, str | Interval]:
    """Each choice by the name of its finding."""
    if intervals is None:
        return {name: name for name in _BUILT_IN if has_variance or name != TrueCovariance.name}
    if not isinstance(intervals, list | tuple):
        raise InputError(f"intervals must be a list, such as ['batch means']; got {intervals!r}.")
    chosen = {}
    for choice in intervals:
        if isinstance(choice, str):
            name = checks.one_of("An interval", choice, _BUILT_IN)
        elif isinstance(choice, Interval):
            name = name_of(choice)
            if not isinstance(name, str) or name in _TAKEN:
                raise InputError(f"Your interval cannot be called {name!r}. Change its `name`.")
        else:
            raise InputError(
                "An interval must be a name, or an instance of a subclass of studies.Interval; "
                f"got {choice!r}."
            )
        if name in chosen:
            raise InputError(f"Two intervals are called {name!r}. Give each a `name` of its own.")
        chosen[name] = choice
    return chosen


def _notes_on_covariance(method: Method) -> list[str]:
    plain = plain_sgd(method)
    sizes = None if plain is None or plain.average else methods.power_law(plain.schedule)
    if sizes is not None and 0.5 <= sizes.b < 1:
        return []
    return [
        "Σ is the limit for plain SGD with a step size a/(k+k0)^b and 1/2 <= b < 1. This method's "
        "average may have another covariance or a bias, so that the true covariance need not tend "
        "to the level, nor the Kolmogorov distance to 0."
    ]
