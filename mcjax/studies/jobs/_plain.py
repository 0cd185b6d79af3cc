"""Plain runs, as a job."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import jax

from mcjax import backends, engine
from mcjax._util import checks, prng
from mcjax._util.errors import quiet
from mcjax.core import Method, Problem, Process
from mcjax.engine import Envelopes, Match, Recorders, Result, Simulation
from mcjax.studies.framework._precision import computing_in, precision_in_force
from mcjax.studies.jobs._contract import KINDS, Checkpoints, Extent, Options, TracedJob, check_rerun

_RUN_STEPS_PER_SECOND = 10**8  # a first guess, which suits a small step
_MOST_GROWTH = 100  # of the steps, from one segment to the next
_OVERHEAD_SECONDS = 5  # a shorter segment is mostly overhead, which fewer steps would not reduce
_STATES_ON_A_DEVICE = 8  # copies of a range's states, while one segment goes on from another


@dataclass(frozen=True)
class Job:
    """The arguments of one call of `simulate`, less the key.

    Attributes:
        problem: What to simulate: a `Problem`, or a `Process`.
        method: The update rule of a problem.
        runs: How many independent runs to make.
        steps: The samples that each run uses.
        record: The steps at which to record; by default they are spaced logarithmically.
        envelopes: Functions of k by name, each compared with the gap at every step.
        float64: Whether to run in float64 even if the study computes in float32, unless on a TPU.
        recorders: What else follows the runs through every step; mcjax's own studies set it.

    Examples:
        >>> import mcjax
        >>> job = Job(mcjax.problems.nonconvex_pl(), mcjax.sgd(0.1), runs=8, steps=10, record=[10])
        >>> job.run(jax.random.key(0))["gap"].shape
        (8, 1)
    """

    problem: Problem | Process
    method: Method | None = None
    _: dataclasses.KW_ONLY
    runs: int
    steps: int
    record: Sequence[int] | None = None
    envelopes: Envelopes = field(default_factory=dict)
    float64: bool = False
    recorders: Recorders = field(default_factory=dict)

    is_optional: ClassVar[bool] = False
    warns_of_divergence: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "runs", checks.count("runs", self.runs, most=prng.MOST_RUNS))

    def run(self, key: jax.Array, **options: Any) -> Result:
        """Simulate.

        Args:
            key: The source of all the runs' random numbers.
            **options: Further arguments of `simulate`. They may replace the job's own.

        Returns:
            What `simulate` returns.
        """
        runs = options.pop("runs", self.runs)
        own = {name: options.pop(name) for name in vars(self) if name in options}
        traced = PlainRuns(dataclasses.replace(self, **own), key, Options())
        return traced.finished(traced.simulate(runs, **options))

    def trace(self, key: jax.Array, options: Options) -> TracedJob[Any]:
        """Trace the job, as a study and a batch do.

        Args:
            key: The source of all the runs' random numbers.
            options: How to compute it.

        Returns:
            What computes any range of its runs.
        """
        kind: Any = KINDS["summary" if options.summary else PlainRuns.kind]
        return kind(self, key, options)


class PlainRuns(TracedJob[Result]):
    """Every run is kept, in a `Result`."""

    kind = "result"
    has_checkpoints = True

    def __init__(self, job: Job, key: jax.Array, options: Options) -> None:
        steps = checks.count("steps", job.steps, most=prng.MOST_STEPS)
        self._warns_of_divergence = job.warns_of_divergence
        self.record = engine.check_record(job.record, steps)
        with computing_in(None if job.float64 else precision_in_force()), engine.engine_settings():
            simulation = Simulation(job.problem, job.method, key, job.envelopes, job.recorders)
        super().__init__(simulation, Extent(range(job.runs), steps, {}), options)

    def simulate(self, runs: int | range, **arguments: Any) -> Result:
        """`simulate` without tracing again. The arguments replace the job's own."""
        backend, threads, progress, _ = self.options
        own = {"backend": backend, "threads": threads, "progress": progress}
        own |= {"steps": self.extent.steps, "record": self.record, "whole_record": self.record}
        own |= {"warns_of_divergence": self._warns_of_divergence}
        with self.computing():
            return engine.run(self.simulation, runs=runs, **own | arguments)

    def finished(self, result: Result) -> Result:
        """The result with the level of its gap's rounding."""
        with self.computing():
            is_traced = self.simulation.staged.is_traced
            return result if is_traced else engine.with_rounding(result, self.simulation)

    def run(self, runs: range, checkpoints: Checkpoints | None = None) -> Result:
        if checkpoints is None:
            return self.finished(self.simulate(runs))
        return self.finished(self._in_segments(runs, checkpoints))

    def _in_segments(self, runs: range, checkpoints: Checkpoints) -> Result:
        """The runs can be saved after each segment. The clock sizes these; no number changes."""
        horizon = self.extent.steps
        length = max(_RUN_STEPS_PER_SECOND // len(runs) * min(checkpoints.seconds, 1), 1)
        result = checkpoints.read(runs)
        states_stay = self._states_fit_on_device(runs)
        last_saved = time.perf_counter()
        while True:
            start = 0 if result is None else result.horizon
            stop = min(start + int(length), horizon)
            began = time.perf_counter()
            with engine.states_on_devices() if states_stay and stop < horizon else nullcontext():
                result = self.simulate(runs, steps=stop, record=self._until(stop), resume=result)
            if stop == horizon:
                return result
            seconds = time.perf_counter() - began
            wanted = (stop - start) / seconds * checkpoints.seconds
            shortest = length / 2 if seconds > _OVERHEAD_SECONDS else length
            length = max(min(wanted, _MOST_GROWTH * length), shortest, 1)
            if time.perf_counter() - last_saved > checkpoints.seconds / 2:
                checkpoints.write(result)
                last_saved = time.perf_counter()

    def _states_fit_on_device(self, runs: range) -> bool:
        """Whether they can wait on an accelerator between segments, and leave room to launch."""
        state_bytes = len(runs) * sum(var.nbytes for var in self.simulation.staged.carry.state)
        return not backends.on_cpu() and _STATES_ON_A_DEVICE * state_bytes <= backends.free_bytes()

    def _until(self, horizon: int) -> list[int]:
        return [k for k in self.record if k <= horizon]

    @staticmethod
    def merge(outcomes: Sequence[Result]) -> Result:
        return engine.end_to_end(outcomes, outcomes[0].runs.start)

    @staticmethod
    def load(path: Path) -> Result:
        return engine.load_result(path)

    @staticmethod
    def extent_of(outcome: Result) -> Extent:
        return Extent(outcome.runs, outcome.horizon, {})

    @staticmethod
    def with_settings(outcome: Result, **more: Any) -> Result:
        return outcome.with_settings(**more)

    def probe_job(self) -> "PlainRuns":
        return self

    @property
    def columns(self) -> str:
        """A digest of what it records: the steps, the quantities and the envelopes."""
        columns = [self.record, self._quantities, sorted(self.simulation.envelopes)]
        return hashlib.sha256(json.dumps(columns).encode()).hexdigest()

    @property
    def _quantities(self) -> list[str]:
        return sorted(self.simulation.staged.observation.values)

    def has_columns_of(self, outcome: Result) -> bool:
        """A checkpoint has them as far as it goes."""
        return (
            outcome.steps.tolist() == self._until(outcome.horizon)
            and list(outcome.names) == self._quantities
            and list(outcome.envelopes) == sorted(self.simulation.envelopes)
        )

    def reproduces(self, outcome: Result, most_run_steps: float) -> bool:
        """A few of a result's runs are enough to compute again."""

        def rerun(runs: range, steps: int, record: list[int]) -> Result:
            check_rerun(len(runs) * steps, most_run_steps)
            with quiet():
                return self.simulate(runs, steps=steps, record=record, progress=False)

        return engine.confirm(outcome, self.settings, rerun) == Match.SAME

    def warnings(self) -> list[str]:
        with self.computing():
            return self.simulation.cautions(self.extent.steps)

    def check_size(self) -> None:
        remedy = "Set batch.summary = true, or take fewer runs."
        checks.fits_in_memory("Its results", self.stored_bytes(len(self.extent.runs)), remedy)

    @property
    def bytes_per_run(self) -> int:
        return self.simulation.bytes_per_run(len(self.record) + 1)

    def stored_bytes(self, runs: int) -> float:
        return runs * self.bytes_per_run
