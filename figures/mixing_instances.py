"""The study of the figure on the mixing time: the tail of S against that of its Gaussian limit.

S is the largest (k + k0) gap, and the excess is its 1 - delta quantile over the limit's. The
limit's is nearly proportional to t log(1/delta), so a quantile that needs t^2 has an excess that
grows as t. For a slow chain, the excess depends on t and k0 only through k0 / t. So at one delta
it levels off along k0 = t and tends to 1 along k0 = t^2, whatever the truth. What is open is how
it grows as delta falls, and which k0 keeps it bounded.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from exact_quantiles import Field, Window, chain_probability, gaussian_probability, quantile

from mcjax import DeepTail, chains, problems, schedules, sgd, stats
from mcjax.studies import Curve, Plan, Report, TailJob

A = 2  # of the step size, the least that Theorem 3.1 allows
RARE = 0.05  # the stationary probability of the rare state

_DEPTH = "log(1/delta)"
_RATIO = "k0 / t"
_TYPICAL_EXCESS = 10  # a guess for the exact recursion, where splitting gives none
_LAW = np.array([1 - RARE, RARE])
_OFFSETS = np.array([-RARE / (1 - RARE), 1])


class Instance(NamedTuple):
    """f = x^2 / 2 on a sticky chain of the summed distance t. Its rare state has this curvature."""

    curvature: float
    t: float
    k0: int

    @property
    def name(self) -> str:
        return f"t={self.t:g}, k0={self.k0}"

    @property
    def window(self) -> Window:
        """Long enough for the step size to fall to a third, and for a stay of probability 1e-15."""
        return Window(A, self.k0, round(2 * self.k0 + 40 * self.t))

    @property
    def field(self) -> Field:
        matrix = self._stay * np.eye(2) + (1 - self._stay) * _LAW
        common_curvature = (1 - RARE * self.curvature) / (1 - RARE)
        return Field(matrix, _LAW, np.array([common_curvature, self.curvature]), _OFFSETS)

    @property
    def problem(self) -> problems.ReadyProblem:
        return problems.quadratic(chains.sticky(_LAW, self._stay), self.field.slopes, _OFFSETS)

    @property
    def long_run_variance(self) -> float:
        """Of the field at the optimum, whose correlation at lag j is stay^j."""
        return float(_LAW @ _OFFSETS**2) * (1 + self._stay) / (1 - self._stay)

    @property
    def _stay(self) -> float:
        return 1 - (1 - RARE) / self.t

    def points(self, delta: float) -> int:
        """Of the exact recursion. Where one long stay makes the quantile, it takes more."""
        is_one_stay = self.curvature < 1 and self.k0 <= math.ceil(-self.t * math.log(delta))
        return 16_001 if is_one_stay else 4001

    def exact_quantile(self, delta: float, guess: float) -> float:
        """A good guess only saves time."""
        points = self.points(delta)
        probability = functools.partial(
            chain_probability, field=self.field, window=self.window, points=points
        )
        return quantile(probability, delta, guess)

    def gaussian_quantile(self, delta: float) -> float:
        return self.long_run_variance * _unit_gaussian_quantile(self.window, delta)


class Point(NamedTuple):
    """A quantile of S."""

    setting: Instance
    delta: float

    @property
    def gaussian(self) -> float:
        return self.setting.gaussian_quantile(self.delta)

    def place(self, axis: str) -> float:
        t = self.setting.t
        return {"t": t, _DEPTH: -math.log(self.delta), _RATIO: self.setting.k0 / t}[axis]


def excess_over_gaussian(
    curvature: float,
    *,
    times: Sequence[float],
    powers: Sequence[float],
    fixed_k0: int,
    fixed_t: float,
    deltas: Sequence[float],
    deeper: Sequence[float],
    ensembles: int,
) -> Plan:
    """The excess by splitting and exactly, along several paths through t, k0 and delta.

    Args:
        curvature: That of the rare state. With 1 the noise is additive.
        times: The values of t.
        powers: The p of the paths k0 = t^p.
        fixed_k0: That of the path on which k0 does not grow with t.
        fixed_t: That of the paths through delta.
        deltas: Falling. The paths through t take the last.
        deeper: Further deltas for the path k0 = t log(1/delta), which has exact values alone.
        ensembles: Those of each deep tail.
    """
    least_delta = deltas[-1]

    def point(t: float, k0: float, delta: float = least_delta) -> Point:
        return Point(Instance(curvature, t, round(k0)), delta)

    rules = {f"k0 = t^{power:g}".removesuffix("^1"): power for power in powers}
    over_t = {rule: [point(t, t**power) for t in times] for rule, power in rules.items()}
    over_t[f"k0 = {fixed_k0}"] = [point(t, fixed_k0) for t in times]
    over_delta = {
        f"k0 = {k0}": [point(fixed_t, k0, delta) for delta in deltas]
        for k0 in (round(fixed_t**power) for power in powers)
    }
    in_step = [point(fixed_t, -fixed_t * math.log(delta), delta) for delta in (*deltas, *deeper)]

    at_least_delta = set().union(*over_t.values())
    measured = sorted(at_least_delta.union(*over_delta.values()))
    jobs = {each.setting.name: _job(each.setting, least_delta, ensembles) for each in measured}

    def conclude(tails: Mapping[str, DeepTail]) -> Report:
        quantiles = Quantiles(tails)
        by_delta = quantiles.excess_along(_DEPTH, over_delta)
        by_delta["k0 = t log(1/delta)"] = quantiles.exact_excess(_DEPTH, in_step)
        curves = {
            f"delta = {least_delta:g}": quantiles.excess_along("t", over_t),
            f"t = {fixed_t:g}": by_delta,
            "against k0": {"exact": quantiles.exact_excess(_RATIO, at_least_delta)},
            "splitting / exact": {"all": quantiles.errors(measured)},
        }
        doubts = [f"{name}: {doubt}" for name, tail in tails.items() for doubt in tail.doubts]
        return Report({}, curves, tuple(doubts))

    return Plan(jobs, conclude)


class Quantiles:
    """Those of splitting and the exact ones, as curves."""

    def __init__(self, tails: Mapping[str, DeepTail]) -> None:
        self._tails = tails
        self._exact = functools.cache(self._solve)

    def excess_along(self, axis: str, paths: Mapping[str, Sequence[Point]]) -> dict[str, Curve]:
        """For each path, the exact curve and that of splitting, whose intervals hold at once."""
        curves = {}
        for label, points in paths.items():
            path = _in_order(axis, points)
            exact = self.exact_excess(axis, path)
            confidence = stats.confidence_of_each(len(path))
            excess = self._split(path, confidence) / [point.gaussian for point in path]
            curves[label] = Curve(axis, exact.x, *excess, kind="measured")
            curves[f"exact, {label}"] = exact
        return curves

    def exact_excess(self, axis: str, points: Collection[Point]) -> Curve:
        path = _in_order(axis, points)
        x = np.array([point.place(axis) for point in path])
        excess = np.array([self._exact(point) / point.gaussian for point in path])
        return Curve(axis, x, excess, excess, excess, "exact")

    def errors(self, points: Collection[Point]) -> Curve:
        """Each quantile of splitting over the exact one. Each interval holds by itself."""
        path = sorted(points, key=self._exact)
        exact = np.array([self._exact(point) for point in path])
        ratios = self._split(path, stats.CONFIDENCE) / exact
        return Curve("exact quantile", exact, *ratios, kind="measured")

    def _split(self, path: Sequence[Point], confidence: float) -> np.ndarray:
        """The values, lower limits and upper limits, as three rows."""
        quantiles = [
            self._tails[setting.name].constant(delta, confidence=confidence)
            for setting, delta in path
        ]
        return np.transpose(quantiles)

    def _solve(self, point: Point) -> float:
        setting, delta = point
        tail = self._tails.get(setting.name)
        guess = math.nan if tail is None else float(tail.constant(delta).value)
        if not math.isfinite(guess):
            guess = _TYPICAL_EXCESS * point.gaussian
        return setting.exact_quantile(delta, guess)


def _in_order(axis: str, points: Collection[Point]) -> list[Point]:
    return sorted(points, key=lambda point: (point.place(axis), point))


def _job(setting: Instance, delta: float, ensembles: int) -> TailJob:
    """The gap is a fair score: it rises from the first step of a stay in the rare state."""
    return TailJob(
        setting.problem,
        sgd(schedules.harmonic(A, setting.k0)),
        steps=setting.window.steps,
        envelope=lambda k: 1 / (k + float(setting.k0)),
        down_to=delta / 10,  # so that the quantile has an upper limit
        ensembles=ensembles,
    )


@functools.cache
def _unit_gaussian_quantile(window: Window, delta: float) -> float:
    probability = functools.partial(gaussian_probability, window=window)
    return quantile(probability, delta, guess=-1.4 * math.log(delta))
