"""The studies of the figures on the stability paper that mcjax does not have ready."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy import stats as scipy_stats

from mcjax import Result, chains, problems, stats, studies
from mcjax.studies import Curve, Job, Plan, Report
from mcjax.studies.stability_paper import Coupled
from mcjax.theory import stability


def judged_as_independent(
    study: Callable[..., Plan], chain: chains.FiniteChain, **settings: Any
) -> Plan:
    """A study's runs on a chain, against the bounds for independent draws."""
    actual = study(chains={"sticky": chain}, **settings)
    claimed = study(chains={"sticky": chains.iid(chain.n)}, **settings)
    return Plan(actual.jobs, claimed.conclude)


class _FirstExample(Coupled):
    """Its one twin redraws example 0."""

    def data(self, key: jax.Array) -> Any:
        draws = super().data(key)
        return draws._replace(indices=draws.indices[:1])


def first_example(**settings: Any) -> Plan:
    """As `studies.generalization`, with example 0 in place of the mean over all examples."""
    plan = studies.generalization.plan(**settings)

    def on_first_example(job: Job) -> Job:
        own = job.problem
        process = _FirstExample(own.task, own.chain, own.method, own.steps, twins=None)
        return dataclasses.replace(job, problem=process)

    return Plan({name: on_first_example(job) for name, job in plan.jobs.items()}, plan.conclude)


def excess_risk(
    task: problems.Learning,
    chains: Mapping[str, Callable[[int], chains.FiniteChain]],
    n: Sequence[int],
    runs: int,
) -> Plan:
    """The excess risk at the prescribed T and step size, on chains whose C_P is too costly."""

    def job(chain: Any) -> Job:
        T, size = stability.prescription(task.constants, chain.n)
        return Job(task.on(chain), task.method(size), runs=runs, steps=T, record=[T])

    def conclude(results: Mapping[str, Result]) -> Report:
        curves = {}
        for name in chains:
            risks = np.stack([results[f"{name} {size}"]["gap"][:, -1] for size in n], axis=1)
            curves[name] = Curve("n", np.array(n), *stats.mean(risks, finite=True), "measured")
        return Report({}, {"excess_risk": curves})

    jobs = {f"{name} {size}": job(chain(size)) for name, chain in chains.items() for size in n}
    return Plan(jobs, conclude)


def attained_auc(
    tasks: Mapping[str, problems.Learning], runs: int, horizons: Sequence[int]
) -> Plan:
    """The population's AUC after T steps on 256 examples, with the last horizon's step size."""

    def job(task: problems.Learning, T: int) -> Job:
        _, size = stability.prescription(
            task.constants, 256, steps=max(horizons), saddle=task.saddle
        )
        chain = chains.sticky(256, 0.5) if task.saddle else chains.iid(256)

        def weights(x: Any, data_set: jax.Array) -> jax.Array:
            return x[0][:-2] if task.saddle else x  # the last two are the classes' mean scores

        # Not `task.on(chain)`, whose risks would take long to compile.
        recorded = {"gap": None, "metrics": {"weights": weights}}
        problem = task.as_problem(chain, task.examples, data=lambda key: key, **recorded)
        return Job(problem, task.method(size), runs=runs, steps=T, record=[T])

    def auc(task: problems.Learning, result: Result) -> np.ndarray:
        """Each run's, from the ranks of the positive examples' scores."""
        rows = task.population[:, :-1]
        is_positive = task.population[:, -1] > 0
        weights = np.asarray(result["weights"][:, -1])
        ranks = scipy_stats.rankdata(weights @ rows.T, axis=1)[:, is_positive]
        return (ranks.mean(axis=1) - (is_positive.sum() + 1) / 2) / (~is_positive).sum()

    def conclude(results: Mapping[str, Result]) -> Report:
        curves = {}
        for name, task in tasks.items():
            aucs = np.stack([auc(task, results[f"{name} {T}"]) for T in horizons], axis=1)
            curves[name] = Curve("T", np.array(horizons), *stats.mean(aucs), "measured")
        return Report({}, {"AUC": curves})

    jobs = {f"{name} {T}": job(task, T) for name, task in tasks.items() for T in horizons}
    return Plan(jobs, conclude)
