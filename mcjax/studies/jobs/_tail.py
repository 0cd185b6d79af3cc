"""A deep tail, as a job. Its runs are those of its ensembles, in their order."""

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax import backends, engine
from mcjax._util import checks, prng
from mcjax.backends import Choice
from mcjax.core import Method, Problem, Process
from mcjax.engine import (
    EARLY_STEPS,
    ENSEMBLES,
    GROUP,
    BegunTail,
    DeepTail,
    Envelope,
    Saving,
    Splitter,
)
from mcjax.studies.jobs._contract import Checkpoints, Extent, Options, TracedJob
from mcjax.studies.jobs._plain import Job, PlainRuns

_ENSEMBLE_RUNS = 2 * engine.PLAIN_RUNS  # the numbers that it takes up, whatever its size
_PROBE_RUNS = 64
_MOST_MOVED = 1e-3  # the share of the plain runs that rounding may move across a level
_ENSEMBLE_BYTES = 2**16  # stored: a weight at each level
_SHARED_ROWS = 8  # of a file: the levels, the squared weights, the plain counts and the routes
_TRIAL_SECONDS = 1
_TRIAL_GROWTH = 4


@dataclass(frozen=True)
class TailJob:
    """The arguments of one call of `deep_tail`, less the key. Its outcome is a `DeepTail`.

    Attributes:
        problem: What to simulate: a `Problem`, or a `Process`.
        method: The update rule of a problem.
        steps: The last step of the window.
        envelope: The function of k that the gap is divided by.
        down_to: The least probability to resolve.
        after: The last step before the window.
        ensembles: How many independent ensembles to run.

    Examples:
        >>> import mcjax
        >>> problem = mcjax.problems.nonconvex_pl()
        >>> TailJob(problem, steps=10, envelope=lambda k: 1 / k, down_to=1e-6).ensembles
        64
    """

    problem: Problem | Process
    method: Method | None = None
    _: dataclasses.KW_ONLY
    steps: int
    envelope: Envelope
    down_to: float
    after: int = 0
    ensembles: int = ENSEMBLES

    is_optional: ClassVar[bool] = True

    def run(self, key: jax.Array, **options: Any) -> DeepTail:
        """Compute the tail. It gives no warnings; they are among the tail's notes.

        Args:
            key: The source of all the runs' random numbers.
            **options: `backend`, `threads` and `progress`, as in `deep_tail`.

        Returns:
            What `deep_tail` returns.
        """
        traced = self.trace(key, Options(**options))
        return traced.run(traced.extent.runs)

    def trace(self, key: jax.Array, options: Options) -> TracedJob[DeepTail]:
        """Trace the job, as a study and a batch do.

        Args:
            key: The source of all the runs' random numbers.
            options: How to compute it.

        Returns:
            What computes any range of its ensembles.
        """
        return SplitRuns(self, key, options)


class _Trial(NamedTuple):
    steps: int
    stretches: int
    seconds: float


