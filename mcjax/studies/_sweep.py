"""Sweeps over n, T and the chain, and the verdicts of the stability paper along them."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from mcjax import _checks
from mcjax._errors import InputError, TooLargeError
from mcjax.chains._finite import FiniteChain, check_finite, iid, is_independent
from mcjax.methods import schedules
from mcjax.problems._learning import Learning
from mcjax.stats._estimates import CONFIDENCE, Estimate
from mcjax.stats._verdicts import Hypothesis, judge, measured
from mcjax.studies._estimators import MEANINGS, Estimator
from mcjax.studies._report import Draft, known_curve, measured_curve
from mcjax.theory import stability as theory

Chains = Mapping[str, FiniteChain | Callable[[int], FiniteChain]]
Steps = int | Sequence[int] | Callable[[int], int] | None


@dataclass(frozen=True, eq=False)
class Point:
    task: Learning
    chain: FiniteChain
    steps: int
    schedule: Any

    @property
    def label(self) -> str:
        return f"n={self.chain.n}, T={self.steps}"

    @functools.cached_property
    def step_sizes(self) -> np.ndarray:
        with jax.enable_x64(True), jax.default_device("cpu"):
            return np.asarray(jax.vmap(self.schedule)(np.arange(float(self.steps))), np.float64)

    def bounds(self, gamma: float = 0.05) -> dict[str, theory.Bound]:
        task, chain = self.task, self.chain
        if task.constants is None:
            return {}
        options: dict[str, Any] = {"uniform_start": np.ptp(chain.start) < 1e-12, "gamma": gamma}
        if task.saddle:
            return theory.sgda_bounds(
                task.constants, self.step_sizes, chain.n, self._mixing, **options
            )
        pairwise = task._pair_risk is not None
        return theory.sgd_bounds(
            task.constants, self.step_sizes, chain.n, self._mixing, pairwise=pairwise, **options
        )

    def trivial(self, quantity: str) -> float:
        """What the quantity cannot exceed, whatever the method does."""
        constants = self.task.constants
        assert constants is not None
        if quantity == "least_squared_gradient":
            return constants.G**2
        diameter = math.inf if constants.diameter is None else constants.diameter
        return diameter if quantity == "stability" else constants.G * diameter

    @functools.cached_property
    def _mixing(self) -> theory.Mixing | None:
        try:
            mixing = theory.mixing(self.chain.analysis)
        except TooLargeError:
            raise
        except InputError:
            return None
        if self.task._pair_risk is None:
            return mixing
        return theory.pair_mixing(self.chain.n) if is_independent(self.chain) else None


def plan_series(
    task: Learning | Callable[..., Learning],
    chains: Chains | None,
    sizes: Sequence[int],
    steps: Steps,
    schedule: Any,
) -> dict[str, list[Point]]:
    """The points of each curve: along n if there are several sizes, and otherwise along T."""
    model = (
        task
        if isinstance(task, Learning)
        else _checks.function("task", task, "lambda steps, step_size: ...")(steps=2, step_size=1.0)
    )
    if model.constants is None and (steps is None or schedule is None):
        raise InputError(
            "A task without constants has no prescribed steps: give steps and schedule."
        )
    if not isinstance(chains, Mapping | None):
        raise InputError(
            "chains must map names to chains or to functions of n: {'iid': chains.iid}."
        )
    horizons = list(steps) if isinstance(steps, Sequence | np.ndarray) else [steps]

    def point(chain: Any, T: Any) -> Point:
        n = check_finite(chain).n
        T, size = T(n) if callable(T) else T, schedule
        if model.constants is not None and (T is None or size is None):
            T, prescribed = theory.prescription(model.constants, n, steps=T, saddle=model.saddle)
            size = prescribed if size is None else size
        T, size = (
            _checks.count("steps", T, most=10**8),
            size if callable(size) else schedules.constant(size),
        )
        return Point(
            task
            if isinstance(task, Learning)
            else task(steps=T, step_size=np.asarray(size(0.0)).item()),
            chain,
            T,
            size,
        )

    series = {}
    for name, chain in (chains or {"iid": iid}).items():
        made = [chain(_checks.count("A size", n)) for n in sizes] if callable(chain) else [chain]
        if len(made) == 1:
            series[name] = [point(made[0], T) for T in horizons]
            continue
        for T in horizons:
            series[f"{name}, T={T}" if len(horizons) > 1 else name] = [point(c, T) for c in made]
    if not all(series.values()) or not series:
        raise InputError("There is nothing to run: sizes and steps must not be empty.")
    return series


class Curves:
    """Writes one series' estimates, bounds and verdicts into a report."""

    def __init__(
        self, draft: Draft, name: str, points: Sequence[Point], is_alone: bool, runs: int
    ) -> None:
        self.draft, self.name, self.points, self.runs = draft, name, points, runs
        self.suffix = "" if is_alone else f" [{name}]"
        along_n = points[0].chain.n != points[-1].chain.n
        self.axis = (
            ("n", [p.chain.n for p in points]) if along_n else ("T", [p.steps for p in points])
        )
        self.span = "; ".join(dict.fromkeys([points[0].label, points[-1].label])).replace(
            "; ", " to "
        )

    def add_estimates(self, estimators: Sequence[Mapping[str, Estimator]]) -> None:
        for quantity in (q for q in estimators[0] if all(q in found for found in estimators)):
            estimate = stacked([found[quantity] for found in estimators])(CONFIDENCE)
            self.draft.curves[quantity][self.name] = measured_curve(*self.axis, estimate)
            detail = f"{MEANINGS[quantity]}, at {self.points[-1].label}."
            self.draft.findings[quantity + self.suffix] = measured(estimate, detail)

    def add_verdicts(
        self,
        bounds: Sequence[Mapping[str, theory.Bound]],
        estimators: Sequence[Mapping[str, Estimator]],
    ) -> None:
        for theorem, first in bounds[0].items():
            if not all(first.quantity in found for found in estimators):
                continue
            along = [each[theorem] for each in bounds]
            levels, measure = self.levels(along), [found[first.quantity] for found in estimators]
            if first.per_stability and levels is not None:
                stabilities = [found["stability"] for found in estimators]
                measure = list(map(_against_stability, measure, stabilities, levels))
                levels = levels * stacked(stabilities)(CONFIDENCE).value
            self.add_bound(first.quantity, theorem, levels)
            self.draft.findings[theorem + self.suffix] = judge(
                stacked(measure),
                levels,
                what=f"{MEANINGS[first.quantity]}, where it is nearest the bound ({self.span})",
                runs=self.runs,
                **self.status(along, levels),
            )

    def levels(self, along: Sequence[theory.Bound]) -> np.ndarray | None:
        values = [bound.value for bound in along]
        return None if None in values else np.array(values, float)

    def add_bound(self, quantity: str, theorem: str, levels: np.ndarray | None) -> None:
        if levels is not None:
            self.draft.curves[quantity][theorem + self.suffix] = known_curve(
                *self.axis, levels, "bound"
            )

    def status(self, along: Sequence[theory.Bound], levels: np.ndarray | None) -> dict[str, Any]:
        """The arguments of `judge` that do not depend on the measurement."""
        status = "certified" if self.points[0].task._is_certified else "declared"
        failed = [h for bound in along for h in bound.hypotheses if h.status == "failed"]
        hypotheses = dict.fromkeys(
            [Hypothesis("the constants", status), *along[-1].hypotheses, *failed[:1]]
        )
        trivial = np.array([point.trivial(along[0].quantity) for point in self.points])
        is_vacuous = levels is not None and (levels >= trivial).all()
        vacuous = f"The trivial bound, {trivial[-1]:.4g}, is better at every point." * bool(
            is_vacuous
        )
        return {
            "hypotheses": list(hypotheses),
            "vacuous": vacuous,
            "proved": all(b.proved for b in along),
        }


def stacked(estimators: Sequence[Estimator]) -> Estimator:
    """The estimates along a series, with intervals that hold at once."""
    each = lambda confidence: 1 - (1 - confidence) / len(estimators)
    return lambda confidence: Estimate(
        *np.array([e(each(confidence)) for e in estimators], float).T
    )


def _against_stability(estimator: Estimator, stability: Estimator, factor: float) -> Estimator:
    """Widen an interval by the error of a bound that is itself a measured stability."""

    def estimate(confidence: float) -> Estimate:
        own, other = (each((1 + confidence) / 2) for each in (estimator, stability))
        margin = factor * (other.high - other.value)
        return Estimate(own.value, own.low - margin, own.high + margin)

    return estimate
