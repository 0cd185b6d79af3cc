"""The studies of the figures on the PL paper."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from mixing_instances import two_states
from pl_instances import scalar_constants, sign

from mcjax import Chain, Method, Problem, Result, problems, schedules, sgd, stats, studies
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

Instance = tuple[Problem, Method, pl.Bound]

_DELTA = 0.05
_SHORT_K0 = 1000
_DRAWN_RUNS = 128  # beside an exact mean, they decide nothing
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
    delta: float = _DELTA,
    constants: pl.Constants | None = None,
    controls: Mapping[str, Chain | Callable[[Chain], Chain]] | None = None,
    wrong_runs: int = 8,
    decisive: str | None = None,
    wrong_t: float | None = None,
) -> Plan:
    """Test a theorem at the least k0 that it admits, and again with wrong chains as its controls.

    The claim and its judge are those of `studies.convergence`, whose other envelopes would
    double the time at these horizons.

    Args:
        controls: Wrong chains by name. Each may be a function of the right one.
        decisive: The name of a control. If the test misses it, the verdict is inconclusive.
        wrong_t: For a bound on the mean, a further control: the same runs against the bound for
            this summed distance.

    The findings are "theorem", "a mu", "k0" and "rate"; one for each control; and "corollary" if
    the problem fails a hypothesis of that.
    """
    name, _ = _THEOREMS[theorem]
    used = constants or problem.constants
    method, bound = _at_least_k0(problem, theorem, used, a_mu, delta)
    k0 = round(bound.k0)
    claim = claims_about_the_gap(problem, method, constants, delta)[name]
    in_probability = claim.delta is not None

    steps = round(steps_per_k0 * k0)
    watched = {name: claim.bound} if in_probability else {}
    kept = {} if in_probability else recorders_for_means(problem, method, runs=runs, steps=steps)
    jobs = {
        "right": Job(problem, method, runs=runs, steps=steps, envelopes=watched, recorders=kept)
    }
    for label, wrong in (controls or {}).items():
        chain = wrong if isinstance(wrong, Chain) else wrong(problem.chain)
        misled = Problem(chain, x0=problem.x0, grad=problem.grad, gap=problem.gap)
        jobs[label] = Job(misled, method, runs=wrong_runs, steps=steps, envelopes=watched)

    def conclude(results: Mapping[str, Result]) -> Report:
        right = results["right"]
        k = right.steps
        worst = problems.largest_gap(problem, method, k)

        find = None if in_probability else recursion_of(problem)
        exact = ExactMean.of(find, method, k, runs=runs, in_part=True)
        ceiling = functools.partial(problems.largest_gap, problem, method)

        def verdict_on(
            result: Result, exact: ExactMean | None = None, claim: stats.Claim = claim
        ) -> stats.Finding:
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
            "bound": _without_band(k, claim.bound(k), "bound"),
            "worst case": _without_band(k, worst, "bound"),
            "runs": _judged_curve(right, claim),
        }
        for label in controls or {}:
            findings[label] = verdict_on(results[label])
            curves[f"control: {label}"] = _judged_curve(results[label], claim)
        if wrong_t is not None:
            step_size = {"a": a_mu / used.mu, "k0": k0, "gap0": problems.first_gap(problem)}
            too_low = pl.mean_bound(dataclasses.replace(used, t=wrong_t), **step_size)
            too_bold = dataclasses.replace(claim, bound=too_low)
            findings["wrong t"] = verdict_on(right, exact, too_bold)
            curves["wrong t"] = _without_band(k, too_low(k), "bound")
        if decisive is not None:
            findings["theorem"] = _unless_missed(findings["theorem"], findings[decisive])
        return Report(findings, {"gap": curves})

    return Plan(jobs, conclude)


def trial_at_distance(t: float, *, A: float, runs: int, steps_per_k0: float) -> Plan:
    """`trial` of Theorem 3.3 on `sign`. Its control is the bound for independent signs."""
    problem = sign(flip=1 / (4 * t))
    options = {"runs": runs, "steps_per_k0": steps_per_k0, "wrong_t": 0.5}
    return trial(problem, "3.3", a_mu=2, constants=scalar_constants(problem, A), **options)


def worst_in_mean(box: Mapping[str, Sequence[float]], *, steps: int, evaluations: int) -> Plan:
    """Search the box of `_admissible` for the largest exact mean over Theorem 3.3's bound."""
    instance = functools.partial(_admissible, "3.3")
    options = {"steps": steps, "evaluations": evaluations, "restarts": 1}
    return studies.worst_case.plan(instance, box, **options, runs=_DRAWN_RUNS)


