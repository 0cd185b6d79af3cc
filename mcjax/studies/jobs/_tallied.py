"""Plain runs that a study's own function reduces to counts as they are computed, as a job."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np

from mcjax import backends
from mcjax._util.errors import quiet, warn
from mcjax.engine import Result
from mcjax.studies.evidence._tally import Counted, Tally
from mcjax.studies.jobs._contract import Checkpoints, Extent, Options, TracedJob
from mcjax.studies.jobs._plain import Job, PlainRuns

_PIECE_BYTES_ON_A_CPU = 2**25
_PIECE_BYTES_ON_AN_ACCELERATOR = 2**29
_FEWEST_RUNS_OF_A_CORE = 64
_MOST_MOVED = 1e-3  # the share of the runs that rounding may move from one count to another
_BYTES_PER_RECORDED_STEP = 2**16


@dataclass(frozen=True, kw_only=True)
class TallyJob(Job):
    """A job whose outcome is a `Tally`, in summary mode or not. Its last step must be recorded.

    Attributes:
        count: Reduces the result of some runs. It may use no number beside those of the result,
            since no fingerprint would cover it.
        cautions: What to warn of before it runs.
    """

    count: Callable[[Result], Counted]
    cautions: Sequence[str] = ()

    warns_of_divergence: ClassVar[bool] = False

    def trace(self, key: jax.Array, options: Options) -> "TalliedRuns":
        return TalliedRuns(self, key, options)


class TalliedRuns(TracedJob[Tally]):
    """It holds one piece of its runs at a time, so its memory does not grow with them."""

    kind = "tally"
    most_chunks = 64
    has_checkpoints = True

    def __init__(self, job: TallyJob, key: jax.Array, options: Options) -> None:
        self._job = job
        self._plain = PlainRuns(job, key, options)
        super().__init__(self._plain.simulation, self._plain.extent, options)

    def run(self, runs: range, checkpoints: Checkpoints | None = None) -> Tally:
        if checkpoints is not None:  # a batch hands over pieces that fit in memory
            return self._tally(self._plain.run(runs, checkpoints))
        for warning in self.warnings():
            warn(warning)
        size = self._piece_runs(len(runs))
        pieces = (runs[first : first + size] for first in range(0, len(runs), size))
        backend = self.options.backend
        if backend == "auto":  # one piece alone might not repay a kernel, where all together do
            backend = self.choose_backend().name
        tallies = (self._tally(self._plain.simulate(piece, backend=backend)) for piece in pieces)
        with quiet():
            return functools.reduce(operator.add, tallies)

    def _piece_runs(self, runs: int) -> int:
        """The pieces are even, so that they share what is compiled."""
        room = _PIECE_BYTES_ON_A_CPU if backends.on_cpu() else _PIECE_BYTES_ON_AN_ACCELERATOR
        most = max(room // self.bytes_per_run, _FEWEST_RUNS_OF_A_CORE * backends.cores())
        return math.ceil(runs / math.ceil(runs / most))

    def _tally(self, result: Result) -> Tally:
        failures = int(result.diverged.sum())
        return Tally(result.runs, failures, result.steps, result.settings, *self._job.count(result))

    @staticmethod
    def merge(outcomes: Sequence[Tally]) -> Tally:
        return functools.reduce(operator.add, outcomes)

    @staticmethod
    def load(path: Path) -> Tally:
        return Tally.load(path)

    @staticmethod
    def extent_of(outcome: Tally) -> Extent:
        return Extent(outcome.runs, int(outcome.steps[-1]), {})

    def probe_job(self) -> PlainRuns:
        return self._plain

    def has_columns_of(self, outcome: Tally) -> bool:
        return outcome.steps.tolist() == self._plain.record

    @staticmethod
    def agree(one: Tally, other: Tally) -> bool:
        return one.counts.keys() == other.counts.keys() and all(
            np.abs(own - other.counts[name]).sum() <= _MOST_MOVED * len(one.runs) * len(own)
            for name, own in one.counts.items()
        )

    def warnings(self) -> list[str]:
        return [*self._job.cautions, *self._plain.warnings()]

    @property
    def bytes_per_run(self) -> int:
        return self._plain.bytes_per_run

    def stored_bytes(self, runs: int) -> float:
        return len(self._plain.record) * _BYTES_PER_RECORDED_STEP
