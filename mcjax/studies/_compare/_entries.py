"""The entries of a comparison, each as a grid of problems with methods."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple, cast

import equinox as eqx
import numpy as np

from mcjax._util.errors import InputError
from mcjax.chains import FiniteChain
from mcjax.core import Chain, ControlledChain, Method, Problem, Process
from mcjax.problems import ReadyProblem
from mcjax.studies._compare._grids import Grid, listed
from mcjax.studies.evidence._exact_mean import FindRecursion, recursion_of
from mcjax.studies.framework._subject import method_of
from mcjax.theory import LinearRecursion

_DISTRIBUTION_TOLERANCE = 1e-9
_USE_PROBLEMS = "Make a problem for each chain, and call compare({'name': problem, ...})."


class Contender(NamedTuple):
    """What one setting of an entry runs.

    Attributes:
        original: The problem as it was given, with all that it knows, before any change of chain.
    """

    problem: Problem | Process
    method: Method | None
    original: Problem | Process
    find_recursion: FindRecursion | None


def entries_of(problem: object, entries: object, method: object) -> dict[str, Grid]:
    """A grid of `Contender`s for each name, from the arguments of `compare`."""
    has_many_problems = isinstance(problem, Mapping)
    are_paired = has_many_problems and isinstance(entries, Mapping) and set(entries) == set(problem)
    if has_many_problems and entries is not None and not (are_paired and method is None):
        raise InputError(
            "The problems are the entries here. Give their method as method=, or else a method "
            "for each, under the same names."
        )
    named = problem if has_many_problems else entries
    if not isinstance(named, Mapping) or not named or not all(isinstance(n, str) for n in named):
        raise InputError(
            "Name what to compare, as in compare(problem, {'slow': mcjax.sgd(0.01), ...})."
        )

    method = listed("method", method)
    grids = {}
    for name, entry in named.items():
        try:
            own = listed("method", cast(Mapping, entries)[name]) if are_paired else method
            grids[name] = _grid_of(None if has_many_problems else problem, entry, own)
        except InputError as error:
            raise InputError(f"The entry {name!r}: {error}") from error
    are_all_methods = all(_holds_methods(entry) for entry in named.values())
    if method is not None and are_all_methods:
        raise InputError("method= is for entries that are chains or problems. Leave it out.")
    return grids


def bare(problem: Problem | Process) -> Problem | Process:
    """A ready problem less what it knows of its chain and of good step sizes."""
    if not isinstance(problem, ReadyProblem):
        return problem
    return Problem(
        problem.chain,
        x0=problem.x0,
        loss=problem.loss,
        grad=problem.grad,
        gap=problem.gap,
        metrics=problem.metrics,
    )


def _grid_of(shared_problem: object, entry: object, method: object) -> Grid:
    choices = listed("choice", entry)
    if shared_problem is None:
        return Grid.of_calls(_contender, {"problem": choices, "method": method})
    if _holds_methods(entry):
        return Grid.of_calls(_contender, {"problem": shared_problem, "method": choices})
    if not isinstance(shared_problem, Problem):
        raise InputError(f"problem must be a mcjax.Problem; got {type(shared_problem).__name__}.")
    on_chain = functools.partial(_on_chain, shared_problem)
    return Grid.of_calls(on_chain, {"chain": choices, "method": method})


def _holds_methods(entry: object) -> bool:
    """Anything but chains and problems counts, so that a slip gets the message about methods."""
    choices = listed("choice", entry)
    first = choices.settings[0].value if isinstance(choices, Grid) else choices
    return not isinstance(first, Chain | ControlledChain | Problem | Process)


def _contender(problem: Problem | Process, method: Method | None) -> Contender:
    return Contender(problem, method_of(problem, method), problem, recursion_of(problem))


def _on_chain(problem: Problem, chain: object, method: Method | None) -> Contender:
    """The problem with another chain. Its gap stays right only if the distribution does."""
    if isinstance(chain, Problem | Process):
        raise InputError("To compare problems, pass them first: compare({'name': problem, ...}).")
    own = problem.chain
    if not isinstance(own, FiniteChain) or not isinstance(chain, FiniteChain):
        raise InputError(
            "A chain can replace the problem's own only if both are finite chains of mcjax.chains, "
            f"whose stationary distributions can be compared. {_USE_PROBLEMS}"
        )
    if chain.n != own.n:
        raise InputError(f"It has {chain.n} states and the problem {own.n}. {_USE_PROBLEMS}")
    distance = np.abs(chain.analysis.stationary - own.analysis.stationary).sum() / 2
    if distance > _DISTRIBUTION_TOLERANCE:
        raise InputError(
            f"Its stationary distribution differs from the problem's by {distance:.2g} in total "
            f"variation, so it leads to another optimum than the gap's. {_USE_PROBLEMS}"
        )
    moved = eqx.tree_at(lambda problem: problem.chain, bare(problem), chain)
    contender = _contender(problem, method)._replace(problem=moved)
    if (find := contender.find_recursion) is None:
        return contender

    @functools.cache
    def find_moved() -> LinearRecursion:
        return dataclasses.replace(find(), chain=chain.analysis, start=chain.start)

    return contender._replace(find_recursion=find_moved)
