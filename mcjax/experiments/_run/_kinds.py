"""The kinds of job that a plan may hold, and the parts with which a batch handles each."""

from abc import ABC, abstractmethod

from mcjax._util import checks, prng
from mcjax.engine import Simulation
from mcjax.experiments._run import _chunking, _dry_run
from mcjax.experiments._run._chunking import Division
from mcjax.experiments._run._dry_run import Costs
from mcjax.experiments._run._job_files import JobFiles
from mcjax.experiments._run._manifest import ENSEMBLE_RUNS, Depth
from mcjax.experiments._run._probe import Probe, TailProbe
from mcjax.experiments._run._task import TailTask, Task
from mcjax.experiments._run._worker import RunWorker, TailWorker, Worker
from mcjax.experiments._spec._schema import Batch
from mcjax.studies import Job, TailJob


class Kind(ABC):
    """A job of any kind, as a batch sees it.

    Attributes:
        plain: Plain runs with the job's size, equations and numbers, to be traced and probed.
        depth: What else tells a deep tail from another.
    """

    plain: Job
    depth: Depth | None = None

    @abstractmethod
    def cautions(self, simulation: Simulation) -> list[str]:
        """What the study would warn of, if it were called directly."""

    @abstractmethod
    def divide(self, batch: Batch, simulation: Simulation) -> Division:
        """The size of its chunks. A job that could not be run is refused here."""

    @abstractmethod
    def costs(self, task: Task, batch: Batch) -> Costs:
        """What a dry run expects of it."""

    @abstractmethod
    def probe(self, task: Task, files: JobFiles, most_run_steps: float) -> Probe:
        """What recognises it."""

    @abstractmethod
    def worker(self, task: Task, files: JobFiles, batch: Batch) -> Worker:
        """What computes its chunks."""


def kind_of(job: Job | TailJob) -> Kind:
    return _Ensembles(job) if isinstance(job, TailJob) else _Runs(job)


def is_optional(job: Job | TailJob) -> bool:
    """A study concludes without its deep tails, which a batch of mcjax 0.1.0 does not have."""
    return isinstance(job, TailJob)


class _Runs(Kind):
    def __init__(self, job: Job) -> None:
        self.plain = job

    def cautions(self, simulation: Simulation) -> list[str]:
        return simulation.cautions(int(self.plain.steps))

    def divide(self, batch: Batch, simulation: Simulation) -> Division:
        return _chunking.of_runs(self.plain, batch, simulation)

    def costs(self, task: Task, batch: Batch) -> Costs:
        return _dry_run.of_runs(task, batch.summary)

    def probe(self, task: Task, files: JobFiles, most_run_steps: float) -> Probe:
        return Probe(task, files, most_run_steps)

    def worker(self, task: Task, files: JobFiles, batch: Batch) -> Worker:
        return RunWorker(task, files, batch.checkpoint_seconds)


class _Ensembles(Kind):
    def __init__(self, job: TailJob) -> None:
        self._job = job
        steps = checks.count("steps", job.steps, most=prng.MOST_STEPS)
        ensembles = checks.count("ensembles", job.ensembles, most=prng.MOST_RUNS // ENSEMBLE_RUNS)
        self.plain = Job(
            job.problem,
            job.method,
            runs=ensembles * ENSEMBLE_RUNS,
            steps=steps,
            record=[steps],
            envelopes={"envelope": job.envelope},
            float64=True,
        )
        self.depth = Depth(
            after=checks.count("after", job.after, least=0, most=steps - 1),
            down_to=checks.share("down_to", job.down_to),
        )

    def cautions(self, simulation: Simulation) -> list[str]:
        return []

    def divide(self, batch: Batch, simulation: Simulation) -> Division:
        splitter = self._job.splitter(simulation.key)  # which checks its limits, and runs nothing
        splitter.check_size(int(self._job.ensembles))
        return _chunking.of_ensembles(self._job, batch, simulation)

    def costs(self, task: Task, batch: Batch) -> Costs:
        return _dry_run.of_ensembles(TailTask(task, self._job))

    def probe(self, task: Task, files: JobFiles, most_run_steps: float) -> Probe:
        return TailProbe(TailTask(task, self._job), files, most_run_steps)

    def worker(self, task: Task, files: JobFiles, batch: Batch) -> Worker:
        return TailWorker(TailTask(task, self._job), files)
