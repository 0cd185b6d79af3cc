"""The studies of the figures on the PL paper."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax import Chain, Problem, Result, problems, schedules, sgd, stats
from mcjax.studies import (
    Curve,
    ExactMean,
    GapEvidence,
    Job,
    MeanGap,
    Plan,
    Report,
    recorders_for_means,
    recursion_of,
)
from mcjax.studies.pl_paper import claims_about_the_gap
from mcjax.theory import pl

_THEOREMS = {
    "3.1": ("Theorem A.4", pl.uniform_bound),
    "3.2": ("Theorem D.1", pl.martingale_bound),
    "3.3": ("Theorem B.1", pl.mean_bound),
}


def trial(
    problem: problems.ReadyProblem,
    theorem: str,
    *,
    a_mu: float,
    runs: int,
    steps_per_k0: float,
    delta: float = 0.05,
    constants: pl.Constants | None = None,
    wrong_chain: Chain | Callable[[Chain], Chain] | None = None,
    wrong_runs: int = 8,
    idle_control: bool = False,
) -> Plan:
    """Test a theorem at the least k0 that it admits, and again with a wrong chain as its control.

    The claim and its judge are those of `studies.convergence`, whose other envelopes would
    double the time at these horizons.

    The `wrong_chain` may be a function of the right one. For a bound on single runs,
    `idle_control` takes in its place a sampler whose batches are all empty. Every run then stays at
    its first gap, so these runs are judged without being simulated.

    The findings are "theorem", "a mu", "k0" and "rate"; "control" if there is one; and "corollary"
    if the problem fails a hypothesis of that.
    """
    name, bound_for = _THEOREMS[theorem]
    used = constants or problem.constants
    a = a_mu / used.mu
    in_probability = {} if bound_for is pl.mean_bound else {"delta": delta}
    gap0 = problems.first_gap(problem)
    any_bound = bound_for(used, a=a, k0=1, gap0=gap0, **in_probability)
    k0 = math.ceil(any_bound.k0_min)
    method = sgd(schedules.harmonic(a, k0))
    claim = claims_about_the_gap(problem, method, constants, delta)[name]

    steps = round(steps_per_k0 * k0)
    watched = {name: claim.bound} if in_probability else {}
    kept = {} if in_probability else recorders_for_means(problem, method, runs=runs, steps=steps)
    jobs = {
        "right": Job(problem, method, runs=runs, steps=steps, envelopes=watched, recorders=kept)
    }
    if wrong_chain is not None:
        chain = wrong_chain if isinstance(wrong_chain, Chain) else wrong_chain(problem.chain)
        misled = Problem(chain, x0=problem.x0, grad=problem.grad, gap=problem.gap)
        jobs["wrong"] = Job(misled, method, runs=wrong_runs, steps=steps, envelopes=watched)

    def conclude(results: Mapping[str, Result]) -> Report:
        right = results["right"]
        k = right.steps
        worst = problems.largest_gap(problem, method, k)
        recorded = dataclasses.replace(claim, bound=claim.bound(k), trivial=worst)

        find = None if in_probability else recursion_of(problem)
        exact = ExactMean.of(find, method, k, runs=runs, in_part=True)
        ceiling = functools.partial(problems.largest_gap, problem, method)

        def verdict_on(result: Result, exact: ExactMean | None = None) -> stats.Finding:
            mean = MeanGap.of(result, problem, method, trivial=math.inf)
            return GapEvidence(result, mean, exact, ceiling).finding(name, claim)

        findings = {
            "theorem": verdict_on(right, exact),
            "a mu": stats.measured(a_mu, "Of the step size a / (k + k0)."),
            "k0": stats.measured(k0, "The least that the theorem admits."),
            "rate": _rate_in_the_bounds_clock(right, k0),
            **_unmet_corollary(problem, right),
        }
        curves = {
            "bound": _without_band(k, recorded.bound, "bound"),
            "worst case": _without_band(k, worst, "bound"),
            "runs": _judged_curve(right, claim),
        }
        if "wrong" in results:
            findings["control"] = verdict_on(results["wrong"])
            curves["control"] = _judged_curve(results["wrong"], claim)
        elif idle_control:
            sups = np.full(wrong_runs, gap0 / np.min(recorded.bound))
            findings["control"] = stats.judge_sups(recorded, sups)
            curves["control"] = _without_band(k, np.full(len(k), gap0), "exact")
        return Report(findings, {"gap": curves})

    return Plan(jobs, conclude)


def _judged_curve(result: Result, claim: stats.Claim) -> Curve:
    """The mean gap, or for a bound on single runs the largest gap of all the runs."""
    if claim.delta is None:
        mean = stats.mean(result["gap"], nonnegative=True, finite=True)
        return Curve("step", result.steps, *mean, "measured")
    return _without_band(result.steps, result["gap"].max(axis=0), "measured")


def _without_band(
    k: np.ndarray, values: np.ndarray, kind: Literal["measured", "exact", "bound"]
) -> Curve:
    return Curve("step", k, values, values, values, kind)


def _rate_in_the_bounds_clock(result: Result, k0: int) -> stats.Finding:
    """The bounds are powers of k + k0, and k0 is not small beside these horizons."""
    is_late = result.steps >= result.horizon // 10
    decay = stats.decay(result.steps[is_late] + k0, result["gap"][:, is_late])
    detail = "The exponent of the mean gap in k + k0, over the last decade of steps."
    return stats.Finding(decay.slope, decay.low, decay.high, detail)


def _unmet_corollary(problem: problems.ReadyProblem, result: Result) -> dict[str, stats.Finding]:
    corollary = problem.facts.corollary
    if corollary is None or all(each.status != "failed" for each in corollary.hypotheses):
        return {}
    finding = stats.judge(
        stats.Claim(None, hypotheses=corollary.hypotheses),
        lambda confidence: stats.mean(result["gap"][:, -1], confidence=confidence),
        what="The last mean gap",
        runs=len(result.runs),
    )
    return {"corollary": finding}


def envelopes(problem: problems.ReadyProblem, runs: int, steps: int) -> Plan:
    """Fit c log(k/delta)/(k+20) in three ways on half the runs, and watch the other half."""
    delta = 0.05
    after = steps // 100
    fitted = slice(None, runs // 2)
    watched = slice(runs // 2, None)

    def shape(k: ArrayLike) -> jax.Array:
        return jnp.log(k / delta) / (k + 20)

    def crossings(result: Result, c: float, checkpoints: np.ndarray) -> list[stats.Finding]:
        """The share of the watched runs that has crossed c times the shape, by each step."""
        confidence = stats.confidence_of_each(len(checkpoints))
        sups = (result.sup("shape", after=after, until=k)[watched] for k in checkpoints)
        return [stats.crossing(sup / c, delta, confidence=confidence) for sup in sups]

    def conclude(results: Mapping[str, Result]) -> Report:
        result = results["gap"]
        is_late = result.steps > after
        k = result.steps[is_late]
        gaps = result["gap"][:, is_late]
        levels = np.asarray(shape(k.astype(float)))
        ratios = gaps[fitted] / levels
        constants = {
            "pointwise": np.quantile(ratios, 1 - delta, axis=0).max(),
            "at checkpoints": stats.calibrate(ratios.max(axis=1), delta),
            "at every step": stats.calibrate(result.sup("shape", after=after)[fitted], delta),
        }

        findings = {}
        gap = {"95% quantile": Curve("step", k, *stats.quantiles(gaps, 1 - delta), "measured")}
        shares = {}
        for name, c in constants.items():
            crossed = crossings(result, c, k)
            findings[name] = crossed[-1]
            gap[name] = _without_band(k, c * levels, "bound")
            value, low, high = np.array([(f.value, f.low, f.high) for f in crossed]).T
            shares[name] = Curve("step", k, value, low, high, "measured")
        shares["delta"] = _without_band(k, np.full(len(k), delta), "exact")
        return Report(findings, {"gap": gap, "share that has crossed": shares})

    method = sgd(schedules.harmonic(4, 20))
    job = Job(problem, method, runs=runs, steps=steps, envelopes={"shape": shape})
    return Plan({"gap": job}, conclude)
