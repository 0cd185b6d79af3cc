"""The commands' arguments and help. Each imports its work when called, so `--help` is quick."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mcjax.cli._flags import Cluster, Device, FileKind, Options, Reading


def demo(*, options: Options = Options()) -> None:
    """Token regression of scikit-learn's diabetes table on the karate club graph."""
    from mcjax.cli import _token_regression

    _token_regression.demo(options)


def simulate(
    table: Path,
    /,
    *,
    graph: str | None = None,
    matrix: Path | None = None,
    start: str | None = None,
    replay: bool = False,
    standardize: bool = False,
    intercept: Annotated[bool, Parameter(negative="--no-intercept")] = True,
    a: float | None = None,
    k0: float | None = None,
    options: Options = Options(),
    reading: Reading = Reading(),
) -> None:
    """Token regression of your table; by default, on independent rows.

    Args:
        table: CSV, TSV, LIBSVM, xlsx, Parquet, npy or npz, gzipped or not.
        graph: A file, or a name such as karate or ring:32, for a Metropolis walk.
        matrix: A file with the transition matrix to follow.
        start: The label of the matrix's first state; by default it starts stationary.
        replay: Take the rows in their recorded order, from a random one, and wrap around.
        standardize: Centre the features and give them variance 1.
        intercept: Add a column of ones.
        a: The step size is a/(k+k0); by default a = 2/mu.
        k0: By default, the least for which no step overshoots.
    """
    from mcjax.cli import _token_regression

    network = _token_regression.read_network(graph, matrix, start, reading, replay=replay)
    data = _token_regression.read_data(table, reading, standardize=standardize, intercept=intercept)
    _token_regression.run(data, network, options, a=a, k0=k0)


def inspect(
    file: str,
    /,
    *,
    kind: Annotated[FileKind, Parameter(name="--as")],
    json: bool = False,
    reading: Reading = Reading(),
) -> None:
    """Say what was read from a file, and the facts of its chain.

    Args:
        file: A file, or the name of a graph.
        kind: What the file holds. A graph's chain is its simple walk.
        json: Print one JSON document.
    """
    from mcjax.cli import _inspect

    _inspect.inspect(file, kind, reading, json=json)


def run(
    experiment: Path,
    /,
    *,
    out: Path | None = None,
    dry_run: bool = False,
    device: Device | None = None,
    json: bool = False,
    cluster: Cluster = Cluster(),
) -> int:
    """Run an experiment file as a batch. The same command resumes it.

    Args:
        experiment: A TOML file.
        out: The batch's directory.
        dry_run: Only give the plan, with estimated time, memory and disk.
        device: Where this process or a scheduler's workers run; by default, JAX's choice.
        json: Print one JSON document.
    """
    from mcjax.cli import _batches

    return _batches.run(experiment, out, cluster, device, dry_run=dry_run, json=json)


def report(directory: Path, /, *, details: bool = False, json: bool = False) -> None:
    """Write a batch's verdicts, figures and numbers, finished or not.

    Args:
        directory: The batch's directory.
        details: Print every finding in full, with each theorem's hypotheses.
        json: Print one JSON document.
    """
    from mcjax.cli import _batches

    _batches.report(directory, json=json, details=details)


def check(*, device: Device | None = None, json: bool = False) -> int:
    """Test this machine's back ends against exact answers, and give their speeds.

    It exits with 1 if a check fails. Paste its output into a bug report.

    Args:
        device: The accelerator to check beside the CPU, or cpu for none; by default, JAX's choice.
        json: Print one JSON document.
    """
    from mcjax.cli import _check

    return _check.check(device, json=json)


COMMANDS = (demo, simulate, inspect, run, report, check)
