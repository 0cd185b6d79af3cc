"""The one entry point of the engine."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import jax
import numpy as np

from mcjax._util import checks, prng
from mcjax._util.errors import InputError, warn
from mcjax._util.jax_helpers import own_settings
from mcjax.backends import BackendName, Choice
from mcjax.core import Method, Problem, Process
from mcjax.engine import _eager, _recording, _traced
from mcjax.engine._arguments import check_record, check_runs, check_threads
from mcjax.engine._descent import Descent
from mcjax.engine._recorders import Envelopes
from mcjax.engine._runs import Checkpoint, History
from mcjax.engine._simulation import Simulation
from mcjax.engine._stacks import Stack
from mcjax.engine.diagnostics import _warnings
from mcjax.engine.results import _resuming
from mcjax.engine.results._result import Result


def simulate(
    problem: Problem | Process,
    method: Method | None = None,
    *,
    key: jax.Array,
    runs: int | range,
    steps: int,
    record: Iterable[int] | None = None,
    envelopes: Envelopes | None = None,
    resume: Result | None = None,
    backend: BackendName = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Run independent copies of a method on a problem, or of a `Process`.

    The draws of run r at step k depend on (key, r, k) alone. It works under `jax.jit`,
    `jax.vmap` and `jax.grad`; threads, progress and Ctrl-C belong to plain calls. The precision
    follows JAX's x64 switch.

    Args:
        problem: A `Problem`, or a `Process`, which takes no method.
        method: A `Method`, such as `sgd` and `sgda` return. Ready problems have a default.
        key: A key from `jax.random.key`.
        runs: How many runs, or which: `range(1000, 2000)`.
        steps: The horizon, below 2^31. One step uses one sample.
        record: The steps to record, from 0 to `steps`. By default ten in each decade, with
            every power of ten and the last step.
        envelopes: Curves that the gap should stay below, as named functions of k, which arrives as
            a float. The gap is compared with each at every step, recorded or not; see `Result.sup`.
        resume: A result of the same call with fewer steps. Its runs go on from where they
            stopped, and the new result holds their whole history.
        backend: "scan" runs everything on every device. "fused" compiles the steps to one kernel,
            for a CPU or an NVIDIA GPU. "auto" chooses; see `Result.backend_reason`.
        threads: The CPU threads to use; by default one for each available core.
        progress: Whether a long call shows a progress bar; by default, in a terminal or notebook.

    Returns:
        The gap and the metrics of each run at each recorded step, and each run's last state.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.Problem(
        ...     mcjax.chains.iid(2), x0=1.0, loss=lambda x, z: x**2 / 2, gap=lambda x: x**2 / 2
        ... )
        >>> result = mcjax.simulate(problem, mcjax.sgd(0.5), key=jax.random.key(0), runs=3, steps=2)
        >>> result.steps.tolist(), result["gap"].shape
        ([1, 2], (3, 2))
        >>> result["gap"][0].tolist()
        [0.125, 0.03125]
    """
    options = {"runs": runs, "steps": steps, "record": record, "resume": resume}
    options |= {"backend": backend, "threads": threads, "progress": progress}
    with engine_settings():
        return run(Simulation(problem, method, key, envelopes), **options)


@contextmanager
def engine_settings() -> Iterator[None]:
    """Set aside the user's JAX settings, with a warning of those that would change the draws."""
    for caution in _warnings.ignored_settings():
        warn(caution)
    with own_settings():
        yield


def run(
    simulation: Simulation,
    *,
    runs: int | range,
    steps: int,
    record: Iterable[int] | None = None,
    resume: Result | None = None,
    backend: BackendName = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    warns_of_divergence: bool = True,
    whole_record: Sequence[int] | None = None,
) -> Result:
    """`simulate`, for a process that has been traced already. Use it inside `engine_settings`.

    Args:
        whole_record: The steps that the whole job records, if this call is a segment of it. All
            segments then record in the same way, and so round alike.
    """
    steps = checks.count("steps", steps, most=prng.MOST_STEPS)
    request = _Request(
        runs=check_runs(runs),
        steps=steps,
        record=check_record(record, steps),
        backend=checks.one_of("backend", backend, ["auto", "scan", "fused"]),
        threads=check_threads(threads),
        progress=progress,
    )
    whole_record = request.record if whole_record is None else whole_record
    in_loop_on = _recording.gaining_backends(simulation.staged, len(request.runs), whole_record)
    request = dataclasses.replace(request, records_in_loop_on=in_loop_on)
    if resume is not None:
        request = request.after(_resuming.horizon(resume, steps))
    _check_size(simulation, request)
    for caution in simulation.cautions(steps):
        warn(caution)
    result = _run(simulation, request) if resume is None else _resume(simulation, request, resume)
    if warns_of_divergence and not simulation.staged.is_traced:
        warn_of_divergence(result, simulation)
    return result


