"""The problems and studies that the figures need beyond mcjax's catalogue."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from scipy import stats as scipy_stats

from mcjax import Result, chains, problems, projections, schedules, sgd, stats, studies
from mcjax.studies import Curve, Job, Plan, Report
from mcjax.theory import pl, stability


def sign(flip: float, sigma: float = 1.0, x0: float = 0.0) -> problems.ReadyProblem:
    """f = x^2 / 2 with the field x -+ sigma on two states."""
    chain = chains.finite([[1 - flip, flip], [flip, 1 - flip]])
    return problems.quadratic(chain, [1, 1], [sigma, -sigma], x0=x0)


def sign_constants(flip: float, A: float, sigma: float = 1.0) -> pl.Constants:
    return pl.Constants(mu=1, L=1, Lg=1, A=A, B=0, C=sigma**2 * A / (A - 1), d=1, t=1 / (4 * flip))


def min_sep_regression(features: Any, targets: Any, b: int) -> problems.ReadyProblem:
    """With a mean batch of 8, whatever b is."""
    n = len(targets)
    return problems.supervised(features, targets, chains.min_sep(n, b, 1 / (n / 8 - (b - 1))))


def admissible(problem: problems.ReadyProblem, runs: int, steps_per_k0: float) -> Plan:
    """A convergence study at the least k0 that Theorem B.1 admits."""
    a = 2 / problem.constants.mu
    k0 = math.ceil(pl.mean_bound(problem.constants, a=a, k0=1, gap0=0).k0_min)
    method, steps = sgd(schedules.harmonic(a, k0)), round(steps_per_k0 * k0)
    return studies.convergence.plan(problem, method, runs=runs, steps=steps)


def centred_huber() -> problems.Learning:
    """Huber(w - z), z spread over [-1/2, 1/2]. It starts at its optimum, so only noise is seen."""
    constants = stability.Constants(G=1, L=1, f0=0.125, B=1, D0=0, diameter=2)
    population = np.linspace(-0.5, 0.5, 101)
    return problems.Learning(
        optax.huber_loss,
        population,
        x0=0.0,
        project=projections.ball(1),
        constants=constants,
        x_star=0.0,
    )


def random_game(rho: float = 0.0, kappa: float = 0.0) -> problems.Learning:
    """Sixteen random rows in 3 + 3 dimensions, each part of norm 1."""
    rng = np.random.default_rng(0)
    A, (b, c) = rng.normal(size=(16, 3, 3)), rng.normal(size=(2, 16, 3))
    A /= np.linalg.norm(A, 2, (1, 2), keepdims=True)
    b, c = (part / np.linalg.norm(part, axis=1, keepdims=True) for part in (b, c))
    return problems.saddle_family(A, b, c, rho=rho, kappa=kappa)


def envelopes(problem: problems.ReadyProblem, runs: int, steps: int) -> Plan:
    """Fit c log(k/delta)/(k+20) in three ways on half the runs, and watch the other half."""
    delta, after = 0.05, steps // 100
    shape = lambda k: jnp.log(k / delta) / (k + 20)

    def conclude(results: Mapping[str, Result]) -> Report:
        result, half = results["gap"], runs // 2
        is_late = result.steps > after
        k, gaps = result.steps[is_late], result["gap"][:, is_late]
        levels = np.asarray(shape(k.astype(float)))
        ratios = gaps[:half] / levels
        constants = {
            "pointwise": np.quantile(ratios, 1 - delta, axis=0).max(),
            "at checkpoints": stats.calibrate(ratios.max(axis=1), delta),
            "at every step": stats.calibrate(result.sup("shape", after=after)[:half], delta),
        }
        gap = {"95% quantile": Curve("step", k, *stats.quantiles(gaps, 1 - delta), "measured")}
        findings, shares = {}, {}
        for name, c in constants.items():
            sups = (result.sup("shape", after=after, until=until)[half:] / c for until in k)
            crossed = [stats.crossing(sup, delta, confidence=1 - 0.01 / len(k)) for sup in sups]
            findings[name] = crossed[-1]
            gap[name] = Curve("step", k, *[c * levels] * 3, "bound")
            shares[name] = Curve(
                "step", k, *np.array([(f.value, f.low, f.high) for f in crossed]).T, "measured"
            )
        shares["delta"] = Curve("step", k, *np.full((3, len(k)), delta), "exact")
        return Report(findings, {"gap": gap, "share that has crossed": shares})

    method = sgd(schedules.harmonic(4, 20))
    return Plan(
        {"gap": Job(problem, method, runs=runs, steps=steps, envelopes={"shape": shape})}, conclude
    )


def attained_auc(features: Any, targets: Any, runs: int, horizons: Sequence[int]) -> Plan:
    """The population's AUC after T steps of the prescribed size, on 256 examples."""
    tasks = {
        "saddle": problems.square_auc(features, targets),
        "pair chain": problems.pairwise_auc(features, targets),
    }

    def job(task: problems.Learning, T: int) -> Job:
        size = stability.prescription(task.constants, 256, steps=T, saddle=task.saddle)[1]
        return Job(task.on(chains.iid(256)), task.method(size), runs=runs, steps=T, record=[])

    def auc(task: problems.Learning, result: Result) -> np.ndarray:
        rows, is_positive = task.population[:, :-1], task.population[:, -1] > 0
        weights = result.final.average[0][:, :-2] if task.saddle else result.final.average
        ranks = scipy_stats.rankdata(weights @ rows.T, axis=1)[:, is_positive]
        return (ranks.mean(axis=1) - (is_positive.sum() + 1) / 2) / (~is_positive).sum()

    def conclude(results: Mapping[str, Result]) -> Report:
        curves = {}
        for name, task in tasks.items():
            aucs = np.stack([auc(task, results[f"{name} {T}"]) for T in horizons], axis=1)
            curves[name] = Curve("T", np.array(horizons), *stats.mean(aucs), "measured")
        return Report({}, {"AUC": curves})

    return Plan(
        {f"{name} {T}": job(task, T) for name, task in tasks.items() for T in horizons}, conclude
    )
