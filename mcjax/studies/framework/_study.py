"""A study in two halves, so that a batch runner can stand between them."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import jax

from mcjax import engine
from mcjax._util import checks
from mcjax._util.jax_helpers import own_settings
from mcjax._util.prng import MOST_RUNS
from mcjax.backends import BackendName, Precision
from mcjax.core import Method, Problem, Process
from mcjax.engine import (
    ENSEMBLES,
    DeepTail,
    Envelope,
    Envelopes,
    Recorders,
    Result,
    Simulation,
    Splitter,
)
from mcjax.studies.framework._precision import Widened, computing_in
from mcjax.studies.framework._report import Report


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "runs", checks.count("runs", self.runs, most=MOST_RUNS))

    def run(self, key: jax.Array, **options: Any) -> Result:
        """Simulate.

        Args:
            key: The source of all the runs' random numbers.
            **options: Further arguments of `simulate`. They may replace the job's own.

        Returns:
            What `simulate` returns.
        """
        own = {name: options.pop(name) for name in vars(self) if name in options}
        runs = own.pop("runs", self.runs)  # which may be a range
        job = dataclasses.replace(self, **own)
        with self.precision(), engine.engine_settings():
            simulation = job.trace(key)
            result = engine.run(
                simulation, runs=runs, steps=job.steps, record=job.record, **options
            )
            is_traced = simulation.staged.is_traced
            return result if is_traced else engine.with_rounding(result, simulation)

    def trace(self, key: jax.Array) -> Simulation:
        """Trace it.

        Args:
            key: The source of the runs' random numbers.

        Returns:
            What the engine runs.
        """
        return Simulation(self.problem, self.method, key, self.envelopes, self.recorders)

    def precision(self) -> AbstractContextManager[object]:
        """The context in which this job is traced and run."""
        return computing_in(None) if self.float64 else nullcontext()


@dataclass(frozen=True)
class PaddedJob(Job):
    """A job with envelopes that its study will not read, and that a direct call leaves out.

    A batch keeps them: they are part of what it stores, and of how it recognises its job.
    """

    unread: tuple[str, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class TailJob:
    """The arguments of one call of `deep_tail`, less the key. Its outcome is a `DeepTail`."""

    problem: Problem | Process
    method: Method | None = None
    _: dataclasses.KW_ONLY
    steps: int
    envelope: Envelope
    down_to: float
    after: int = 0
    ensembles: int = ENSEMBLES

    def run(self, key: jax.Array, **options: Any) -> DeepTail:
        """It warns of nothing: the study's plain job does, and its report has the tail's notes."""
        return self.splitter(key, **options).run(range(self.ensembles))

    def splitter(
        self,
        key: jax.Array,
        *,
        backend: BackendName = "auto",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Splitter:
        """What runs any range of the ensembles."""
        return Splitter(
            self.problem,
            self.method,
            key=key,
            steps=self.steps,
            envelope=self.envelope,
            after=self.after,
            down_to=self.down_to,
            score=None,
            backend=backend,
            threads=threads,
            progress=progress,
        )


@dataclass(frozen=True)
class Plan:
    """Named jobs, and the function that turns their results, by the same names, into a report.

    Attributes:
        jobs: The simulations to run, by name.
        conclude: Takes their results by the same names, and returns the `Report`.
        takes_summaries: Whether a batch in summary mode may hand `conclude` the `Gaps` of each
            job in place of its `Result`.

    Examples:
        >>> import mcjax
        >>> plan = mcjax.studies.tails.plan(mcjax.problems.nonconvex_pl(), runs=1000, steps=100)
        >>> [job.runs for job in plan.jobs.values()]
        [1000]
    """

    jobs: Mapping[str, Job | TailJob]
    conclude: Callable[[Mapping[str, Any]], Report]
    takes_summaries: bool = False


class Study:
    """Makes a study of a function that returns a `Plan`; use it as a decorator.

    `study(..., key=key)` runs the jobs and returns the `Report`. All jobs share the key, and so
    their random numbers. `study.plan(...)` returns the plan and runs nothing.

    A study computes in float64 whatever JAX's switch says, unless it is called with
    `precision="float32"` or runs on a TPU.

    Args:
        plan: Takes the study's own arguments, and returns its `Plan`.

    Examples:
        >>> import mcjax
        >>> @Study
        ... def worst_run(problem, method, *, runs):
        ...     def conclude(results):
        ...         worst = float(results["paths"]["gap"].max())
        ...         return Report({"worst": mcjax.stats.Finding(worst, worst, worst)})
        ...     return Plan({"paths": Job(problem, method, runs=runs, steps=10)}, conclude)
        >>> problem = mcjax.problems.nonconvex_pl()
        >>> list(worst_run(problem, mcjax.sgd(0.1), runs=8, key=jax.random.key(0)))
        ['worst']
    """

    def __init__(self, plan: Callable[..., Plan]) -> None:
        self.plan = plan
        self.__name__ = plan.__name__
        self.__doc__ = plan.__doc__
        self.__module__ = plan.__module__
        of_plan = inspect.signature(plan).parameters.values()
        of_call = inspect.signature(self.__call__).parameters.values()
        of_running = [each for each in of_call if each.kind is inspect.Parameter.KEYWORD_ONLY]
        parameters = sorted([*of_plan, *of_running], key=lambda parameter: parameter.kind)
        self.__signature__ = inspect.Signature(parameters, return_annotation=Report)

    def __call__(
        self,
        *arguments: Any,
        key: jax.Array,
        backend: BackendName = "auto",
        threads: int | None = None,
        progress: bool | None = None,
        precision: Precision | None = None,
        **settings: Any,
    ) -> Report:
        was_in_float32 = jax.dtypes.canonicalize_dtype(float) == "float32"
        options = {"backend": backend, "threads": threads, "progress": progress}
        with computing_in(precision):
            with own_settings():
                plan = self.plan(*arguments, **settings)
            jobs = {name: _lean(job) for name, job in plan.jobs.items()}
            if was_in_float32:
                jobs = {name: _widened(job) for name, job in jobs.items()}
            results = {name: job.run(key, **options) for name, job in jobs.items()}
            with own_settings():
                return dataclasses.replace(plan.conclude(results), results=results)


def _widened(job: Job | TailJob) -> Job | TailJob:
    """A problem's iterate follows the precision by itself; the state of a process may not."""
    if not isinstance(job.problem, Process):
        return job
    return dataclasses.replace(job, problem=Widened(job.problem))


def _lean(job: Job | TailJob) -> Job | TailJob:
    if not isinstance(job, PaddedJob):
        return job
    read = {name: each for name, each in job.envelopes.items() if name not in job.unread}
    return dataclasses.replace(job, envelopes=read)
