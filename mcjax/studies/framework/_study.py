"""A study in two halves, so that a batch runner can stand between them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from mcjax._util.jax_helpers import own_settings
from mcjax.backends import BackendName, Precision
from mcjax.chains import Replay
from mcjax.core import Process
from mcjax.studies.framework._precision import Widened, computing_in, precision_in_force
from mcjax.studies.framework._report import Report
from mcjax.studies.jobs._contract import AbstractJob, Options
from mcjax.studies.jobs._together import outcomes

_ONE_RECORD = (
    "The runs are overlapping windows of one record, which wraps around. The intervals speak of "
    "this record alone, and not of the source that made it."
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

    jobs: Mapping[str, AbstractJob]
    conclude: Callable[[Mapping[str, Any]], Report]
    takes_summaries: bool = False

    def report(self, results: Mapping[str, Any]) -> Report:
        """Conclude, and add the notes that the jobs call for in any study.

        Args:
            results: Those of the jobs, by their names.

        Returns:
            What the study returns, but for the results themselves.
        """
        report = self.conclude(results)
        parts = jax.tree.leaves([job.problem for job in self.jobs.values()], is_leaf=_is_replay)
        if not any(map(_is_replay, parts)):
            return report
        return dataclasses.replace(report, notes=(*report.notes, _ONE_RECORD))


def _is_replay(part: object) -> bool:
    return isinstance(part, Replay)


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
        >>> from mcjax.studies import Job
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
        plan = functools.partial(self.plan, *arguments, **settings)
        options = Options(backend, threads, progress)
        try:
            return _report(plan, key, options, precision)
        except (TypeError, jax.errors.JaxRuntimeError) as error:
            # JAX refuses to mix precisions in `lax.cond`, `lax.scan` and the like.
            if precision is not None or precision_in_force() == "float64":
                raise
            cause = str(error).strip().splitlines()[0]
        report = _report(plan, key, options, "float32")
        note = (
            f"The study computed in float32, since in float64 your functions fail: {cause} "
            'Call jax.config.update("jax_enable_x64", True) before you make their arrays.'
        )
        return dataclasses.replace(report, notes=(*report.notes, note))


def _report(
    make_plan: Callable[[], Plan], key: jax.Array, options: Options, precision: Precision | None
) -> Report:
    was_in_float32 = precision_in_force() == "float32"

    def in_this_precision(job: Any) -> Any:
        # A problem's iterate follows the precision by itself; the state of a process may not.
        if was_in_float32 and isinstance(job.problem, Process):
            return dataclasses.replace(job, problem=Widened(job.problem))
        return job

    with computing_in(precision):
        with own_settings():
            plan = make_plan()
        jobs = map(in_this_precision, plan.jobs.values())
        results = dict(zip(plan.jobs, outcomes(jobs, key, options), strict=True))
        with own_settings():
            return dataclasses.replace(plan.report(results), results=results)
