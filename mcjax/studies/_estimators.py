"""Estimates of stability, generalization and risk from coupled runs.

Each is a function of the confidence. Errors are taken across whole replicates only.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcjax import stats
from mcjax.engine._result import Result
from mcjax.problems._learning import Learning
from mcjax.problems._sections import Section, least
from mcjax.stats._estimates import Estimate
from mcjax.stats._resampling import resample

Estimator = Callable[[float], Estimate]

MEANINGS = {
    "stability": "The on-average argument stability",
    "generalization_gap": "The generalization gap",
    "direct_generalization_gap": "The generalization gap, as risk less empirical risk",
    "absolute_generalization_gap": "The size of the direct generalization gap",
    "optimization_error": "The empirical risk above that of the population's minimiser",
    "excess_risk": "The risk above its least value",
    "weak_risk": "The weak primal-dual risk (plug-in; the lower limit is cross-fitted)",
    "weak_empirical_risk": "The weak empirical risk (plug-in; the lower limit is cross-fitted)",
    "weak_generalization_gap": "The weak primal-dual risk less its empirical value",
    "strong_gap": "The population's duality gap",
    "strong_empirical_gap": "The empirical duality gap",
    "primal_risk": "The primal risk",
    "primal_generalization_gap": "The primal risk less its empirical value",
    "excess_primal_risk": "The primal risk above its least value",
    "least_squared_gradient": "The least mean squared gradient over the steps",
    "mean_squared_gradient": "The mean squared gradient, averaged over the steps by their sizes",
}


def mean_of(samples: Any, slack: float = 0.0) -> Estimator:
    """`slack` is how much an inexact optimum can hide."""

    def estimate(confidence: float) -> Estimate:
        value, low, high = stats.mean(samples, confidence=confidence)
        return Estimate(value, low, high + slack)

    return estimate


def estimators(task: Learning, n: int, result: Result) -> dict[str, Estimator]:
    last = {name: np.asarray(result[name][:, -1], np.float64) for name in result.names}
    # Pairs of one example with itself have no loss, so the empirical risk is short by 1/n.
    unbiased = n / max(n - 1, 1) if task._pair_risk else 1
    with np.errstate(invalid="ignore"):
        direct = last["risk"] - unbiased * last["empirical_risk"]
        found = {"stability": mean_of(last["stability"])}
        if task.x_star is not None:
            direct -= last["least_risk"] - unbiased * last["optimum_empirical_risk"]  # has mean 0
        found["generalization_gap"] = mean_of(last.get("coupled_gap", direct))
        found["direct_generalization_gap"] = mean_of(direct)
        found["absolute_generalization_gap"] = _size(mean_of(direct))
        if task._sections is not None and not result.diverged.any():
            found |= _saddle(task, task._sections, last)
        elif task.x_star is not None and not task.saddle:
            found["optimization_error"] = mean_of(
                last["empirical_risk"] - last["optimum_empirical_risk"]
            )
            found["excess_risk"] = mean_of(last["risk"] - last["least_risk"], task.tolerance)
    return found


def _size(estimator: Estimator) -> Estimator:
    def estimate(confidence: float) -> Estimate:
        value, low, high = estimator(confidence)
        return Estimate(abs(value), max(low, -high, 0), max(high, -low))

    return estimate


def _saddle(
    task: Learning, sections: tuple[Section, Section], last: dict[str, Any]
) -> dict[str, Estimator]:
    sides = [last["w_side"], last["v_side"]], [last["empirical_w_side"], last["empirical_v_side"]]
    (lower, upper), (own_lower, own_upper) = (list(map(least, sections, pair)) for pair in sides)

    def weak(rows: np.ndarray) -> list[float]:
        """Optimising on the runs that evaluate is biased up; on the other half, down."""
        plug_in, cross_fit = np.zeros((2, 2))
        for which, pair in enumerate(sides):
            for section, side in zip(sections, pair):
                halves = np.array([side[half].mean(axis=0) for half in np.array_split(rows, 2)])
                plug_in[which] -= least(section, side[rows].mean(axis=0))
                cross_fit[which] -= section.value(halves, section.minimiser(halves)[::-1]).mean()
        return [
            *plug_in,
            *cross_fit,
            cross_fit[0] - plug_in[1],
            plug_in[0] - cross_fit[1],
            -np.diff(plug_in)[0],
        ]

    resampled = resample(weak, len(lower))

    def bracket(value: int, low: int, high: int) -> Estimator:
        def estimate(confidence: float) -> Estimate:
            every = resampled(confidence)
            return Estimate(every.value[value], every.low[low], every.high[high])

        return estimate

    found = {
        "weak_risk": bracket(0, 2, 0),
        "weak_empirical_risk": bracket(1, 3, 1),
        "weak_generalization_gap": bracket(6, 4, 5),
        "strong_gap": mean_of(-upper - lower),
        "strong_empirical_gap": mean_of(-own_upper - own_lower),
        "primal_risk": mean_of(-upper),
        "primal_generalization_gap": mean_of(own_upper - upper),
    }
    if task.x_star is not None:
        found["excess_primal_risk"] = mean_of(-upper - last["least_risk"], task.tolerance)
    return found
