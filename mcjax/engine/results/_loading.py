"""Loading and joining what `simulate` and `deep_tail` return."""

import os
from collections.abc import Iterable
from typing import Any, overload

from mcjax._util.errors import InputError
from mcjax.engine import splitting
from mcjax.engine.results import _dataset
from mcjax.engine.results._joining import join_results
from mcjax.engine.results._result import Result, result_from
from mcjax.engine.splitting import DeepTail
from mcjax.storage import netcdf


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `Result.save` or `DeepTail.save` wrote.

    No code is stored or run: classes in `final` come back as named tuples with the same fields.

    Args:
        path: The netCDF file.

    Returns:
        The `Result` or the `DeepTail`. It can be joined, and a result can be resumed.

    Examples:
        >>> import jax, mcjax, tempfile
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
        >>> result = mcjax.simulate(problem, key=jax.random.key(0), runs=4, steps=10)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.save(f"{folder}/runs.nc")
        ...     print(mcjax.load(f"{folder}/runs.nc").runs)
        range(0, 4)
    """
    with netcdf.reading(path, _dataset.KIND, splitting.KIND) as dataset:
        is_tail = dataset.attrs["mcjax_kind"] == splitting.KIND
        return splitting.tail_from(dataset) if is_tail else result_from(dataset, path)


def load_result(path: str | os.PathLike[str]) -> Result:
    """A file of another kind counts as damaged."""
    with netcdf.reading(path, _dataset.KIND) as dataset:
        return result_from(dataset, path)


def load_tail(path: str | os.PathLike[str]) -> DeepTail:
    """A file of another kind counts as damaged."""
    with netcdf.reading(path, splitting.KIND) as dataset:
        return splitting.tail_from(dataset)


@overload
def join(results: Iterable[Result]) -> Result: ...
@overload
def join(results: Iterable[DeepTail]) -> DeepTail: ...
def join(results: Iterable[Result | DeepTail]) -> Result | DeepTail:
    """Put together the parts of a simulation that was split among calls or machines.

    Args:
        results: Results of adjacent ranges of runs, or deep tails of adjacent ranges of ensembles,
            in any order. They must have the same key, problem, method, envelopes and steps.

    Returns:
        What one call for the whole range would have returned, up to rounding.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
        >>> part = lambda runs: mcjax.simulate(problem, key=jax.random.key(0), runs=runs, steps=10)
        >>> mcjax.join([part(range(4, 8)), part(range(4))]).runs
        range(0, 8)
    """
    parts = list(results)
    if not parts:
        raise InputError("join needs at least one result.")
    tails = [part for part in parts if isinstance(part, DeepTail)]
    others = [part for part in parts if not isinstance(part, DeepTail)]
    if tails and others:
        raise InputError("join takes results or deep tails, but not both at once.")
    return splitting.join_tails(tails) if tails else join_results(others)
