"""`mcjax demo` and `mcjax simulate`: SGD by a token that carries the iterate from node to node."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from mcjax import chains, io, methods, plot, problems, schedules, studies
from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax.cli import _device, _files, _token_regression_output
from mcjax.cli._flags import Options, Reading
from mcjax.cli._output import note, print_json
from mcjax.storage import atomic
from mcjax.theory.markov import MatrixAnalysis

# What the token moves on. Without one, each step draws a row independently.
Network = io.Graph | chains.FiniteChain | Literal["replay"] | None


def demo(options: Options) -> None:
    """Run the diabetes table on the karate club graph."""
    data = io.bundled("diabetes", ["bmi", "bp", "s5"]).standardized().with_intercept()
    notes = ("The graph is Zachary's karate club, unweighted.",)
    graph = dataclasses.replace(io.read_graph("karate"), notes=notes)
    run(data, graph, options, a=4, k0=20)


def read_data(path: Path, reading: Reading, *, standardize: bool, intercept: bool) -> io.Table:
    """The features and the target to regress."""
    data = _files.read_table(path, reading)
    if data.targets is None:
        raise InputError(
            f"Name the target with --target. The columns are {list(data.feature_names[:20])}."
        )
    if standardize:
        data = data.standardized()
    return data.with_intercept() if intercept else data


def read_network(
    graph: str | None, matrix: Path | None, start: str | None, reading: Reading, *, replay: bool
) -> Network:
    """The graph of `--graph`, the chain of `--matrix`, or the table's own order for `--replay`."""
    if replay and (graph is not None or matrix is not None):
        raise InputError("--replay follows the table's own order. Leave out --graph and --matrix.")
    if graph is not None and matrix is not None:
        raise InputError("Give --graph or --matrix, not both.")
    if graph is None:
        graph_flags = {
            "--weighted": reading.weighted,
            "--largest-component": reading.largest_component,
        }
        _refuse_any(graph_flags, about="--graph")
    if matrix is None:
        matrix_flags = {
            "--start": start,
            "--orientation": reading.orientation,
            "--counts": reading.counts,
            "--absorbing": reading.absorbing,
        }
        _refuse_any(matrix_flags, about="--matrix")

    reading = _files.without_layout(reading)
    if graph is not None:
        return _files.read_graph(graph, reading)
    if matrix is not None:
        return _chain(_files.read_matrix(matrix, reading), start)
    return "replay" if replay else None


def run(
    data: io.Table, network: Network, options: Options, *, a: float | None, k0: float | None
) -> None:
    """Study the convergence at the step size a/(k+k0), print it, and save the runs and a chart."""
    _device.select(options.device)
    key = prng.from_seed(options.seed)
    checks.count("--steps", options.steps, least=10, most=prng.MOST_STEPS)
    atomic.check_writable(options.out)
    problem = _problem(data, network)
    a = float(2 / problem.facts.mu if a is None else checks.real("--a", a, above=0))
    if k0 is None:
        k0 = a * problem.facts.largest_curvature

    report = studies.convergence(
        problem,
        methods.sgd(schedules.harmonic(a, k0)),
        key=key,
        runs=options.runs,
        steps=options.steps,
        delta=options.delta,
        levels=_token_regression_output.LEVELS,
        splitting="auto" if options.splitting is None else options.splitting,
        backend=options.backend,
    )
    result_path = options.out / "result.nc"
    chart_path = options.out / "fan.png"
    report.results["gap"].save(result_path)
    plot.save_figure(_token_regression_output.fan_chart(report), chart_path)

    if options.json:
        settings = {"a": a, "k0": k0, "seed": options.seed}
        print_json(_token_regression_output.document(problem, report) | settings)
    else:
        print(_token_regression_output.text(problem, report, a=a, k0=k0, details=options.details))
    note(f"Wrote {chart_path} and {result_path}.")


def _refuse_any(flags: Mapping[str, object], about: str) -> None:
    for flag, value in flags.items():
        if value:
            raise InputError(f"{flag} is about {about}; give that too.")


def _chain(matrix: io.Matrix, start: str | None) -> chains.FiniteChain:
    for text in matrix.notes:
        note(text)
    if start is None:
        # The labels let an error name the closed classes as --start takes them.
        return chains.from_analysis(MatrixAnalysis(matrix.matrix, matrix.labels), "stationary")
    state = matrix.labels.index(checks.one_of("--start", start, matrix.labels))
    return chains.finite(matrix.matrix, start=state)


def _problem(data: io.Table, network: Network) -> problems.ReadyProblem:
    """The regression, with notes on what was done to the data."""
    is_graph = isinstance(network, io.Graph)
    for text in data.notes + (network.notes if is_graph else ()):
        note(text)
    assert data.targets is not None  # reading the table has checked it
    if isinstance(network, str):
        rows = len(data.features)
        note(f"Each run takes the {rows:,} rows in order from a random one, and wraps around.")
        return problems.token_regression(data.features, data.targets, chains.replay(rows))
    problem = problems.token_regression(data.features, data.targets, network)
    if network is None:
        note("Each step draws one row, independently.")
        return problem
    nodes = network.nodes if is_graph else network.n
    walk = "a Metropolis walk aimed at their shares" if is_graph else "the matrix's chain"
    note(f"Dealt the {len(data.features):,} rows in order to {nodes:,} nodes, for {walk}.")
    return problem
