"""The ratios by which a search ranks its instances: quick, and without intervals."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from mcjax import engine, stats
from mcjax._util.errors import InputError
from mcjax.engine import Result, Rounding, Simulation
from mcjax.stats import Estimate
from mcjax.studies._worst_case._exact import exact_constant, exact_mean
from mcjax.studies._worst_case._question import BOUND, Instance, Question, ratios
from mcjax.studies._worst_case._splitting import deep_tail, rough_constant
from mcjax.studies.evidence._gaps import Gaps, ratio_errors
from mcjax.studies.jobs._contract import Options

_EXACT_SECONDS = 1  # beyond which the runs of one evaluation are taken in place of its exact mean
_GRID_POINTS = 2048  # of an exact tail
_FIRST_RUNS = 64
_UNDEFINED = "The instance holds NaN, or is not finite after one step"


class Waiting(NamedTuple):
    """An instance whose plain runs may be stacked with those of others.

    Attributes:
        levels: Its bound at the recorded steps.
    """

    simulation: Simulation
    levels: np.ndarray
    point: np.ndarray


Candidate = float | Waiting  # a score, if that is exact or by splitting


@dataclass
class Tally:
    """What became of the points that were tried."""

    evaluated: int = 0
    outside: int = 0
    failed: int = 0
    first_failure: str = ""


class Scorer:
    """Evaluates points of the box.

    Args:
        places: The most points that are evaluated at once.
        on_evaluated: Is told of every so many points that have been evaluated.
    """

    def __init__(
        self, question: Question, options: Options, places: int, on_evaluated: Callable[[int], None]
    ) -> None:
        self.tally = Tally()
        self._question = question
        self._options = options._replace(progress=False)
        self._places = places
        self._on_evaluated = on_evaluated
        self._steps = question.record

    def candidate(self, point: np.ndarray, key: jax.Array, effort: int = 1) -> Candidate | None:
        """The instance at a point; None if that is outside the hypotheses, or raises.

        It is read at once, since the next call of the user's function may change what it reads.
        """
        try:
            candidate = self._prepared(point, key, effort)
        except MemoryError:
            raise
        except Exception as error:  # whatever the user's functions raise
            self._note_failure(point, error)
            return None
        if candidate is None:
            self.tally.outside += 1
        else:
            self.tally.evaluated += 1
            self._on_evaluated(1)
        return candidate

    def scores(self, candidates: Sequence[Candidate | None], effort: int = 1) -> np.ndarray:
        """The ratio of each, from `effort` times the usual runs; -inf in place of None."""
        scores = np.array([each if isinstance(each, float) else -math.inf for each in candidates])
        waiting = {at: each for at, each in enumerate(candidates) if isinstance(each, Waiting)}
        simulations = {place: each.simulation for place, each in waiting.items()}
        with np.errstate(over="ignore"):  # of runs that diverge
            for place, result in self._results(simulations, effort):
                scores[place] = self._of_runs(result, waiting[place].levels)
        for place, (simulation, _, point) in waiting.items():
            if scores[place] == math.inf and _is_undefined(simulation):
                self._note_failure(point, InputError(_UNDEFINED))
                self.tally.evaluated -= 1
                scores[place] = -math.inf
        return scores

    def _note_failure(self, point: np.ndarray, error: Exception) -> None:
        self.tally.failed += 1
        self.tally.first_failure = self.tally.first_failure or self._question.failure(point, error)

    def _prepared(self, point: np.ndarray, key: jax.Array, effort: int) -> Candidate | None:
        question = self._question
        if (instance := question.instance(point)) is None:
            return None
        problem, method, bound = instance
        levels = instance.levels(self._steps)
        score = self._exact(instance, effort)
        if score is None and question.needs_splitting:
            tail = deep_tail(question, instance, key, self._options, effort)
            score = rough_constant(question, tail)
        if score is None:
            envelopes = None if question.delta is None else {BOUND: bound}
            return Waiting(Simulation(problem, method, key, envelopes), levels, point)
        if score == math.inf and _is_undefined(Simulation(problem, method, key, None)):
            raise InputError(_UNDEFINED)
        return float(score)

    def _exact(self, instance: Instance, effort: int) -> float | None:
        question = self._question
        if question.delta is not None:
            constant = exact_constant(question, instance, effort * _GRID_POINTS)
            return None if constant is None else constant.value
        mean = exact_mean(question, instance, _EXACT_SECONDS)
        return None if mean is None else ratios(mean.low, instance.levels(question.window)).max()

    def _results(
        self, simulations: dict[int, Simulation], effort: int
    ) -> Iterator[tuple[int, Result]]:
        """The runs of each, in as few stacks as their shapes allow."""
        question = self._question
        while simulations:
            first, *others = simulations
            is_alike = functools.partial(engine.can_stack, simulations[first])
            alike = [first, *(place for place in others if is_alike(simulations[place]))]
            stack = [simulations.pop(place) for place in alike]
            results = engine.run_together(
                stack,
                runs=effort * question.runs,
                steps=question.steps,
                record=[question.after, *self._steps.tolist()],
                backend=self._options.backend,
                threads=self._options.threads,
                progress=False,
                layout=(self._places if len(stack) > 1 else 1, question.runs),
            )
            yield from zip(alike, map(engine.with_rounding, results, stack))

    def _of_runs(self, result: Result, levels: np.ndarray) -> float:
        """What rounding may have added is left out, or the search would hunt for it."""
        delta = self._question.delta
        if delta is None:
            mean = np.mean(result["gap"][:, 1:], axis=0, dtype=float)
            surely = Rounding.of(result.settings).widened(Estimate(mean, mean, mean)).low
            return ratios(surely, levels).max()
        errors = ratio_errors(Gaps.of(result), BOUND, self._question.after)
        peaks = result.peaks[BOUND][:, 1:]
        sups = np.where(peaks > errors[None], peaks, 0).max(axis=1)
        return stats.quantiles(sups, 1 - delta).value


def _is_undefined(simulation: Simulation) -> bool:
    """Whether runs that seem to diverge only meet NaN, as 0 / 0 at the box's edge would give."""
    if simulation.missing_values:
        return True
    options = {"runs": _FIRST_RUNS, "steps": 1, "progress": False, "warns_of_divergence": False}
    return bool(engine.run(simulation, **options).diverged.any())