def worst_uniformly(
    theorem: str,
    box: Mapping[str, Sequence[float]],
    *,
    largest_k0: float,
    steps_per_k0: float,
    evaluations: int,
    runs: int,
) -> Plan:
    """Search the box of `_admissible` for the largest 95% quantile over a bound on single runs.

    The theorems' k0 are too large to search at. But for a large k0, the distribution of
    (k + k0) gap depends on k only through k / k0. So the search runs on a shorter clock, and only
    the winner gets `runs` runs at its own k0. The finding "ratio" is theirs. `largest_k0`
    keeps those runs affordable.
    """

    def shortened(**parameters: float) -> Instance | None:
        problem, _, bound = _admissible(theorem, **parameters)
        if bound.k0 > largest_k0:
            return None
        offset = bound.offset + bound.growth * math.log(bound.k0 / _SHORT_K0)
        method = sgd(schedules.harmonic(parameters["a_mu"], _SHORT_K0))
        return problem, method, dataclasses.replace(bound, offset=offset, k0=_SHORT_K0)

    options = {"steps": round(steps_per_k0 * _SHORT_K0), "evaluations": evaluations, "restarts": 1}
    plan = studies.worst_case.plan(shortened, box, **options, delta=_DELTA, exact=False)

    def conclude(results: Mapping[str, Any]) -> Report:
        search = plan.conclude(results)
        problem, method, bound = _admissible(theorem, **search.arguments)
        steps = round(steps_per_k0 * bound.k0)
        job = Job(problem, method, runs=runs, steps=steps, envelopes={"bound": bound}, float64=True)
        sups = job.run(jax.random.key(0), progress=False).sup("bound")
        ratio = stats.judge_search(
            lambda confidence: stats.quantiles(sups, 1 - _DELTA, confidence=confidence),
            what=f"The 95% quantile of a run's largest gap / bound, at k0 = {bound.k0:,.0f}",
        )
        return Report({**search, "ratio": ratio, "shortened": search["ratio"]}, search.curves)

    return Plan(plan.jobs, conclude)


def _admissible(
    theorem: str, share: float, curvature: float, slowness: float, slack: float, a_mu: float
) -> Instance:
    """`two_states` at the least k0 that the theorem admits, with the theorem's bound.

    The runs start at the optimum. From elsewhere a bound is about the first gap, which needs no
    search: the ratio at the first step tends to 1 as k0 grows.

    Args:
        slowness: The summed distance, over that of independent draws.
        slack: The declared A, over the largest squared curvature.
    """
    problem = two_states(slowness * max(share, 1 - share), share, curvature)
    constants = scalar_constants(problem, slack * problem.constants.Lg**2)
    return problem, *_at_least_k0(problem, theorem, constants, a_mu, _DELTA)


def _at_least_k0(
    problem: Problem, theorem: str, constants: pl.Constants, a_mu: float, delta: float
) -> tuple[Method, pl.Bound]:
    """SGD with the least k0 that the theorem admits, and the theorem's bound for it."""
    _, bound_for = _THEOREMS[theorem]
    a = a_mu / constants.mu
    in_probability = {} if bound_for is pl.mean_bound else {"delta": delta}
    gap0 = problems.first_gap(problem)
    bound = functools.partial(bound_for, constants, a=a, gap0=gap0, **in_probability)
    k0 = math.ceil(bound(k0=1).k0_min)
    return sgd(schedules.harmonic(a, k0)), bound(k0=k0)


def _unless_missed(finding: stats.Finding, control: stats.Finding) -> stats.Finding:
    if finding.verdict != stats.Verdict.HOLDS or control.verdict == stats.Verdict.VIOLATED:
        return finding
    return dataclasses.replace(finding, verdict=stats.Verdict.INCONCLUSIVE)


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


def uniform_quantile(problem: Problem, k0: float, runs: int, steps: int) -> Plan:
    """The 95% quantile of the largest (k + k0) gap up to each step, for the step 2 / (k + k0)."""
    method = sgd(schedules.harmonic(2, k0))
    job = Job(problem, method, runs=runs, steps=steps, envelopes={"rate": lambda k: 1 / (k + k0)})

    def conclude(results: Mapping[str, Result]) -> Report:
        result = results["gap"]
        k = result.steps[result.steps >= 5 * k0]
        sups = np.transpose([result.sup("rate", until=each) for each in k])
        quantile = Curve("horizon", k, *stats.quantiles(sups, 1 - _DELTA), "measured")
        last = stats.Finding(quantile.value[-1], quantile.low[-1], quantile.high[-1])
        findings = {"quantile": last, "k0": stats.measured(k0, "Of the step size.")}
        return Report(findings, {"quantile": {"measured": quantile}})

    return Plan({"gap": job}, conclude)
