"""One curve of a sweep: its estimates, and the paper's bounds as claims about them."""

import dataclasses
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mcjax import stats
from mcjax.display import formatting
from mcjax.engine import Result
from mcjax.stats import CONFIDENCE, Claim, Estimate, Estimator, Hypothesis, judge, measured
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.framework._report import Curve, known_curve, measured_curve
from mcjax.studies.stability_paper._estimators import MEANINGS
from mcjax.studies.stability_paper._sweep import Point
from mcjax.studies.stability_paper._trivial_bounds import LargestValues
from mcjax.theory import stability as theory

Largest = Mapping[str, Sequence[float]]  # by quantity, its largest value at each point


@dataclass(frozen=True, eq=False)
class Series:
    """The points of one curve, with the theorems along it.

    Attributes:
        suffix: What ends the names of its findings, to tell them from those of other series.
        theorems: By name, each theorem's bound at each point.
    """

    name: str
    suffix: str
    points: Sequence[Point]
    theorems: Mapping[str, Sequence[theory.Bound]]
    largest: LargestValues

    @staticmethod
    def all_of(
        sweep: Mapping[str, Sequence[Point]], delta: float = 0.05, seed: int | None = None
    ) -> list["Series"]:
        largest = LargestValues(seed)
        series = []
        for name, points in sweep.items():
            bounds = [point.bounds(delta) for point in points]
            theorems = {theorem: [each[theorem] for each in bounds] for theorem in bounds[0]}
            suffix = f" [{name}]" if len(sweep) > 1 else ""
            series.append(Series(name, suffix, points, theorems, largest))
        return series

    @property
    def jobs(self) -> dict[str, Point]:
        """The points, by the names of their jobs."""
        return {self._job_name(point): point for point in self.points}

    def own_results(self, results: Mapping[str, Result]) -> list[Result]:
        return [results[self._job_name(point)] for point in self.points]

    def add_estimates(self, draft: Draft, estimators: Mapping[str, Sequence[Estimator]]) -> None:
        for quantity, at_each_point in estimators.items():
            estimate = _jointly(at_each_point)(CONFIDENCE)
            draft.curves[quantity][self.name] = measured_curve(*self._axis, estimate)
            detail = f"{MEANINGS[quantity]}, at {self.points[-1].label}."
            draft.findings[quantity + self.suffix] = measured(estimate, detail)

    def add_verdicts(
        self,
        draft: Draft,
        estimators: Mapping[str, Sequence[Estimator]],
        expected: Container[str],
        runs: int,
    ) -> None:
        """Judge each theorem in mean. One on an `expected` quantity gets a note if it cannot be."""
        largest = self._largest_values(estimators)
        for theorem, (first, *_) in self.theorems.items():
            if first.quantity not in estimators:
                if first.quantity in expected:
                    self.note_untested(draft, theorem)
                continue
            measures = estimators[first.quantity]
            levels = self._levels(theorem)
            if first.per_stability and levels is not None:
                stabilities = estimators["stability"]
                measures = list(map(_against_stability, measures, stabilities, levels))
                distances = _jointly(stabilities)(CONFIDENCE).value
                # Where twins diverged the stability is unknown, which makes no bound vacuous.
                levels = levels * distances if np.isfinite(distances).any() else None
            what = f"{MEANINGS[first.quantity]}, at {self.points[-1].label}"
            if levels is not None:
                self._draw(draft.curves[first.quantity], theorem, levels, largest)
                what = f"{MEANINGS[first.quantity]}, where it is nearest the bound ({self._span})"
            claim = self._claim(theorem, levels, largest)
            draft.findings[theorem + self.suffix] = judge(
                claim, _jointly(measures), what=what, runs=runs
            )

    def add_tail_verdict(self, draft: Draft, theorem: str, gaps: np.ndarray, delta: float) -> None:
        """Judge a high-probability theorem on the last gaps, which are (runs, points)."""
        quantity = f"{formatting.level(1 - delta)} quantile"

        def estimate(confidence: float) -> Estimate:
            found = stats.quantiles(gaps, 1 - delta, confidence=confidence)
            return stats.hide_unresolved(found, delta, len(gaps))

        quantiles = estimate(CONFIDENCE)
        draft.curves[quantity][self.name] = measured_curve(*self._axis, quantiles)
        levels = self._levels(theorem)
        largest = self._largest_values([self.theorems[theorem][0].quantity])
        claim = dataclasses.replace(self._claim(theorem, levels, largest), delta=delta)
        if levels is None:
            what = f"The {quantity} ({self._span})"
            finding = judge(claim, estimate, what=what, runs=len(gaps))
        else:
            self._draw(draft.curves[quantity], theorem, levels, largest)
            finding = stats.judge_counts(
                claim,
                (gaps > levels).sum(axis=0),
                runs=len(gaps),
                what=f"The share of paths above the bound ({self._span})",
                looseness=min(map(stats.looseness, levels, quantiles.value)),
                last_looseness=stats.looseness(levels[-1], quantiles.value[-1]),
                refuting_factor=stats.refuting_factor(levels, estimate),
            )
        draft.findings[theorem + self.suffix] = finding

    def note_untested(self, draft: Draft, theorem: str) -> None:
        task = self.points[0].task
        if task.has_fixed_rows:
            need = "a data set that is drawn at random"
        elif task.saddle:
            need = "the inner optima of a catalogue's saddle problem"
        else:
            need = "x_star"
        note = f"{theorem} was not tested: it needs {need}."
        if note not in draft.notes:
            draft.notes.append(note)

    def _claim(self, theorem: str, levels: np.ndarray | None, largest: Largest) -> Claim:
        """The theorem at all points: with the last one's hypotheses, and the first that fails."""
        bounds = self.theorems[theorem]
        failed = [each for bound in bounds for each in bound.hypotheses if each.status == "failed"]
        hypotheses = [Hypothesis("the constants", "declared"), *bounds[-1].hypotheses, *failed[:1]]
        if self.points[0].task.is_certified:
            hypotheses = [
                Hypothesis(each.statement, "certified") if each.status == "declared" else each
                for each in hypotheses
            ]
        return Claim(
            levels,
            hypotheses=list(dict.fromkeys(hypotheses)),
            trivial=largest.get(bounds[0].quantity, math.inf),
            proved=all(bound.proved for bound in bounds),
        )

    def _levels(self, theorem: str) -> np.ndarray | None:
        values = [bound.value for bound in self.theorems[theorem]]
        return None if None in values else np.array(values, float)

    def _largest_values(self, quantities: Iterable[str]) -> Largest:
        """The largest values of the quantities on which a theorem's bound can be evaluated."""
        bounded = {
            first.quantity
            for theorem, (first, *_) in self.theorems.items()
            if self._levels(theorem) is not None
        }.intersection(quantities)
        found = [self.largest.at(point, bounded) for point in self.points]
        return {quantity: [values[quantity] for values in found] for quantity in bounded}

    def _draw(
        self, curves: dict[str, Curve], theorem: str, levels: np.ndarray, largest: Largest
    ) -> None:
        trivial = largest[self.theorems[theorem][0].quantity]
        curves[theorem + self.suffix] = known_curve(*self._axis, levels, "bound")
        curves["trivial bound" + self.suffix] = known_curve(*self._axis, trivial, "exact")

    def _job_name(self, point: Point) -> str:
        return f"{self.name}, {point.label}"

    @property
    def _axis(self) -> tuple[str, Sequence[float]]:
        if times := [point.relaxation_time for point in self.points if point.relaxation_time]:
            return "1/(1 - lambda(P))", times
        if self.points[0].chain.n != self.points[-1].chain.n:
            return "n", [point.chain.n for point in self.points]
        return "T", [point.steps for point in self.points]

    @property
    def _span(self) -> str:
        first = self.points[0].label
        last = self.points[-1].label
        return first if first == last else f"{first} to {last}"


