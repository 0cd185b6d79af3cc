"""A study's job as a batch runs it: traced, cut, and known by its fingerprint."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax._util import prng
from mcjax._util.errors import InputError, quiet
from mcjax.engine import EARLY_STEPS, DeepTail, Result, Simulation, Splitter, check_record
from mcjax.experiments._run._manifest import Cut
from mcjax.studies import Job, Outcome, TailJob


class Columns(NamedTuple):
    """What a job records of each run. A fingerprint covers the equations, but none of this."""

    steps: list[int]
    quantities: list[str]
    envelopes: list[str]

    @staticmethod
    def of(job: Job, simulation: Simulation) -> "Columns":
        return Columns(
            steps=check_record(job.record, int(job.steps)),
            quantities=sorted(simulation.staged.observation.values),
            envelopes=sorted(simulation.envelopes),
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self).encode()).hexdigest()

    def steps_until(self, horizon: int) -> list[int]:
        return [k for k in self.steps if k <= horizon]

    def are_those_of(self, outcome: Outcome) -> bool:
        """Whether a chunk, or a checkpoint as far as it goes, has these columns."""
        if not isinstance(outcome, Result):
            return outcome.steps.tolist() == self.steps and sorted(outcome.sups) == self.envelopes
        return (
            outcome.steps.tolist() == self.steps_until(outcome.horizon)
            and list(outcome.names) == self.quantities
            and list(outcome.envelopes) == self.envelopes
        )


@dataclass(frozen=True)
class Task:
    """A job with today's code and data, and the cut by which its batch divides it.

    Attributes:
        settings: What a result of the job would record, its identity included.
        bytes_per_run: What one run takes in a result.
    """

    job: Job
    cut: Cut
    key: jax.Array
    settings: dict[str, Any]
    columns: Columns
    bytes_per_run: int

    @staticmethod
    def of(job: Job, cut: Cut, simulation: Simulation) -> "Task":
        """Use it inside `job.precision()`, with the simulation that `trace` gave."""
        columns = Columns.of(job, simulation)
        size = bytes_per_run(job, simulation)
        return Task(job, cut, simulation.key, simulation.settings, columns, size)

    def has_made(self, outcome: Outcome | DeepTail) -> bool:
        """Whether these runs come from the very same equations and numbers, bit for bit."""
        return outcome.settings["fingerprint"] == self.settings["fingerprint"]

    def run(
        self,
        *,
        runs: range,
        steps: int,
        record: Sequence[int],
        resume: Result | None = None,
        progress: bool | None = False,
    ) -> Result:
        """Simulate a part of the job, and make sure that it is still the job that was traced."""
        with quiet():  # the cautions were given while planning, and reports count diverged runs
            result = self.job.run(
                self.key,
                runs=runs,
                steps=steps,
                record=record,
                resume=resume,
                backend=self.cut.backend,
                progress=progress,
            )
        self.check_unchanged(result)
        return result

    def check_unchanged(self, outcome: Result | DeepTail) -> None:
        """Refuse what was just computed, unless it comes from the job that was traced."""
        if not self.has_made(outcome):
            raise InputError(
                "The numbers that the experiment uses changed while it ran. What is stored "
                "is from before; restore them and run it again."
            )


@dataclass(frozen=True)
class TailTask:
    """A deep tail, with the task of plain runs by which it is known."""

    plain: Task
    job: TailJob

    def run(self, ensembles: range) -> DeepTail:
        """Every process runs the same pilot, before its first ensembles."""
        tail = self._splitter.run(ensembles)
        self.plain.check_unchanged(tail)
        return tail

    def early_envelope(self, k: jax.Array) -> ArrayLike:
        """The envelope's values from all over the window, moved to the first steps.

        The window may begin after a short run has ended, and before it the envelope may be NaN.
        """
        steps = self.plain.cut.steps
        after = int(self.job.after)
        stride = max((steps - after) // EARLY_STEPS, 1)
        return self.job.envelope(jnp.clip(after + stride * k, after + 1, steps))

    def for_first_steps(self) -> Task:
        """Plain runs against `early_envelope`, for a probe or a trial."""
        job = dataclasses.replace(self.plain.job, envelopes={"envelope": self.early_envelope})
        with job.precision():
            simulation = job.trace(self.plain.key)
            return Task.of(job, self.plain.cut, simulation)

    @functools.cached_property
    def _splitter(self) -> Splitter:
        return self.job.splitter(self.plain.key, backend=self.plain.cut.backend)


def trace(job: Job, seed: int) -> Simulation:
    """The job's equations and numbers, without running it. Use it inside `job.precision()`."""
    return job.trace(prng.from_seed(seed))


def bytes_per_run(job: Job, simulation: Simulation) -> int:
    """What one run of the job takes in a result."""
    recorded = check_record(job.record, int(job.steps))
    return simulation.bytes_per_run(len(recorded) + 1)
