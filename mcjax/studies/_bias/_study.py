"""How far from the optimum a constant step size leaves the mean iterate."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from mcjax import methods, stats
from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Method, Problem
from mcjax.engine import Result, widened
from mcjax.problems import ReadyProblem
from mcjax.stats import FALSE_ALARM, Estimate, Known, measured
from mcjax.studies._bias._transient import Errors, Transient
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._exact_mean import exact_finding
from mcjax.studies.evidence._sampled_mean import known_of_gap
from mcjax.studies.framework._report import Report, known_curve, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.jobs._plain import Job

_AXIS = "step size"
_QUANTITY = "|bias|"
_MOST_REMEMBERED = 0.1  # of the measured length, which may be what is left of the transient
_DRIFT_CONFIDENCE = 0.999
_ROUNDING = 100  # of the mean iterate, in units of the last place
_EXACT_ROUNDING = 1e-12


class _Contender(NamedTuple):
    label: str
    finding: str
    method: Callable[[float], Method]
    weights: Mapping[int, int]  # in its output, of SGD's iterates at multiples of the step size


_CONTENDERS = (
    _Contender("SGD", "exponent", methods.sgd, {1: 1}),
    _Contender(
        "Richardson-Romberg", "extrapolated_exponent", methods.richardson_romberg, {1: 2, 2: -1}
    ),
)


@Study
def bias(
    problem: ReadyProblem,
    sizes: Sequence[float],
    *,
    runs: int,
    steps: int,
    start: int | None = None,
) -> Plan:
    """|E[x] - x*| against a constant step size, with and without Richardson-Romberg.

    Each run averages its outputs over the steps after `start`. The curves "|bias|" are the
    length of the mean error, beside the exact one if the problem knows its `bias`. A bias that
    the runs cannot tell from zero has only an interval. So has one that they may not have reached
    by `start`: it takes as long to build up from x* as x_0 takes to be forgotten.

    The findings are "exponent" for SGD and "extrapolated_exponent" for Richardson-Romberg: that
    of the step size in the bias, from the least to the largest size at which it is resolved.
    They are exact if the problem knows its `bias`, and their details give the measured ones.

    Args:
        problem: A ready problem that knows `x_star`.
        sizes: The step sizes. Richardson-Romberg also takes twice each.
        runs: How many runs there are of each method at each size.
        steps: The samples that each run uses.
        start: The steps in which the runs forget x_0, which must be many times 1 / (mu size).
            By default half of them.

    Returns:
        A report with the two exponents, and the curves "|bias|".

    Examples:
        >>> import mcjax
        >>> problem = mcjax.problems.linear(mcjax.chains.sticky(2, 0.5), A=[1, 3], b=[0, 2])
        >>> list(bias.plan(problem, [0.1], runs=1000, steps=1000).jobs)
        ['SGD, 0.1', 'Richardson-Romberg, 0.1']
    """
    if not isinstance(problem, ReadyProblem) or problem.x_star is None:
        raise InputError(
            "The bias is measured from the optimum. Give a problem of the catalogue, or a "
            "problems.ReadyProblem with x_star=."
        )
    given = checks.finite_array("sizes", sizes, 1)
    rising = sorted({checks.real("A step size", size, above=0) for size in given.tolist()})
    runs = checks.count("runs", runs, least=2)
    steps = checks.count("steps", steps)
    start = steps // 2 if start is None else checks.count("start", start, least=0, most=steps - 1)
    watched = _with_error(problem)
    jobs = {
        _job_name(contender, size): Job(
            watched,
            methods.averaged(contender.method(size), start),
            runs=runs,
            steps=steps,
            record=[0, steps],
        )
        for contender in _CONTENDERS
        for size in rising
    }

    def conclude(results: Mapping[str, Result]) -> Report:
        draft = Draft()
        known = _known_biases(draft, problem, rising)
        runs_of = {
            contender.label: [Errors.of(results[_job_name(contender, size)]) for size in rising]
            for contender in _CONTENDERS
        }
        transient = Transient.of(problem, np.array(rising), runs_of["SGD"], start, steps)
        for contender in _CONTENDERS:
            own = runs_of[contender.label]
            length = _add_measurement(draft, problem, contender, own, transient)
            exact = _add_exact(draft, contender, own, transient, known)
            _add_exponent(draft, problem, contender, transient.sizes, length, exact)
        draft.notes += problem.facts.cautions
        return draft.report(*results.values())

    return Plan(jobs, conclude)


def _job_name(contender: _Contender, size: float) -> str:
    return f"{contender.label}, {size!r}"


def _with_error(problem: ReadyProblem) -> Problem:
    """The problem, recording x - x* as one vector."""

    def error(x: PyTree) -> jax.Array:
        return ravel_pytree(jax.tree.map(lambda own, best: own - best, x, problem.x_star))[0]

    return Problem(
        problem.chain, x0=problem.x0, loss=problem.loss, grad=problem.grad, metrics={"error": error}
    )


def _add_measurement(
    draft: Draft,
    problem: ReadyProblem,
    contender: _Contender,
    runs: Sequence[Errors],
    transient: Transient,
) -> Estimate:
    """Add the curve of the measured bias, and return it. Its limits allow for the transient."""
    sizes = transient.sizes
    confidence = stats.confidence_of_each(len(sizes))
    lengths = []
    for size, each in zip(sizes, runs):
        known = known_of_gap(problem, methods.sgd(max(contender.weights) * size), 1)
        lengths.append(_length(each.errors, confidence, finite=known == Known.BOUNDED))
    length = widened(Estimate(*np.transpose(lengths)), _rounding_of_optimum(problem))

    remains = transient.remains(contender.weights)
    drifts = np.array([_length(each.drifts, _DRIFT_CONFIDENCE, finite=True).low for each in runs])
    rounding = _ROUNDING * np.finfo(runs[0].errors.dtype).eps * transient.scale
    is_drifting = drifts > 2 * remains + rounding  # which refutes the rate behind `remains`
    remains = np.where(is_drifting, np.inf, remains)

    is_seen = (length.low > 0) & (length.high < np.inf)
    remembers = (remains > _MOST_REMEMBERED * length.high) & (length.high < np.inf)
    remembers |= is_seen & (remains > _MOST_REMEMBERED * length.value)
    with np.errstate(invalid="ignore"):
        shown = Estimate(
            np.where((length.low > 0) & ~remembers, length.value, np.nan),
            np.where(np.isinf(length.low), np.inf, np.maximum(length.low - remains, 0)),
            length.high + remains,
        )
    draft.curves[_QUANTITY][contender.label] = measured_curve(_AXIS, sizes, shown)

    if (is_unseen := ~is_seen & ~remembers).any():
        listed = _listed(sizes[is_unseen])
        draft.notes.append(f"The runs do not resolve the bias of {contender.label} at {listed}.")
    if remembers.any():
        later = transient.start_that_forgets(remembers)
        advice = f"Take start={later:,} and steps={2 * later:,}."
        if (remembers & is_drifting).any():
            advice = "Its mean is still moving. Take a later `start`."
        draft.notes.append(
            f"{contender.label} may not have forgotten x_0 at {_listed(sizes[remembers])}. {advice}"
        )
    return shown


def _rounding_of_optimum(problem: ReadyProblem) -> float:
    """How far x* may be from the true one: more, if it has just the digits of a float32."""
    x_star = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(problem.x_star)])
    with np.errstate(over="ignore"):
        is_single = (x_star == x_star.astype(np.float32)) & (x_star != x_star.astype(np.float16))
    units = np.where(is_single, np.finfo(np.float32).eps, np.finfo(float).eps)
    return float(np.linalg.norm(4 * units * x_star))


def _add_exponent(
    draft: Draft,
    problem: ReadyProblem,
    contender: _Contender,
    sizes: np.ndarray,
    length: Estimate,
    exact: np.ndarray,
) -> None:
    """`exact` is the exact length at the first sizes. If it covers two, it gives the exponent."""
    is_resolved = (length.value > 0) & (length.low > 0) & (length.high < np.inf)
    is_exact = len(exact) >= 2
    if is_exact:
        # A bias of 0 comes out as the rounding of the states' own optima.
        rounding = _EXACT_ROUNDING * np.abs(problem.recursion.residuals).max() / problem.facts.mu
        places = np.flatnonzero(exact > rounding)
    else:
        places = np.flatnonzero(is_resolved)
    if len(places) < 2:
        return
    ends = places[[0, -1]]
    sampled = stats.exponent_within(sizes[ends], Estimate(*(part[ends] for part in length)))
    detail = (
        f"The exponent of the step size in the bias of {contender.label}, "
        f"from {sizes[ends[0]]:g} to {sizes[ends[1]]:g}."
    )
    if is_exact:
        exponent = stats.slope(np.log(sizes[ends]), np.log(exact[ends]))
        finding = exact_finding(Estimate(exponent, exponent, exponent), sampled, detail)
    else:
        finding = measured(sampled, detail)
    draft.findings[contender.finding] = finding


def _listed(sizes: np.ndarray) -> str:
    return ", ".join(f"{size:g}" for size in sizes)


def _length(samples: np.ndarray, confidence: float, *, finite: bool) -> Estimate:
    """The mean vector's length. Its limits are the nearest and farthest points of its box."""
    vectors = stats.mean(samples, confidence=confidence, finite=finite)
    errors = stats.standard_error(samples)
    nearest = np.clip(0, vectors.low, vectors.high)
    farthest = np.maximum(np.abs(vectors.low), np.abs(vectors.high))
    value, noise, low, high = np.linalg.norm([vectors.value, errors, nearest, farthest], axis=-1)
    with np.errstate(invalid="ignore"):  # each coordinate's noise adds to the squared length
        corrected = np.sqrt(np.maximum(value**2 - noise**2, low**2))
    return Estimate(np.where(np.isinf(value), value, corrected), low, high)