def by_quantity(at_each_point: Sequence[Mapping[str, Estimator]]) -> dict[str, list[Estimator]]:
    """For each quantity that every point has, its estimators along the series."""
    return {
        quantity: [estimators[quantity] for estimators in at_each_point]
        for quantity in at_each_point[0]
        if all(quantity in estimators for estimators in at_each_point)
    }


def _jointly(estimators: Sequence[Estimator]) -> Estimator:
    """The estimates along a series, with intervals that hold at once."""

    def estimate(confidence: float) -> Estimate:
        each = stats.confidence_of_each(len(estimators), confidence)
        return Estimate(*np.array([estimator(each) for estimator in estimators], float).T)

    return estimate


def _against_stability(estimator: Estimator, stability: Estimator, factor: float) -> Estimator:
    """Widen an interval by the error of its bound, which is `factor` times a measured stability."""

    def estimate(confidence: float) -> Estimate:
        each = stats.confidence_of_each(2, confidence)
        own = estimator(each)
        distance = stability(each)
        # If no twin moved, nothing says how far a rarely replaced example would move it.
        if not 0 < distance.value < np.inf:
            return Estimate(own.value, -np.inf, np.inf)
        margin = factor * (distance.high - distance.value)
        return Estimate(own.value, own.low - margin, own.high + margin)

    return estimate
