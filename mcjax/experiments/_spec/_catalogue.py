"""The functions that an experiment file can name without a module."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scipy import sparse

from mcjax import chains, io, methods, problems, projections, schedules, studies
from mcjax.core import Problem, SaddleProblem
from mcjax.experiments._spec._inputs import Inputs
from mcjax.theory import pl, stability

Function = Callable[..., object]

_MODULES = (chains, methods, problems, schedules, projections, studies)
_OTHERS: dict[str, Function] = {
    "Problem": Problem,
    "SaddleProblem": SaddleProblem,
    "Learning": problems.Learning,
    "sgd": methods.sgd,
    "sgda": methods.sgda,
    "pl.Constants": pl.Constants,
    "stability.Constants": stability.Constants,
}


def catalogue(inputs: Inputs) -> dict[str, Function]:
    """Each function by its name. The readers among them find their files through `inputs`."""
    public = {name: getattr(module, name) for module in _MODULES for name in module.__all__}
    functions = {name: item for name, item in public.items() if not isinstance(item, type)}
    return functions | _OTHERS | {"dataset": _dataset} | _readers(inputs)


def _readers(inputs: Inputs) -> dict[str, Function]:
    """Those of `mcjax.io`, with paths relative to the experiment file and with their notes kept."""

    def locate(path: str) -> Path:
        return inputs.find(path) or inputs.folder / path  # the reader explains a missing file

    def keep_notes(path: str, notes: Sequence[str]) -> None:
        for note in notes:
            inputs.add_note(f"{path}: {note}")

    def read_table(
        path: str, *, standardize: bool = False, intercept: bool = False, **options: Any
    ) -> io.Table:
        table = _prepared(io.read_table(locate(path), **options), standardize, intercept)
        keep_notes(path, table.notes)
        return table

    def read_graph(path: str, **options: Any) -> io.Graph:
        is_named = inputs.find(path) is None and io.is_graph_name(path)
        graph = io.read_graph(path if is_named else locate(path), **options)
        keep_notes(path, graph.notes)
        return graph

    def read_matrix(path: str, **options: Any) -> sparse.csr_array:
        matrix = io.read_matrix(locate(path), **options)
        keep_notes(path, matrix.notes)
        return matrix.matrix

    return {
        "read_table": _with_options_of(io.read_table, read_table),
        "read_graph": _with_options_of(io.read_graph, read_graph),
        "read_matrix": _with_options_of(io.read_matrix, read_matrix),
    }


def _with_options_of(reader: Function, wrapper: Function) -> Function:
    """Spell out the wrapper's `**options`, so that a file's keys can be checked against them."""
    own = inspect.signature(wrapper).parameters.values()
    added = [parameter for parameter in own if parameter.kind == parameter.KEYWORD_ONLY]
    signature = inspect.Signature([*inspect.signature(reader).parameters.values(), *added])
    wrapper.__signature__ = signature  # pyright: ignore[reportFunctionMemberAccess]
    return wrapper


def _dataset(
    name: str,
    features: Sequence[str] | None = None,
    standardize: bool = False,
    intercept: bool = False,
) -> io.Table:
    return _prepared(io.bundled(name, features), standardize, intercept)


def _prepared(table: io.Table, standardize: bool, intercept: bool) -> io.Table:
    if standardize:
        table = table.standardized()
    return table.with_intercept() if intercept else table