class SplitRuns(TracedJob[DeepTail]):
    """Its pilot runs once, before the first ensembles."""

    kind = "deep tail"
    grain = GROUP * _ENSEMBLE_RUNS
    is_paired = False
    has_checkpoints = True

    def __init__(self, job: TailJob, key: jax.Array, options: Options) -> None:
        most = prng.MOST_RUNS // _ENSEMBLE_RUNS
        runs = range(checks.count("ensembles", job.ensembles, most=most) * _ENSEMBLE_RUNS)
        self._job = job
        self._splitter = Splitter(
            job.problem,
            job.method,
            key=key,
            steps=job.steps,
            envelope=job.envelope,
            after=job.after,
            down_to=job.down_to,
            score=None,
            backend=options.backend,
            threads=options.threads,
            progress=options.progress,
        )
        extent = Extent(runs, int(job.steps), _arguments(job))
        super().__init__(self._splitter.simulation, extent, options)

    def run(self, runs: range, checkpoints: Checkpoints | None = None) -> DeepTail:
        numbers = _ensembles_of(runs)
        if checkpoints is None:
            return self._splitter.run(numbers)
        begun = checkpoints.read(runs)
        if begun is None or begun.settings["fingerprint"] != self.fingerprint:
            begun = BegunTail(numbers, {"fingerprint": self.fingerprint}, {})
        return self._splitter.run(numbers, Saving(begun, checkpoints.write, checkpoints.seconds))

    @staticmethod
    def load_checkpoint(path: Path) -> BegunTail:
        return BegunTail.load(path)

    @staticmethod
    def can_resume(checkpoint: BegunTail, runs: range, steps: int) -> bool:
        return checkpoint.ensembles == _ensembles_of(runs)

    @staticmethod
    def merge(outcomes: Sequence[DeepTail]) -> DeepTail:
        return engine.pooled(outcomes)

    @staticmethod
    def load(path: Path) -> DeepTail:
        return engine.load_tail(path)

    @staticmethod
    def extent_of(outcome: DeepTail) -> Extent:
        ensembles = outcome.ensembles
        runs = range(ensembles.start * _ENSEMBLE_RUNS, ensembles.stop * _ENSEMBLE_RUNS)
        return Extent(runs, outcome.horizon, _arguments(outcome))

    @staticmethod
    def shortfall(name: str, stored: int, wanted: int) -> str:
        counts = f"{stored // _ENSEMBLE_RUNS:,} of {wanted // _ENSEMBLE_RUNS:,}"
        return f"{counts} ensembles of the deep tail {name!r}"

    def probe_job(self) -> PlainRuns:
        steps = self.extent.steps
        job = Job(
            self._job.problem,
            self._job.method,
            runs=_PROBE_RUNS,
            steps=steps,
            record=[steps],
            envelopes={"envelope": self._early_envelope},
            float64=True,
        )
        return PlainRuns(job, self.simulation.key, self.options)

    def _early_envelope(self, k: jax.Array) -> ArrayLike:
        """The envelope's values from all over the window, moved to the first steps.

        The window may begin after a short run has ended, and before it the envelope may be NaN.
        """
        steps = self.extent.steps
        after = int(self._job.after)
        stride = max((steps - after) // EARLY_STEPS, 1)
        return self._job.envelope(jnp.clip(after + stride * k, after + 1, steps))

    @staticmethod
    def agree(one: DeepTail, other: DeepTail) -> bool:
        """Rounding may change which runs are split, so only the plain runs are compared."""
        old, new = one.passages, other.passages
        _, ours, theirs = np.intersect1d(old.levels, new.levels, return_indices=True)
        moved = np.abs(old.plain_counts[ours] - new.plain_counts[theirs]).max()
        return bool(moved < _MOST_MOVED * old.plain_runs)

    def choose_backend(self) -> Choice:
        return self._splitter.choose()

    def check_size(self) -> None:
        self._splitter.check_size(int(self._job.ensembles))

    def stored_bytes(self, runs: int) -> float:
        return (runs // _ENSEMBLE_RUNS + _SHARED_ROWS) * _ENSEMBLE_BYTES

    def extra_seconds(self) -> float:
        """Of resampling. Its stretches are taken to grow in number as between the last trials."""
        runs, horizon, _ = self.extent
        earlier = self._trial(1)  # which compiles
        latest = self._trial(min(_TRIAL_GROWTH, horizon))
        while latest.steps < horizon and latest.seconds < _TRIAL_SECONDS:
            earlier = latest
            latest = self._trial(min(_TRIAL_GROWTH * latest.steps, horizon))
        power = math.log(latest.stretches / earlier.stretches, _TRIAL_GROWTH)
        rounds = 1 + math.ceil(len(runs) / self.grain / backends.cores())  # the pilot comes first
        return rounds * latest.seconds * (horizon / latest.steps) ** min(power, 1)

    def _trial(self, steps: int) -> _Trial:
        """One group of ensembles for so many steps."""
        job = dataclasses.replace(self._job, steps=steps, after=0, envelope=self._early_envelope)
        short = job.trace(self.simulation.key, self.options._replace(progress=False))
        began = time.perf_counter()
        tail = short.run(range(self.grain))
        seconds = (time.perf_counter() - began) / 2  # the pilot is a group too
        return _Trial(steps, tail.settings["stretches"], seconds)


def _ensembles_of(runs: range) -> range:
    return range(runs.start // _ENSEMBLE_RUNS, runs.stop // _ENSEMBLE_RUNS)


def _arguments(tail: TailJob | DeepTail) -> dict[str, float]:
    return {"after": int(tail.after), "down_to": float(tail.down_to)}