def _known_biases(
    draft: Draft, problem: ReadyProblem, sizes: Sequence[float]
) -> dict[float, np.ndarray]:
    """SGD's exact bias at each size and at twice each, as far as there is one."""
    known = {}
    if problem.facts.find_recursion is None:
        return known
    for size in sorted({*sizes, *(2 * size for size in sizes)}):
        try:
            known[size] = problem.bias(size)
        except InputError as error:
            draft.notes.append(f"The exact bias is left out from the step size {size:g}. {error}")
            break
    return known


def _add_exact(
    draft: Draft,
    contender: _Contender,
    runs: Sequence[Errors],
    transient: Transient,
    known: Mapping[float, np.ndarray],
) -> np.ndarray:
    """Add the curve of the exact bias, and return its values: those at the first sizes."""
    weights = contender.weights
    covered = np.array([size for size in transient.sizes if max(weights) * size in known])
    if covered.size == 0:
        return covered
    exact = np.array(
        [sum(weight * known[times * size] for times, weight in weights.items()) for size in covered]
    )
    curve = known_curve(_AXIS, covered, np.linalg.norm(exact, axis=1), "exact")
    draft.curves[_QUANTITY][f"{contender.label}, exact"] = curve

    errors = np.stack([each.errors for each in runs[: len(covered)]], axis=1)
    _, low, high = stats.mean(errors, confidence=1 - FALSE_ALARM, finite=True)
    rounding = _ROUNDING * np.finfo(errors.dtype).eps * transient.scale
    is_missed = ((exact < low - rounding) | (exact > high + rounding)).any(axis=1)
    if is_missed.any():
        draft.notes.append(
            f"The runs miss the exact bias of {contender.label} at {_listed(covered[is_missed])}. "
            "Either they have not forgotten x_0 by `start`, or events too rare for them carry the "
            "mean."
        )
    return curve.value
