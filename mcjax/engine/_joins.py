"""Joining results along runs and along time."""

import dataclasses
import itertools
import json
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._errors import InputError, warn
from mcjax.engine._host import is_key
from mcjax.engine._result import Result, namespace
from mcjax.engine.staging.trace import Staged


def join(results: Iterable[Result]) -> Result:
    """One result from those of adjacent ranges of runs, given in any order."""
    results = sorted(results, key=lambda result: result.runs.start)
    if not results:
        raise InputError("join needs at least one result.")
    first = results[0]
    outline = lambda result: (result._steps, result.horizon, result.names, result.envelopes)
    for before, after in itertools.pairwise(results):
        if before.runs.stop != after.runs.start:
            raise InputError(f"Joined runs must be adjacent; got {before.runs} and {after.runs}.")
        if outline(after) != outline(first):
            raise InputError("Joined results must have the same steps, quantities and envelopes.")
        _check_same_call(first.settings, after.settings, "The results to join")
    stack = lambda *arrays: _concatenate(arrays, first._failed.ndim - 1)
    leaves = [jax.tree.leaves((r.final, r._values, r._failed, r._peaks)) for r in results]
    structure = jax.tree.structure((first.final, first._values, first._failed, first._peaks))
    final, values, failed, peaks = structure.unflatten(map(stack, *leaves))
    return dataclasses.replace(
        first,
        runs=range(first.runs.start, results[-1].runs.stop),
        backend=_backends(results),
        final=final,
        _values=values,
        _failed=failed,
        _peaks=peaks,
    )


def resumed_at(earlier: Any, steps: int) -> int:
    if earlier is None:
        return 0
    if not isinstance(earlier, Result):
        raise InputError(f"resume must be a Result; got {earlier!r}. mcjax.load reads a file.")
    if steps <= earlier.horizon:
        raise InputError(
            f"steps counts from the very start, so it must exceed the {earlier.horizon} steps "
            f"of `resume`; got {steps}."
        )
    return earlier.horizon


def carry(
    earlier: Result, staged: Staged, runs: range, envelopes: Iterable[str], settings: str
) -> list[Any]:
    """The state and failure flag from which an earlier result goes on."""
    if earlier.runs != runs:
        raise InputError(f"`resume` holds the runs {earlier.runs}, not {runs}. Pass its runs.")
    _check_same_call(earlier.settings, json.loads(settings), "`resume` and this call")
    leaves = jax.tree.leaves(earlier.final)
    found = [(leaf.shape[1:], leaf.dtype) for leaf in leaves]
    wanted = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(staged.state)]
    names = (*sorted(staged.observed),), (*sorted(envelopes),)
    if found != wanted or names != (earlier.names, earlier.envelopes):
        raise InputError(
            "`resume` has another state, other quantities or other envelopes than this call. "
            "Continue with the same problem, method and envelopes."
        )
    return [*leaves, earlier._failed]


def in_time(earlier: Result, later: Result) -> Result:
    def peaks(before: Any, after: Any) -> Any:
        if earlier.horizon not in earlier._steps:  # an interval that no recorded step closed
            straddling = namespace(before, after).maximum(before[:, -1:], after[:, :1])
            return _concatenate([before[:, :-1], straddling, after[:, 1:]], 1)
        return _concatenate([before, after], 1)

    return dataclasses.replace(
        later,
        backend=_backends([earlier, later]),
        _steps=earlier._steps + later._steps,
        _values={name: _concatenate([earlier[name], later[name]], 1) for name in later._values},
        _peaks={name: peaks(earlier._peaks[name], new) for name, new in later._peaks.items()},
    )


def _concatenate(arrays: Any, axis: int) -> Any:
    return (jnp if is_key(arrays[0].dtype) else namespace(*arrays)).concatenate(arrays, axis)


def _backends(results: Iterable[Result]) -> str:
    return "+".join(np.unique([name for result in results for name in result.backend.split("+")]))


def _check_same_call(one: dict[str, Any], other: dict[str, Any], who: str) -> None:
    differ = lambda aspect: aspect in one and aspect in other and one[aspect] != other[aspect]
    refusal = lambda words: f"{who} differ in their {words}. Only parts of one simulation join."
    if "renumbered" in one or "renumbered" in other:
        raise InputError("A result of an unfinished batch has renumbered runs. Finish the batch.")
    for aspect in ("key", "precision"):
        if differ(aspect):
            raise InputError(refusal(aspect))
    if differ("fingerprint") and not differ("versions"):
        raise InputError(refusal("problem, method or envelopes"))
    if differ("fingerprint"):
        warn(
            f"{who} have different fingerprints. That may come from their different libraries or "
            "processors, or from another problem or method: make sure that they belong together."
        )
