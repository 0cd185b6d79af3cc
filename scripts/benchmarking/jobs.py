"""Whole jobs, each timed beside what it is held against, in float64.

Unlike a workload's row, these count all that a user waits for: tracing, compiling, recording,
the statistics of a study, and a batch's files. Each job checks that both sides agree.
"""

import functools
import itertools
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import networkx
import numpy as np
from workloads import WORKLOADS

import mcjax
from benchmarking.implementations import in_jax, in_mcjax
from benchmarking.measurement import ROUNDS, check_agreement
from mcjax import experiments, studies

Clock = Callable[[], float]
Isolated = Callable[..., Any]  # calls a function with its arguments in a new process

SHORT_ROUNDS = 21  # of calls that take milliseconds
A = 4.0  # of the step size a/(k+k0)
K0 = 100.0


class Size(NamedTuple):
    """Of a token regression on a ring of nodes."""

    runs: int
    steps: int
    d: int
    nodes: int

    def __str__(self) -> str:
        return f"{self.runs:,} runs × {self.steps:,} steps, d = {self.d}, {self.nodes} nodes"


class Comparison(NamedTuple):
    job: str
    size: str
    seconds: float
    peer: str
    peer_seconds: float


SMALL = Size(runs=500, steps=2_000, d=3, nodes=10)
LARGE = Size(runs=4096, steps=30_000, d=8, nodes=32)
LIKE_THE_DEMO = Size(runs=4096, steps=100_000, d=4, nodes=34)
FEW_RUNS = Size(runs=1000, steps=30_000, d=12, nodes=34)


