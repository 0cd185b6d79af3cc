"""Methods or chains side by side: tuned on some runs, and measured on others."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np

from mcjax import methods, stats
from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.core import Chain, Method, Problem, Process
from mcjax.engine import Result, Rounding
from mcjax.problems import ReadyProblem
from mcjax.stats import UNRESOLVED, Estimate, Known, measured
from mcjax.studies._compare._budgets import AXES, Checkpoints, Unit, checkpoints, unit_of
from mcjax.studies._compare._criteria import Area, Criterion, Mean, Sample, criterion_of
from mcjax.studies._compare._entries import Contender, bare, entries_of
from mcjax.studies._compare._grids import Grid, GridPoint
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._exact_mean import (
    ExactMean,
    exact_finding,
    measurement_text,
    without_negligible_rounding,
)
from mcjax.studies.evidence._gaps import rounding_advice
from mcjax.studies.evidence._sampled_mean import known_of_gap
from mcjax.studies.framework._report import Curve, Report, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.jobs._plain import Job

_RUNS_PER_TUNING_RUN = 4
_LEAST_TUNING_RUNS = 32
_FEW_RUNS = 100
_BLOWN_UP = 1e6  # times the gap at the start


@Study
def compare(
    problem: Problem | Mapping[str, Problem | Process | Grid],
    entries: Mapping[str, Method | Chain | Grid | list[Method] | list[Chain]] | None = None,
    *,
    runs: int,
    steps: int,
    method: Method | Grid | list[Method] | None = None,
    criterion: str | float = "mean",
    tuning_runs: int | None = None,
    axis: Unit | None = None,
) -> Plan:
    """Which method or chain gets furthest with the same budget, each at its best setting.

    All entries meet the same random numbers. The finding "A" is the last mean gap of the entry A,
    "A - B" the paired difference from each later entry, and "A: size" the value chosen for a tuned
    argument. The differences' intervals hold at once, and so do the bands of the one figure,
    `plot.curves(report, "mean gap")`.

    Every setting is a job of tuning_runs + runs runs. The first choose, and the rest measure.

    Where a setting has an `exact_mean`, the criterion "mean" tunes, ranks and subtracts by that.
    The finding is then the exact value, its detail gives the measured one, and the figure has both.

    Args:
        problem: A `Problem`. Or problems by name, which are then the entries.
        entries: By name: a method, or a finite chain with the same stationary distribution as the
            problem's. To have one tuned, give a `grid` or a list of them. Beside problems by name:
            the method of each, under the same name.
        runs: How many runs measure.
        steps: What each run may spend, in the unit of `axis`.
        method: For entries that are chains or problems; by default the problem's. A grid or a list
            is tuned for each entry anew.
        criterion: What is tuned for and reported: "mean", "median", or the level of a quantile, all
            of the last gap; or "area", that under the mean gap over the length of the axis.
        tuning_runs: By default a quarter of `runs`, and at least 32.
        axis: "steps", the default; "samples", of which a step takes one for each agent; "rounds" of
            communication; or "messages", the vectors sent. One chain counts as a token, which has
            one round and one message in each step.

    Returns:
        A report with each entry's criterion, the paired differences and the chosen settings.

    Examples:
        >>> import mcjax
        >>> chain = mcjax.chains.sticky(2, 0.8)
        >>> problem = mcjax.problems.quadratic(chain, [1, 1], [1, -1], x0=5)
        >>> tuned = [mcjax.sgd(size) for size in (1e-4, 0.01, 0.3)]
        >>> entries = {"fixed": mcjax.sgd(0.5), "tuned": tuned}
        >>> report = compare(problem, entries, runs=200, steps=500, key=jax.random.key(0))
        >>> report["tuned: choice"].value, report["fixed - tuned"].low > 0
        (2.0, True)
    """
    grids = entries_of(problem, entries, method)
    runs = checks.count("runs", runs, least=2)
    steps = checks.count("steps", steps)
    if tuning_runs is None:
        tuning_runs = max(math.ceil(runs / _RUNS_PER_TUNING_RUN), _LEAST_TUNING_RUNS)
    tuning_runs = checks.count("tuning_runs", tuning_runs)
    if not any(map(_is_tuned, grids.values())):
        tuning_runs = 0
    _check_names(grids)

    ranking = criterion_of(criterion)
    unit = unit_of(axis, _costs(grids))
    jobs = {}
    recorded = {}
    for name, grid in grids.items():
        for setting in grid.settings:
            subject, its_method, *_ = cast(Contender, setting.value)
            job = _job_name(name, grid, setting)
            try:
                costs = methods.costs_of(subject, its_method)
                recorded[job] = checkpoints(costs, unit, steps, ranking.even_checkpoints)
            except InputError as error:
                raise InputError(f"The entry {job!r}: {error}") from error
            if _is_tuned(grid):
                subject = bare(subject)  # a grid is meant to hold bad step sizes
            record = recorded[job].steps.tolist()
            jobs[job] = _Trial(
                subject, its_method, runs=tuning_runs + runs, steps=record[-1], record=record
            )
    comparison = _Comparison(grids, ranking, tuning_runs, runs, unit, recorded)
    return Plan(jobs, comparison.conclude)


class _Trial(Job):
    """A job that does not warn of diverged runs, since the report has a note on them."""

    warns_of_divergence: ClassVar[bool] = False


class _Entry(NamedTuple):
    """An entry at its chosen setting. `exact` is its criterion at the recorded steps, if known."""

    sample: Sample
    exact: Estimate | None


@dataclass(frozen=True)
class _Comparison:
    grids: Mapping[str, Grid]
    criterion: Criterion
    tuning_runs: int
    runs: int
    unit: Unit
    recorded: Mapping[str, Checkpoints]  # by job

    def conclude(self, results: Mapping[str, Result]) -> Report:
        runs = min(len(result.runs) for result in results.values()) - self.tuning_runs
        if runs < 2:  # in an unfinished batch
            return Report({}, notes=("There are not yet runs enough to measure on.",))
        draft = Draft()
        entries = {}
        for name, grid in self.grids.items():
            setting = self._tune(draft, name, results) if _is_tuned(grid) else grid.settings[0]
            result = results[_job_name(name, grid, setting)]
            entries[name] = self._add_entry(draft, name, setting, result)
        self._add_differences(draft, entries)
        self._add_general_notes(draft, runs, entries.values())

        entries_first = {name: draft.findings[name] for name in self.grids} | draft.findings
        return Report(entries_first, dict(draft.curves), tuple(dict.fromkeys(draft.notes)))

    @functools.cached_property
    def _exact_means(self) -> dict[str, Estimate | InputError]:
        """By job, the exact mean at the recorded steps or why it was skipped, if it has one."""
        if not isinstance(self.criterion, Mean):
            return {}
        found = {}
        for name, grid in self.grids.items():
            for setting in grid.settings:
                _, method, _, find = cast(Contender, setting.value)
                job = _job_name(name, grid, setting)
                steps = self.recorded[job].steps
                try:
                    if exact := ExactMean.of(find, method, steps, runs=self.runs):
                        found[job] = Estimate(*self._ranked(job, np.array(exact.at(steps))))
                except InputError as error:
                    found[job] = error
        return found

    def _ranked(self, job: str, gaps: np.ndarray) -> np.ndarray:
        """What the criterion sums up at each checkpoint but the first."""
        return self.criterion.along(gaps, self.recorded[job].spent)

    def _exact_mean(self, draft: Draft, name: str, setting: GridPoint) -> Estimate | None:
        exact = self._exact_means.get(_job_name(name, self.grids[name], setting))
        if isinstance(exact, InputError):
            draft.notes.append(f"{name}: the exact mean was skipped. {exact}")
            return None
        return exact

    def _score(self, gaps: np.ndarray, exact: Estimate | None) -> tuple[int, float]:
        """How many tuning runs diverged, and the criterion; both by the exact mean if known."""
        if exact is None:
            return np.isinf(gaps).sum(), self.criterion.value(gaps)
        return len(gaps) if np.isinf(exact.value[-1]) else 0, exact.high[-1]

    def _tune(self, draft: Draft, name: str, results: Mapping[str, Result]) -> GridPoint:
        """Of the settings with the fewest diverged tuning runs, the best at the last step."""
        grid = self.grids[name]
        scores = []
        for setting in grid.settings:
            job = _job_name(name, grid, setting)
            last = self._ranked(job, _gaps(results[job])[: self.tuning_runs])[:, -1]
            scores.append(self._score(last, self._exact_mean(draft, name, setting)))
        failures, values = np.transpose(scores)
        best = grid.settings[np.lexsort((values, failures))[0]]

        if failures.all():
            draft.notes.append(
                f"{name}: every setting diverged in tuning. The one that did so least is shown."
            )
        elif failures.any():
            draft.notes.append(
                f"{name}: {np.count_nonzero(failures)} of {len(failures)} settings diverged in "
                "tuning, and lost."
            )
        for axis, place in zip(grid.axes, best.places):
            options = ", ".join(map(axis.text, range(len(axis.values))))
            detail = f"Of {options}, tuning chose {axis.text(place)}."
            edge = axis.edge(place)
            if edge:
                draft.notes.append(
                    f"{name}: the best {axis.name}, {axis.text(place)}, is the {edge} tried. A "
                    "better one may lie beyond that edge of the grid."
                )
            caveat = "It is at the grid's edge." if edge else ""
            draft.findings[f"{name}: {axis.name}"] = measured(axis.number(place), detail, caveat)
        return best

    def _add_entry(self, draft: Draft, name: str, setting: GridPoint, result: Result) -> _Entry:
        gaps = _gaps(result)[self.tuning_runs :]  # they begin with those at step 0
        rounding = Rounding.of(result.settings)
        grid = self.grids[name]
        _, method, original, _ = cast(Contender, setting.value)
        job = _job_name(name, grid, setting)
        steps, spent = (part[1:] for part in self.recorded[job])
        known = known_of_gap(original, method, steps)
        sample = Sample(self._ranked(job, gaps), known, rounding.gap)
        entry = _Entry(sample, self._exact_mean(draft, name, setting))
        confidence = stats.confidence_of_each(len(self.grids))
        axis = AXES[self.unit]
        if isinstance(self.criterion, Area):
            mean = Mean().curve(Sample(gaps[:, 1:], known, rounding.gap), confidence)
            draft.curves[Mean().name][name] = measured_curve(axis, spent, mean)
        curve = self.criterion.curve(sample, confidence)
        curves = draft.curves[self.criterion.name]
        curves[name] = measured_curve(axis, spent, curve)

        detail = f"The {self.criterion.name} after {spent[-1]:,} {self.unit}"
        detail += f", with {grid.describe(setting)}." if grid.axes else "."
        caveats = self._caveats(entry, start=self.criterion.value(gaps[:, 0]))
        if entry.exact is None and np.isnan(curve.value[-1]):
            caveats.append(rounding_advice(rounding))
        if entry.exact is None:
            draft.findings[name] = measured(curve, detail, *caveats)
        else:
            draft.findings[name] = exact_finding(entry.exact, curve, detail, *caveats)
            exact = without_negligible_rounding(entry.exact)
            curves[f"{name}, exact"] = Curve(axis, spent, *exact, "exact")
        draft.notes += [f"{name}: {caveat}" for caveat in caveats]
        if isinstance(original, ReadyProblem) and method is not None:
            cautions = original.cautions(method, int(steps[-1]))
            general = original.facts.cautions
            draft.notes += [each if each in general else f"{name}: {each}" for each in cautions]
        return entry

    def _caveats(self, entry: _Entry, start: float) -> list[str]:
        caveats = []
        last = entry.sample.last
        if diverged := np.isinf(last).sum():
            caveats.append(f"{diverged:,} of {len(last):,} runs diverged and count as +inf.")
        end = self.criterion.value(last) if entry.exact is None else entry.exact.value[-1]
        if 0 < _BLOWN_UP * start < end < math.inf:
            caveats.append(f"It grew from {start:.3g} at the start, and may be diverging.")
        if entry.exact is None and (caveat := self.criterion.caveat(entry.sample)):
            caveats.append(caveat)
        return caveats

    def _add_differences(self, draft: Draft, entries: Mapping[str, _Entry]) -> None:
        pairs = list(itertools.combinations(entries, 2))
        confidence = stats.confidence_of_each(len(pairs) or 1)
        for names in pairs:
            first, second = (entries[name] for name in names)
            paired = self.criterion.difference(first.sample, second.sample, confidence)
            subject = f"difference in the {self.criterion.name}"
            if first.exact is not None and second.exact is not None:
                difference = _exact_difference(first.exact, second.exact)
                outcome = _outcome(difference, names, "float64 does not tell which is better")
                finding = exact_finding(difference, paired, f"The {subject}: {outcome}.")
            elif first.exact is not None or second.exact is not None:
                difference = _half_exact_difference(first, second, confidence)
                finding = measured(
                    difference,
                    f"The {subject}: {_outcome(difference, names)}.",
                    f"One mean is exact; the runs alone measure {measurement_text(paired)}.",
                )
            else:
                finding = measured(paired, f"The paired {subject}: {_outcome(paired, names)}.")
            draft.findings[" - ".join(names)] = finding

    def _add_general_notes(self, draft: Draft, runs: int, entries: Iterable[_Entry]) -> None:
        if self.tuning_runs:
            draft.notes.append(
                f"Settings were chosen by their exact mean where it is known, else on "
                f"{self.tuning_runs:,} runs, and measured on {runs:,} others."
                if self._exact_means
                else f"Settings were chosen on {self.tuning_runs:,} runs, and measured on {runs:,} "
                "others. The intervals are those of the chosen settings."
            )
        if self.unit == "steps" and len({each.samples for each in _costs(self.grids)}) > 1:
            draft.notes.append(
                'An entry with more agents takes more samples in a step. axis="samples" gives all '
                "the same."
            )
        is_sampled = any(entry.exact is None for entry in entries)
        if runs < _FEW_RUNS and is_sampled and isinstance(self.criterion, Mean):
            draft.notes.append(
                f"With under {_FEW_RUNS} runs, the intervals of skewed gaps may be too short."
            )


def _outcome(
    difference: Estimate,
    names: tuple[str, str],
    tie: str = "these runs do not tell which is better",
) -> str:
    if difference.low > 0 or difference.high < 0:
        return f"{names[1] if difference.low > 0 else names[0]} is better"
    return tie


def _exact_difference(first: Estimate, second: Estimate) -> Estimate:
    """At the last step, between limits that allow for rounding."""
    value, low, high = (float(part[-1]) for part in first)
    other, other_low, other_high = (float(part[-1]) for part in second)
    if math.isnan(value - other):
        return UNRESOLVED
    return Estimate(value - other, low - other_high, high - other_low)


def _half_exact_difference(first: _Entry, second: _Entry, confidence: float) -> Estimate:
    """The difference of the means, of which just one is exact.

    The exact value takes the place of that entry's runs. If these agree with it, their pairing with
    the other's may give a narrower interval, so each of the two gets half the probability of error.
    """
    if first.exact is None:
        value, low, high = _half_exact_difference(second, first, confidence)
        return Estimate(-value, -high, -low)
    exact, exact_low, exact_high = (float(part[-1]) for part in first.exact)
    each = stats.confidence_of_each(2, confidence)
    constant = Sample(np.full((len(first.sample.last), 1), exact), Known.BOUNDED)
    value, low, high = Mean().difference(constant, second.sample, each)
    if not math.isfinite(value):
        return Estimate(value, low, high)
    unpaired = Estimate(value, low - (exact - exact_low), high + (exact_high - exact))
    paired = Mean().difference(first.sample, second.sample, each)
    seen = stats.mean(first.sample.last, finite=True)
    is_agreed = seen.low <= exact <= seen.high
    is_narrower = paired.high - paired.low < unpaired.high - unpaired.low
    return paired if is_agreed and is_narrower else without_negligible_rounding(unpaired)


def _gaps(result: Result) -> np.ndarray:
    """In float64, with +inf for NaN and at the end of every diverged run."""
    gaps = np.array(result["gap"], np.float64)
    gaps[np.isnan(gaps)] = np.inf
    gaps[np.asarray(result.diverged), -1] = np.inf
    return gaps


def _costs(grids: Mapping[str, Grid]) -> list[methods.Costs]:
    contenders = (cast(Contender, each.value) for grid in grids.values() for each in grid.settings)
    return [methods.costs_of(each.problem, each.method) for each in contenders]


def _is_tuned(grid: Grid) -> bool:
    return len(grid.settings) > 1


def _job_name(name: str, grid: Grid, setting: GridPoint) -> str:
    return f"{name}: {grid.describe(setting)}" if grid.axes else name


def _check_names(grids: Mapping[str, Grid]) -> None:
    findings = [*grids, *(" - ".join(pair) for pair in itertools.combinations(grids, 2))]
    curves = [*grids, *(f"{name}, exact" for name in grids)]
    jobs = []
    for name, grid in grids.items():
        findings += [f"{name}: {axis.name}" for axis in grid.axes]
        jobs += map(functools.partial(_job_name, name, grid), grid.settings)
    for names in (findings, curves, jobs):
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(f"Two things in the report would be called {name!r}. Rename an entry.")
