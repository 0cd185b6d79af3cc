"""The constants and the lemmas of the PL paper, checked along every path."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from mcjax import methods, stats
from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.jax_helpers import PyTree, look_up
from mcjax.chains import FiniteChain
from mcjax.core import Method, Problem
from mcjax.engine import Descent, Result, check_method
from mcjax.problems import ReadyProblem, summed_distance
from mcjax.stats import Claim, Finding, Hypothesis, Verdict, checked, judge_exact
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.framework._report import Report, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.jobs._plain import Job
from mcjax.studies.pl_paper._audit import Audit, Field
from mcjax.studies.pl_paper._theorems import bounded_noise, problem_hypotheses
from mcjax.theory import pl
from mcjax.theory.markov import DENSE_STATES

_NEED_BOUNDED_NOISE = ("A, B, C", "Lemma 4.2", "Lemma C.9")


@Study
def pathwise(
    problem: Problem,
    method: Method | None = None,
    *,
    runs: int,
    steps: int,
    constants: pl.Constants | None = None,
) -> Plan:
    """Search along simulated paths for a point that contradicts the constants or the lemmas.

    Each finding is the largest ratio of an inequality's two sides over all runs and steps, and
    names the point: "mu", "L", "Lg", "A, B, C" and "t", then "Lemma 4.2", "Lemma C.1" to
    "Lemma C.9" and "Corollary C.3". `holds` covers only the points visited. All is in float64.
    Any method may lead the way, but Lemmas 4.2 and C.9 are checked only for plain SGD.

    `report.results["paths"]` records the decomposition of Section 4: the vectors "martingale",
    "poisson_martingale" and "remainder", with G - grad f = the first two less the third, and the
    sums of equation (13), whose names end in "_term". Where the Poisson equation cannot be solved,
    the last two vectors are one, "markov"; for a `grad=` of your own all three are "noise".

    Args:
        problem: A `Problem` with a gap.
        method: By default, a ready problem's own.
        runs: How many independent paths to follow.
        steps: How many steps of each to check.
        constants: The `theory.pl.Constants` to test, in place of the problem's.

    Returns:
        A report with a finding for each inequality that the known constants allow. A ratio above
        1 is `violated`.

    Examples:
        >>> import mcjax
        >>> from mcjax.theory import pl
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
        >>> too_small = pl.Constants(Lg=0.5)
        >>> report = pathwise(problem, key=jax.random.key(0), runs=2, steps=3, constants=too_small)
        >>> print(report["Lg"].verdict, round(report["Lg"].value, 3))
        violated 2.0
    """
    method = check_method(problem, method)
    declared = constants
    constants = declared or problem.constants
    if constants is None or problem.gap is None:
        raise InputError("This study needs the gap, and constants=theory.pl.Constants(...).")

    notes = []
    field = _field(problem)
    try:
        poisson = None if field is None else _poisson(problem, field)
    except TooLargeError as error:
        poisson = None
        notes.append(str(error))
    if poisson is None:
        notes.append("The Poisson equation was not solved, so Lemmas C.1 to C.9 were not checked.")
    if constants.unknown:
        notes.append(f"What needs {', '.join(constants.unknown)} was not checked.")
    if methods.plain_schedule(method) is None:
        notes.append("Lemmas 4.2 and C.9 are about a step of plain SGD, and were not checked.")

    def hypotheses_of(name: str) -> list[Hypothesis]:
        hypotheses = [bounded_noise(problem)] if name in _NEED_BOUNDED_NOISE else []
        if name.startswith(("Lemma C.", "Corollary C.")):
            hypotheses += problem_hypotheses(problem, declared)
        if name == "Lemma 4.2":
            hypotheses.append(_small_steps(method, constants))
        return hypotheses

    def conclude(results: Mapping[str, Result]) -> Report:
        result = results["paths"]
        draft = Draft(notes=list(notes))
        if result["gap"].dtype != np.float64:
            draft.notes.append("This device has no float64, so rounding can hide a contradiction.")
        for name in sorted(result.final.worst, key=_constants_then_lemmas):
            draft.findings[name] = _worst_point(result, name, hypotheses_of(name))
        if isinstance(problem.chain, FiniteChain) and constants.t is not None:
            _add_summed_distance(draft, problem.chain, constants.t)
        terms = [name for name in result.names if name.endswith("_term")]
        for name in ("gap", *terms):
            curve = measured_curve("step", result.steps, stats.mean(np.abs(result[name])))
            draft.curves["mean absolute value"][name] = curve
        return draft.report(result)

    audit = Audit(Descent(problem, method), constants, field, poisson)
    return Plan({"paths": Job(audit, runs=runs, steps=steps, float64=True)}, conclude)


def _field(problem: Problem) -> Field | None:
    """g(x, z), the gradient without martingale noise, if it is known."""
    if isinstance(problem, ReadyProblem):
        return problem.facts.field
    return None if problem.loss is None else jax.grad(problem.loss)


def _poisson(problem: Problem, field: Field) -> Field | None:
    """V(x, z), which solves V - PV = g - grad f, if it can be found."""
    if isinstance(problem, ReadyProblem) and problem.facts.find_poisson is not None:
        return problem.facts.find_poisson()
    chain = problem.chain
    if not (isinstance(chain, FiniteChain) and chain.n <= DENSE_STATES and chain.analysis.mixes):
        return None
    weights = chain.analysis.poisson(np.eye(chain.n))  # V(x, z) is linear in the fields

    def poisson(x: PyTree, z: jax.Array, *data: PyTree) -> PyTree:
        states = jnp.arange(chain.n, dtype=jnp.int32)
        fields = jax.vmap(lambda state: field(x, state, *data))(states)
        return jax.tree.map(lambda leaf: jnp.tensordot(look_up(weights, z), leaf, 1), fields)

    return poisson


def _small_steps(method: Method, constants: pl.Constants) -> Hypothesis:
    largest = pl.largest_step_size(constants)
    statement = f"step sizes of at most {largest:.4g}"
    schedule = methods.plain_schedule(method)
    if schedule is None or methods.power_law(schedule) is None:  # it may grow later
        return Hypothesis(statement, "unknown")
    first = float(methods.size_at(schedule, 0))
    return checked(first <= largest * (1 + 1e-6), f"{statement} (the first is {first:.4g})")


def _constants_then_lemmas(name: str) -> tuple[bool, str]:
    is_lemma = name.startswith(("Lemma", "Corollary"))
    return is_lemma, name.split()[-1]


def _worst_point(result: Result, name: str, hypotheses: list[Hypothesis]) -> Finding:
    worst = result.final.worst[name]
    run = int(np.argmax(worst["ratio"]))
    point = np.array2string(worst["x"][run], precision=4, threshold=8, separator=", ")
    what = (
        f"The largest ratio of the two sides in {len(result.runs):,} runs: at step "
        f"{worst['step'][run]:,} of run {result.runs[run]}, where x = {point}"
    )
    rounding = np.finfo(result["gap"].dtype).eps ** 0.5
    claim = Claim(1 + rounding, hypotheses=hypotheses)
    finding = judge_exact(claim, worst["ratio"][run], what=what)
    finding = dataclasses.replace(finding, last_looseness=None)  # only the worst step is kept
    skipped = worst["skipped"].sum()
    if finding.verdict != Verdict.HOLDS or not skipped:
        return finding
    reason = f"But a side is NaN at {skipped:,} of the steps."  # where the ratio could be anything
    return stats.inconclusive(finding, what, reason)


def _add_summed_distance(draft: Draft, chain: FiniteChain, declared: float) -> None:
    """Test the declared t. An upper bound on the chain's can confirm it, but not refute it."""
    t = summed_distance(chain)
    if t is not None and (chain.analysis.summed_distance_is_exact or t <= declared):
        claim = Claim(declared * (1 + 1e-9))
        draft.findings["t"] = judge_exact(claim, t, what="The chain's summed distance")
