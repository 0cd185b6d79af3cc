"""Joining results along their runs."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.host_arrays import is_key
from mcjax._util.jax_helpers import PyTree, namespace
from mcjax.backends import Array
from mcjax.engine.results import _recognition
from mcjax.engine.results._result import Result
from mcjax.stats import Moments
from mcjax.storage import pytrees

_WHO = "The results to join"


def join_results(results: Iterable[Result]) -> Result:
    results = sorted(results, key=lambda result: result.runs.start)
    first, *later = results
    for before, after in itertools.pairwise(results):
        if before.runs.stop != after.runs.start:
            raise InputError(f"Joined runs must be adjacent; got {before.runs} and {after.runs}.")
        if _outline(after) != _outline(first):
            raise InputError("Joined results must have the same steps, quantities and envelopes.")
    verified = [
        _recognition.verified(result, first.settings, first.identity, _WHO) for result in later
    ]
    return end_to_end([first, *verified], first.runs.start)


def end_to_end(results: Sequence[Result], first_run: int = 0) -> Result:
    """Results that are known to belong together as one, with its runs numbered in order."""
    first = results[0]

    def arrays(result: Result) -> PyTree:
        return result.final, result.quantities, result.failed, result.accumulators

    try:
        leaves = [pytrees.leaves_like(arrays(first), arrays(result)) for result in results]
    except ValueError as error:
        raise InputError(f"{_WHO} have different states: {error}.") from None
    checks.fits_in_memory(
        "The joined result",
        sum(leaf.size * leaf.dtype.itemsize for own in leaves for leaf in own),
        "Join fewer runs, or take them as a batch with batch.summary = true.",
    )
    joined = [concatenate(pieces, first.run_axis) for pieces in zip(*leaves)]
    final, quantities, failed, accumulators = jax.tree.structure(arrays(first)).unflatten(joined)
    return dataclasses.replace(
        first,
        runs=range(first_run, first_run + sum(len(result.runs) for result in results)),
        backend=backends_of(results),
        final=final,
        quantities=quantities,
        failed=failed,
        accumulators=accumulators,
        moments={
            name: functools.reduce(Moments.merge, (result.moments[name] for result in results))
            for name in first.moments
            if all(name in result.moments for result in results)
        },
    )


def take_runs(result: Result, rows: np.ndarray) -> Result:
    """Some of the runs, numbered from 0. Moments are those of all the runs, and are left out."""
    taken = jax.tree.map(lambda array: array[rows], dataclasses.replace(result, moments={}))
    return dataclasses.replace(taken, runs=range(len(rows)))


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    xp = jnp if is_key(arrays[0].dtype) else namespace(*arrays)
    return xp.concatenate(arrays, axis)


def backends_of(results: Iterable[Result]) -> str:
    return "+".join(sorted({name for result in results for name in result.backend.split("+")}))


def _outline(result: Result) -> tuple[object, ...]:
    return result.recorded, result.horizon, result.names, sorted(result.accumulators)