def run_together(
    simulations: Sequence[Simulation],
    *,
    runs: int,
    steps: int,
    record: list[int],
    backend: BackendName,
    threads: int | None,
    progress: bool | None,
    layout: tuple[int, int] | None = None,
) -> list[Result]:
    """What `run` gives for each of some simulations that `can_stack`, but without its warnings.

    Args:
        layout: The numbers of simulations and of runs to compile for, if not those of this call.
            Calls with one layout share one compilation. It needs room for all the simulations.
    """
    checks.one_of("backend", backend, ["auto", "scan", "fused"])
    request = _Request(range(runs), steps, record, backend, check_threads(threads), progress)
    places, usual_runs = layout or (len(simulations), runs)
    stack = Stack(simulations, places)
    numbers = check_runs(places * runs)
    _check_size(stack, dataclasses.replace(request, runs=numbers))
    choice = stack.choose(backend, places * usual_runs, steps, request.threads)
    history = _eager.run(stack, choice.executable, numbers, request.edges, None, progress)
    choice = choice._replace(reason=f"{choice.reason}; it ran in a stack of {len(simulations):,}")
    histories = stack.split(history)
    return [_result(each, request, choice, own) for each, own in zip(simulations, histories)]


@dataclass(frozen=True)
class _Request:
    """Which runs to take, how far, and how."""

    runs: range
    steps: int
    record: list[int]
    backend: BackendName
    threads: int
    progress: bool | None
    start: int = 0
    records_in_loop_on: frozenset[str] = frozenset()  # the names of back ends

    @property
    def edges(self) -> tuple[int, ...]:
        """The first step, and then each step at which the runs are observed."""
        ends_recorded = self.record[-1:] == [self.steps]
        return (
            (self.start, *self.record) if ends_recorded else (self.start, *self.record, self.steps)
        )

    def after(self, start: int) -> "_Request":
        return dataclasses.replace(self, start=start, record=[k for k in self.record if k > start])


def _resume(simulation: Simulation, request: _Request, earlier: Result) -> Result:
    def rerun(runs: range, steps: int, record: list[int]) -> Result:
        replay = dataclasses.replace(request, runs=runs, steps=steps, record=record, start=0)
        return _run(simulation, replay)

    checkpoint = _resuming.checkpoint(earlier, simulation, request.runs, rerun)
    return _resuming.in_time(earlier, _run(simulation, request, checkpoint), simulation.recorders)


def _run(simulation: Simulation, request: _Request, checkpoint: Checkpoint | None = None) -> Result:
    runs = request.runs
    running, choice = _chosen(simulation, request)
    if simulation.staged.is_traced:
        may_use_scan = request.backend != "fused"
        functions = choice.executable.traced(may_fall_back=may_use_scan)
        history = _traced.run(
            simulation.staged,
            functions,
            runs,
            request.edges,
            checkpoint,
            may_differentiate=may_use_scan,
            running=running.staged,
        )
    else:
        history = _eager.run(
            running, choice.executable, runs, request.edges, checkpoint, request.progress
        )
    return _result(simulation, request, choice, history)


def _chosen(simulation: Simulation, request: _Request) -> tuple[Simulation, Choice]:
    """What runs, which is the simulation or its twin that records in the loop, and on what."""

    def choose(candidate: Simulation, backend: BackendName = request.backend) -> Choice:
        steps = request.steps - request.start
        return candidate.choose(backend, len(request.runs), steps, request.threads)

    if not request.records_in_loop_on:
        return simulation, choose(simulation)
    twin = simulation.recording_in_loop(request.edges[1:])
    # A metric that does not fuse must not keep the steps out of the kernel.
    with suppress(InputError):
        if (choice := choose(twin)).name == "fused":
            return twin, choice
    choice = choose(simulation)
    if choice.name == "scan" and "scan" in request.records_in_loop_on:
        return twin, choice._replace(executable=choose(twin, "scan").executable)
    return simulation, choice


def _result(simulation: Simulation, request: _Request, choice: Choice, history: History) -> Result:
    is_traced = simulation.staged.is_traced
    final = jax.tree.structure(simulation.staged.state).unflatten(history.state)
    if isinstance(simulation.process, Descent):
        in_numpy = isinstance(history.observations.failed, np.ndarray)
        final = simulation.process.completed(final, in_numpy=in_numpy)
    reason = choice.reason
    if is_traced and request.backend == "auto" and choice.name == "fused":
        reason += "; a derivative or an export uses scan"
    observations = history.observations
    recorded = len(request.record)
    return Result(
        runs=request.runs,
        horizon=request.steps,
        backend=choice.name,
        backend_reason=reason,
        final=final,
        recorded=tuple(request.record),
        settings_text=json.dumps(simulation.settings | {"device": choice.executable.device}),
        quantities={name: array[:, :recorded] for name, array in observations.values.items()},
        failed=observations.failed[:, -1],
        accumulators=observations.accumulators,
        moments=dict(history.moments),
        traced_identity=simulation.identity if is_traced else None,
    )


def _check_size(simulation: Simulation, request: _Request) -> None:
    observations = len(request.edges) - 1
    checks.fits_in_memory(
        f"A result of {len(request.runs):,} runs at {observations:,} recorded steps",
        len(request.runs) * simulation.bytes_per_run(observations),
        "Record fewer steps, or take the runs in ranges.",
    )


def warn_of_divergence(result: Result, simulation: Simulation) -> None:
    """Warn if any run has diverged, with the likely cause."""
    if not result.diverged.any():
        return
    usual_remedy = "Smaller early steps (a larger k0) usually prevent it, if the data are finite"
    warn(
        f"{result.diverged.sum()} of {len(result.runs)} runs diverged; they count as +inf in every "
        f"statistic. {simulation.missing_values or usual_remedy}."
    )
