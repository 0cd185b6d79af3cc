"""What every kind of job offers. A direct call of a study and a batch use nothing else."""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import jax

from mcjax import backends, engine
from mcjax._util.errors import quiet
from mcjax.backends import BackendName, Choice, Precision
from mcjax.core import Problem, Process
from mcjax.engine import Match, Result, Simulation
from mcjax.studies.framework._precision import computing_in

Outcome = TypeVar("Outcome", bound=Any)  # it has `settings` and `save(path)`

KINDS: dict[str, type["TracedJob[Any]"]] = {}


class Options(NamedTuple):
    """How to compute, as in `simulate`. `summary` asks for histograms in place of plain runs."""

    backend: BackendName = "auto"
    threads: int | None = None
    progress: bool | None = None
    summary: bool = False


class Extent(NamedTuple):
    """Which part of which job an outcome is.

    Attributes:
        arguments: Those of the job that no fingerprint covers.
    """

    runs: range
    steps: int
    arguments: dict[str, float]


class Checkpoints(Protocol):
    """Where runs may be saved on their way, about every so many seconds."""

    seconds: float

    def read(self, runs: range) -> Any: ...

    def write(self, checkpoint: Any) -> None: ...


class ProbeJob(Protocol):
    """Plain runs, whose first steps tell a job from another."""

    extent: Extent

    @property
    def columns(self) -> str: ...

    def simulate(self, runs: int | range, **arguments: Any) -> Result: ...

    def has_columns_of(self, outcome: Result) -> bool: ...

    def reproduces(self, outcome: Result, most_run_steps: float) -> bool: ...


class RerunTooLongError(Exception):
    """Only a rerun could recognise a job, and it would take more run-steps than are allowed."""


class AbstractJob(Protocol):
    """What a `Plan` holds: the arguments of a computation, without its key.

    Attributes:
        is_optional: Whether a study concludes without it.
    """

    is_optional: ClassVar[bool]

    @property
    def problem(self) -> Problem | Process | None: ...

    def trace(self, key: jax.Array, options: Options) -> "TracedJob[Any]": ...


class TracedJob(abc.ABC, Generic[Outcome]):
    """A job with its key, traced once. Any range of its runs can be computed, and merged.

    The static methods need no job, so that what a batch has stored opens whatever became of it.

    Attributes:
        kind: The name under which a batch stores it.
        grain: A range of its runs is a multiple of so many.
        most_chunks: How many files a batch may keep for it, if that is limited.
        is_paired: Whether a study may pair its runs with those of its other jobs.
        has_checkpoints: Whether `run` makes use of them.
    """

    kind: ClassVar[str]
    grain: int = 1
    most_chunks: ClassVar[int | None] = None
    is_paired: ClassVar[bool] = True
    has_checkpoints: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        KINDS[cls.kind] = cls

    def __init__(self, simulation: Simulation, extent: Extent, options: Options) -> None:
        self.simulation = simulation
        self.extent = extent
        self.options = options
        self.precision: Precision = simulation.precision

    @property
    def fingerprint(self) -> str:
        """A digest of its key, its equations and every bit of the numbers that they read."""
        return self.settings["fingerprint"]

    @property
    def settings(self) -> dict[str, Any]:
        with self.computing():
            return self.simulation.settings

    @abc.abstractmethod
    def run(self, runs: range, checkpoints: Checkpoints | None = None) -> Outcome:
        """Compute some of its runs."""

    @staticmethod
    @abc.abstractmethod
    def merge(outcomes: Sequence[Outcome]) -> Outcome:
        """Outcomes in the order of their runs as one, in which the runs are numbered on."""

    @staticmethod
    @abc.abstractmethod
    def load(path: Path) -> Outcome: ...

    @staticmethod
    @abc.abstractmethod
    def extent_of(outcome: Outcome) -> Extent: ...

    @staticmethod
    def load_checkpoint(path: Path) -> Any:
        """By default a checkpoint is the `Result` of the steps so far."""
        return engine.load_result(path)

    @staticmethod
    def can_resume(checkpoint: Any, runs: range, steps: int) -> bool:
        return checkpoint.runs == runs and checkpoint.horizon < steps

    @staticmethod
    def with_settings(outcome: Outcome, **more: Any) -> Outcome:
        return dataclasses.replace(outcome, settings=outcome.settings | more)

    @staticmethod
    def shortfall(name: str, stored: int, wanted: int) -> str:
        """Words for how many of the runs of the job with this name are stored."""
        return f"{stored:,} of {wanted:,} runs"

    # Recognising it again

    @abc.abstractmethod
    def probe_job(self) -> ProbeJob: ...

    def has_columns_of(self, outcome: Outcome) -> bool:
        """Whether an outcome records what this job does, which no fingerprint covers."""
        return True

    def reproduces(self, outcome: Outcome, most_run_steps: float) -> bool:
        """Whether this job made the outcome. If the settings cannot tell, it is computed again."""
        match = engine.compare(outcome.settings, self.settings)
        if match.differs or match == Match.SAME:
            return match == Match.SAME
        runs, steps, _ = self.extent_of(outcome)
        check_rerun(len(runs) * steps, most_run_steps)
        with quiet():
            return self.agree(outcome, self.run(runs))

    @staticmethod
    def agree(one: Outcome, other: Outcome) -> bool:
        """Whether two outcomes of the same runs are equal but for rounding."""
        raise NotImplementedError

    # Planning a batch

    def warnings(self) -> list[str]:
        """What to say before it runs."""
        return []

    def choose_backend(self) -> Choice:
        runs, steps, _ = self.extent
        with self.computing():
            return self.simulation.choose(self.options.backend, len(runs), steps, backends.cores())

    def check_size(self) -> None:
        """Refuse a job whose merged outcome would not fit in memory."""

    @property
    def bytes_per_run(self) -> int:
        """The memory that a run takes while it is computed."""
        return self.simulation.bytes_per_run(2)

    @abc.abstractmethod
    def stored_bytes(self, runs: int) -> float:
        """About the size of the data in an outcome of so many runs."""

    def extra_seconds(self) -> float:
        """About the time that it takes beside its steps, by a short trial."""
        return 0.0

    @contextmanager
    def computing(self) -> Iterator[None]:
        """The precision and the settings in which it was traced."""
        with computing_in(self.precision), engine.engine_settings():
            yield


def check_rerun(run_steps: int, most_run_steps: float) -> None:
    if run_steps > most_run_steps:
        raise RerunTooLongError