def seconds_of(clock: Clock, *calls: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """The median time of each call. They take turns, and must have been made once before."""

    def once(call: Callable[[], object]) -> float:
        began = clock()
        jax.block_until_ready(call())
        return clock() - began

    return np.median([[once(call) for call in calls] for _ in range(rounds)], axis=0).tolist()


def table_of(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Features and targets, with four rows for each node."""
    rng = np.random.default_rng(size.d)
    features = rng.normal(size=(4 * size.nodes, size.d))
    return features, features.sum(axis=1) + 0.3 * rng.normal(size=len(features))


def ring_of(size: Size) -> networkx.Graph:
    return networkx.circulant_graph(size.nodes, [1, 2])  # a plain ring's walk would be periodic


def regression(size: Size) -> mcjax.problems.ReadyProblem:
    return mcjax.problems.token_regression(*table_of(size), ring_of(size))


def sgd(a: float = A) -> mcjax.Method:
    return mcjax.sgd(mcjax.schedules.harmonic(a, K0))


def gaps_in_jax(size: Size) -> Callable[[jax.Array], jax.Array]:
    """One run of the regression in plain JAX, which returns its gap after every step."""
    features, targets = table_of(size)
    rows = features.reshape(size.nodes, -1, size.d)
    labels = targets.reshape(size.nodes, -1)
    grams = jnp.einsum("zri,zrj->zij", rows, rows) / rows.shape[1]
    moments = jnp.einsum("zri,zr->zi", rows, labels) / rows.shape[1]
    hessian = grams.mean(axis=0)
    x_star = jnp.linalg.solve(hessian, moments.mean(axis=0))
    matrix = jnp.asarray(mcjax.chains.metropolis_walk(ring_of(size)).analysis.matrix.toarray())

    def run(key: jax.Array) -> jax.Array:
        def step(walker: tuple, k: jax.Array) -> tuple[tuple, jax.Array]:
            key, x, z = walker
            key, draw = jax.random.split(key)
            x = x - A / (k + K0) * (grams[z] @ x - moments[z])
            z = jax.random.choice(draw, size.nodes, p=matrix[z])
            return (key, x, z), (x - x_star) @ hessian @ (x - x_star) / 2

        key, draw = jax.random.split(key)
        first = key, jnp.zeros(size.d), jax.random.choice(draw, size.nodes)
        return jax.lax.scan(step, first, jnp.arange(size.steps, dtype=float))[1]

    return run


def recording(clock: Clock, size: Size) -> list[Comparison]:
    """The gap of every run at every step."""
    problem = regression(size)

    def gaps(key: jax.Array) -> Any:
        options = {"runs": size.runs, "steps": size.steps, "record": range(1, size.steps + 1)}
        return mcjax.simulate(problem, sgd(), key=key, progress=False, **options)["gap"]

    key = jax.random.key(0)
    keys = jax.random.split(jax.random.key(1), size.runs)
    calls = {
        "Recording every step": functools.partial(gaps, key),
        "The same in jit": functools.partial(jax.jit(gaps), key),
        "JAX": functools.partial(jax.jit(jax.vmap(gaps_in_jax(size))), keys),
    }
    steps = [10, size.steps // 2, size.steps - 1]
    samples = {label: np.asarray(call())[:, steps].T for label, call in calls.items()}
    for at_step in zip(*samples.values()):
        check_agreement("recording", dict(zip(samples, at_step)))
    *ours, theirs = seconds_of(clock, *calls.values())
    return [Comparison(job, str(size), own, "JAX", theirs) for job, own in zip(calls, ours)]


def warm_call(clock: Clock, name: str) -> list[Comparison]:
    """A call with hardly any steps, against the trace of the JAX peer's run."""
    workload = WORKLOADS[name]()
    key = jax.random.key(0)
    schedule = workload.method.schedule
    scales = itertools.count(1.001, 0.001)

    def simulate(method: mcjax.Method) -> Any:
        return mcjax.simulate(workload.problem, method, key=key, runs=50, steps=50)["gap"]

    def with_new_step_size() -> Any:
        return simulate(mcjax.sgd(mcjax.schedules.harmonic(schedule.a * next(scales), schedule.k0)))

    def trace() -> object:
        # JAX would reuse the trace of a function that it has met, so the peer is made anew.
        return jax.make_jaxpr(lambda key: next(peers).jax_run(key, 50))(key)

    peers = iter([WORKLOADS[name]() for _ in range(SHORT_ROUNDS + 1)])
    calls = {
        "A warm call": functools.partial(simulate, workload.method),
        "The same with a new step size": with_new_step_size,
        "JAX": trace,
    }
    for call in calls.values():
        call()
    *ours, theirs = seconds_of(clock, *calls.values(), rounds=SHORT_ROUNDS)
    size = f"`{name}`, 50 runs × 50 steps"
    return [Comparison(job, size, own, "one trace in JAX", theirs) for job, own in zip(calls, ours)]


def first_call(clock: Clock, name: str, steps: int, is_peer: bool) -> tuple[float, np.ndarray]:
    """The time of a process's first call, and its gaps."""
    workload = WORKLOADS[name]()
    implementation = in_jax(workload) if is_peer else in_mcjax(workload, "auto", inside_jit=False)
    call = implementation(steps)
    began = clock()
    gaps = np.asarray(call())
    return clock() - began, gaps


def first_calls(isolated: Isolated, clock: Clock, name: str, steps: int) -> list[Comparison]:
    ours, gaps = isolated(in_float64, first_call, clock, name, steps, False)
    theirs, peer_gaps = isolated(in_float64, first_call, clock, name, steps, True)
    check_agreement(name, {"mcjax": gaps, "JAX": peer_gaps})
    size = f"`{name}`, {len(gaps):,} runs × {steps:,} steps"
    return [Comparison("A first call", size, ours, "JAX's first call", theirs)]


def arguments_of(name: str, size: Size) -> tuple[tuple, dict[str, Any]]:
    """Those of a study, for about the work of one simulation of this size."""
    problem = regression(size)
    extent: dict[str, Any] = {"runs": size.runs, "steps": size.steps}
    tenth = extent | {"steps": size.steps // 10}
    task = mcjax.problems.linear_model(*table_of(size), "huber")

    def on_chain(chain: mcjax.chains.FiniteChain) -> mcjax.Problem:
        return mcjax.problems.token_regression(*table_of(size), chain)

    def loss(w: jax.Array, example: jax.Array) -> jax.Array:
        return jnp.sum((w - example) ** 2) / 2

    match name:
        case "bias":
            return (problem, [0.01, 0.02]), extent
        case "compare":
            return (problem, {"slow": sgd(A / 2), "tuned": [sgd(A), sgd(2 * A)]}), extent
        case "mixing_scaling":
            options = {"a": A, "times": (2, 4, 8), "steps_per_k0": size.steps / 640}
            return (on_chain, np.full(size.nodes, 1 / size.nodes)), options | {"runs": size.runs}
        case "sample_complexity":
            return (problem, sgd()), extent | {"accuracy": 1e-2, "delta": 0.05}
        case "pathwise":
            return (problem, sgd()), tenth | {"runs": size.runs // 10}
        case "stability":
            chain = mcjax.chains.lazy_cycle(size.nodes)
            return (loss, table_of(size)[0], chain, sgd()), tenth | {"x0": np.zeros(size.d)}
        case "generalization":
            return (task,), tenth | {"n": (size.nodes, 2 * size.nodes)}
        case "optimization":
            return (task,), tenth | {"n": size.nodes, "steps": (size.steps // 10, size.steps)}
    return (problem, sgd()), extent


def study(name: str, clock: Clock, size: Size) -> list[Comparison]:
    """A study, against plain calls of `simulate` for the runs that it concludes from."""
    arguments, options = arguments_of(name, size)
    function = getattr(studies, name)
    key = jax.random.key(0)
    jobs = function.plan(*arguments, **options).jobs

    def report() -> studies.Report:
        return function(*arguments, key=key, progress=False, **options)

    def simulate(job: studies.Job) -> mcjax.Result:
        extent = {"runs": job.runs, "steps": job.steps, "record": job.record}
        return mcjax.simulate(
            job.problem, job.method, key=key, envelopes=job.envelopes, progress=False, **extent
        )

    def results() -> dict[str, mcjax.Result]:
        return {label: simulate(job) for label, job in jobs.items()}

    concluded_from = report().results
    for label, result in results().items():
        for quantity in result.names:
            np.testing.assert_allclose(concluded_from[label][quantity], result[quantity])
    ours, theirs = seconds_of(clock, lambda: list(report()), results)
    return [Comparison(f"`{name}`", str(size), ours, "its `simulate`", theirs)]


EXPERIMENT = """
[study]
use = "convergence"
runs = {size.runs}
steps = {size.steps}

[study.problem]
use = "token_regression"
table = {{ use = "read_table", path = "table.csv", target = "y" }}
graph = {{ use = "read_graph", path = "ring.edges" }}

[study.method]
use = "sgd"
schedule = {{ use = "harmonic", a = {a}, k0 = {k0} }}
"""


def write_experiment(folder: Path, size: Size) -> Path:
    header = ",".join([*(f"x{i}" for i in range(size.d)), "y"])
    table = np.column_stack(table_of(size))
    np.savetxt(folder / "table.csv", table, delimiter=",", header=header, comments="")
    networkx.write_edgelist(ring_of(size), folder / "ring.edges", data=False)
    path = folder / "experiment.toml"
    path.write_text(EXPERIMENT.format(size=size, a=A, k0=K0))
    return path


def batch(clock: Clock, size: Size) -> list[Comparison]:
    """What `mcjax run` and `mcjax report` do, against the same study called in Python."""
    problem = regression(size)

    def direct() -> float:
        options = {"runs": size.runs, "steps": size.steps, "progress": False}
        return studies.convergence(problem, sgd(), key=jax.random.key(0), **options)["mean"].value

    with tempfile.TemporaryDirectory() as name:
        path = write_experiment(Path(name), size)
        folders = (Path(name) / f"out{number}" for number in itertools.count())
        first = next(folders)
        experiments.run(path, first)
        experiments.report(first)
        (stored,) = experiments.load(first).values()
        np.testing.assert_allclose(stored["mean"].value, direct(), rtol=1e-6)
        calls = {
            "`mcjax run`": lambda: str(experiments.run(path, next(folders))),
            "`mcjax report`": lambda: str(experiments.report(first)),
        }
        *ours, theirs = seconds_of(clock, *calls.values(), direct)
    return [Comparison(job, str(size), own, "the study", theirs) for job, own in zip(calls, ours)]


def in_float64(function: Callable[..., Any], *arguments: object) -> Any:
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", mcjax.SimulationWarning)
    return function(*arguments)


STUDIES = [
    *("convergence", "tails", "tail_growth", "bias", "compare", "mixing_scaling", "pathwise"),
    *("stability", "generalization", "optimization", "sample_complexity"),
]
JOBS = ["recording", "warm", "first", *STUDIES, "batch"]


def comparisons(name: str, isolated: Isolated, clock: Clock) -> Iterator[Comparison]:
    """The rows of one job. Each input gets a process of its own."""

    def each(function: Callable[..., list[Comparison]], *inputs: object) -> Iterator[Comparison]:
        for given in inputs:
            yield from isolated(in_float64, function, clock, given)

    match name:
        case "recording":
            yield from each(recording, Size(200, 2_000, 3, 10), Size(4096, 2_500, 5, 32))
        case "warm":
            yield from each(warm_call, "token", "demo")
        case "first":
            for workload, steps in itertools.product(["scalar", "token", "td"], [40, 1_000]):
                yield from first_calls(isolated, clock, workload, steps)
        case "batch":
            yield from each(batch, SMALL, LARGE)
        case "convergence":
            yield from each(functools.partial(study, name), SMALL, LIKE_THE_DEMO, LARGE, FEW_RUNS)
        case _:
            yield from each(functools.partial(study, name), SMALL, LARGE)


def lines(
    isolated: Isolated, names: Sequence[str] = JOBS, clock: Clock = time.perf_counter
) -> Iterator[str]:
    """The figures of the named jobs as a Markdown table, line by line as they are measured."""
    yield "| Job | Size | Seconds | Against | Its seconds | Ratio |\n|---|---|---|---|---|---|"
    for name in names:
        for job, size, seconds, peer, peer_seconds in comparisons(name, isolated, clock):
            ratio = seconds / peer_seconds
            yield f"| {job} | {size} | {seconds:.3g} | {peer} | {peer_seconds:.3g} | {ratio:.2f} |"
