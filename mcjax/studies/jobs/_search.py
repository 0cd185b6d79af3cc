"""A search for the worst instance, as a job. Its runs are those of its restarts, in their order."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util import prng
from mcjax._util.errors import InputError, quiet
from mcjax.engine import Workers
from mcjax.studies._worst_case import _optimiser, _winner
from mcjax.studies._worst_case._optimiser import Budget
from mcjax.studies._worst_case._outcome import KIND, BegunSearch, Restart, Search, best_of
from mcjax.studies._worst_case._question import BOUND, Instance, Question
from mcjax.studies._worst_case._scores import Scorer
from mcjax.studies.jobs._contract import Checkpoints, Extent, Options, TracedJob
from mcjax.studies.jobs._plain import Job, PlainRuns

_MOST_TRIED_POINTS = 2000  # for a first one that gives an instance
_PROBE_RUNS = 64
_UNTRACEABLE = jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError
_STORED_BYTES = 2**14
# What is folded into the key. Each restart has its number added to the last.
_FINAL_ROUND, _MEASUREMENT, _RESTARTS = range(3)
_NOT_A_FUNCTION = (
    "instance gives another instance each time it is called with the same numbers, so a winner "
    "could not be built again. Make whatever it draws a parameter of the box, or fix its seed."
)


@dataclass(frozen=True)
class SearchJob:
    """A question with the effort to spend on it. Its outcome is a `Search`."""

    question: Question
    restarts: int
    budget: Budget

    is_optional: ClassVar[bool] = False

    @property
    def problem(self) -> None:
        """It builds its problems as it runs."""

    def trace(self, key: jax.Array, options: Options) -> TracedJob[Search]:
        return Restarts(self, key, options)


class Restarts(TracedJob[Search]):
    """It is recognised by its box and by one instance, which stands for all the others."""

    kind = KIND
    is_paired = False
    has_checkpoints = True

    def __init__(self, job: SearchJob, key: jax.Array, options: Options) -> None:
        question = job.question
        self._job = job
        self._key = prng.check(key)
        self.grain = job.budget.evaluations * question.runs
        with quiet():
            self._known_point, self._probe = _first_instance(question, self._key, options)
        arguments = {
            "after": question.after,
            "delta": question.delta or 0,
            "runs": question.runs,
            "exact": int(question.may_be_exact),
        }
        extent = Extent(range(job.restarts * self.grain), question.steps, arguments)
        super().__init__(self._probe.simulation, extent, options)

    @property
    def settings(self) -> dict[str, Any]:
        of_instance = super().settings
        box = self._job.question.box
        with quiet():
            identity = [of_instance["fingerprint"], box.source(self._known_point), self.grain]
        digest = hashlib.sha256(json.dumps([*identity, self.extent.arguments]).encode())
        return of_instance | {"fingerprint": digest.hexdigest()}

    def run(self, runs: range, checkpoints: Checkpoints | None = None) -> Search:
        """Only the best of these restarts is measured, as it would be among any others."""
        question = self._job.question
        with self.computing(), quiet():  # the report has the cautions about the winner
            restarts = self._restarts(runs, checkpoints)
            instance = _winning_instance(question, np.array(best_of(restarts).point))
            key = jax.random.fold_in(self._key, _MEASUREMENT)
            measurement = _winner.measure(question, instance, key, self.options)
        _, steps, arguments = self.extent
        return Search(restarts, measurement, self.grain, steps, arguments, self.settings)

    def _restarts(self, runs: range, checkpoints: Checkpoints | None) -> list[Restart]:
        budget = self._job.budget
        settings = {"fingerprint": self.fingerprint}
        begun = None if checkpoints is None else checkpoints.read(runs)
        is_ours = begun is not None and begun.settings["fingerprint"] == self.fingerprint
        numbers = range(runs.start // self.grain, runs.stop // self.grain)
        found = begun.restarts[: len(numbers)] if begun and is_ours else []
        missing = numbers[len(found) :]
        workers = Workers(1, len(missing) * budget.evaluations, self.options.progress, "Searching")
        final_key = jax.random.fold_in(self._key, _FINAL_ROUND)

        def restart(number: int) -> None:
            scorer = self._scorer(workers.count)
            keys = jax.random.fold_in(self._key, _RESTARTS + number), final_key
            found.append(_optimiser.restart(number, scorer, budget, self._known_point, *keys))
            if checkpoints is not None:
                checkpoints.write(BegunSearch(runs.start, found, settings))

        def restart_each(_: int) -> None:
            """In one task, so that none begins after another has been interrupted."""
            for number in missing:
                restart(number)

        workers.run(restart_each, [0])
        return found

    def _scorer(self, on_evaluated: Callable[[int], None]) -> Scorer:
        return Scorer(self._job.question, self.options, self._job.budget.population, on_evaluated)

    @staticmethod
    def merge(outcomes: Sequence[Search]) -> Search:
        return Search.merged(outcomes)

    @staticmethod
    def load(path: Path) -> Search:
        return Search.load(path)

    @staticmethod
    def load_checkpoint(path: Path) -> BegunSearch:
        return BegunSearch.load(path)

    @staticmethod
    def can_resume(checkpoint: BegunSearch, runs: range, steps: int) -> bool:
        return checkpoint.first_run == runs.start

    @staticmethod
    def extent_of(outcome: Search) -> Extent:
        first = outcome.restarts[0].number * outcome.runs_each
        runs = range(first, first + len(outcome.restarts) * outcome.runs_each)
        return Extent(runs, outcome.steps, outcome.arguments)

    @staticmethod
    def shortfall(name: str, stored: int, wanted: int) -> str:
        return f"{stored / wanted:.0%} of the search's restarts"

    def probe_job(self) -> PlainRuns:
        return self._probe

    @staticmethod
    def agree(one: Search, other: Search) -> bool:
        """Rounding may steer the optimiser elsewhere, so only the random first points compare."""
        old, new = ([each.best_scores[0] for each in search.restarts] for search in (one, other))
        return bool(np.allclose(old, new, rtol=1e-3, atol=0))

    @property
    def bytes_per_run(self) -> int:
        return self.simulation.bytes_per_run(len(self._job.question.record))

    def stored_bytes(self, runs: int) -> float:
        return _STORED_BYTES

    def extra_seconds(self) -> float:
        """Of building, tracing and evaluating each instance, by a second trial of one."""
        scorer = self._scorer(lambda evaluated: None)

        def trial() -> float:
            began = time.perf_counter()
            scorer.candidate(self._known_point, self._key)
            return time.perf_counter() - began

        with self.computing():
            return min(trial(), trial()) * self._job.restarts * self._job.budget.evaluations


def _first_instance(
    question: Question, key: jax.Array, options: Options
) -> tuple[np.ndarray, PlainRuns]:
    """A point at which there is an instance, and that instance's plain runs.

    The points are random, since at the box's centre a parameter is often 0 and hides the others.
    """

    def traced(point: np.ndarray) -> PlainRuns | None:
        if (instance := question.instance(point)) is None:
            return None
        instance.levels(question.record)  # a malformed bound is refused

        def envelope(k: jax.Array) -> Any:
            """A short probe sees the window's first steps, before which the bound may be NaN."""
            return instance.bound(jnp.minimum(k + question.after, question.steps))

        steps = question.steps
        job = Job(*instance[:2], runs=_PROBE_RUNS, steps=steps, envelopes={BOUND: envelope})
        return PlainRuns(job, key, options)

    failures: list[tuple[np.ndarray, Exception]] = []
    for point in np.random.default_rng(0).random((_MOST_TRIED_POINTS, question.box.dimension)):
        try:
            first = traced(point)
        except Exception as error:  # whatever the user's functions raise
            failures.append((point, error))
            if isinstance(error.__cause__, _UNTRACEABLE):  # no other point would fare better
                raise InputError(
                    f"The bound, like the problem and the method, must use jax.numpy. {error}"
                ) from error
            continue
        if first is not None:
            again = traced(point)
            if again is None or again.fingerprint != first.fingerprint:
                raise InputError(_NOT_A_FUNCTION)
            return point, first
    raise _no_instance(question, failures) from (failures[0][1] if failures else None)


def _no_instance(question: Question, failures: list[tuple[np.ndarray, Exception]]) -> InputError:
    tried = f"{_MOST_TRIED_POINTS:,} random points of the box"
    if not failures:
        return InputError(
            f"instance returned None at all of {tried}, so nothing was tested. Narrow the box to "
            "where the claim's hypotheses hold, and check that instance ends with a `return`."
        )
    others = "" if len(failures) == _MOST_TRIED_POINTS else ", and returned None at the others"
    return InputError(
        f"instance failed at {len(failures):,} of {tried}{others}, so nothing was tested. The "
        f"first failure was {question.failure(*failures[0])}"
    )


def _winning_instance(question: Question, point: np.ndarray) -> Instance:
    if (instance := question.instance(point)) is None:
        raise InputError(_NOT_A_FUNCTION)
    return instance
