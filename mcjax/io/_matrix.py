"""Transition matrices."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from mcjax._util import checks
from mcjax.io import _headings, _links, _lists, _networkx, _square_matrices
from mcjax.io._arrays import only_matrix, read_arrays
from mcjax.io._grid import TOTAL, Grid
from mcjax.io._source import Source
from mcjax.theory import ROUNDING, normalize_rows, square_matrix

Orientation = Literal["rows", "columns"]


@dataclass(frozen=True, eq=False)
class Matrix:
    """A transition matrix, as `read_matrix` returns it.

    Attributes:
        matrix: A SciPy sparse array, whose row z is the distribution of the state after z.
        labels: The states' names, in the order of the rows.
        notes: All that was done to the file.
    """

    matrix: Any
    labels: tuple[str, ...]
    notes: tuple[str, ...]


def read_matrix(
    path: str | os.PathLike[str],
    *,
    orientation: Orientation | None = None,
    counts: bool = False,
    absorbing: bool = False,
    header: bool | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
) -> Matrix:
    """Read a matrix of probabilities, percentages or counts, with or without labels.

    Args:
        path: Delimited text, xlsx or Parquet, as a square or as (from, to, value) lines; npy; npz,
            dense or SciPy's sparse; or Matrix Market.
        orientation: Whether the rows or the columns are the distributions of the next state. By
            default the sums decide.
        counts: Accept any non-negative weights, and divide them by their sums.
        absorbing: Let a state that has no row, or a row of zeros, stay where it is; and let
            a row that has no column be a state.
        header: Whether there is one, where the file leaves it open.
        separator: The character between cells, or "tab", or "space".
        decimal: The decimal mark.
        sheet: The worksheet, if several hold data.

    Returns:
        The matrix, with rows that sum to 1, and its labels.

    Examples:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "weather.csv")
        >>> _ = path.write_text("from,dry,wet\\ndry,90%,10%\\nwet,50%,50%")
        >>> weather = read_matrix(path)
        >>> weather.labels, weather.matrix.toarray().tolist()
        (('dry', 'wet'), [[0.9, 0.1], [0.5, 0.5]])
    """
    checks.one_of("orientation", orientation, [None, "rows", "columns"])
    source = Source(Path(path), header, separator, decimal, sheet)
    if arrays := read_arrays(source):
        values, labels = only_matrix(source, arrays)
    elif _is_triplets(grid := _networkx.read_cells(source, default_weight=""), counts):
        values, labels = _from_triplets(grid)
        orientation = orientation or "rows"
    else:
        values, labels = _square_matrices.read_square(grid, absorbing=absorbing)
    matrix = square_matrix(source.name, values)
    if (orientation or _orientation(source, matrix, counts)) == "columns":
        source.notes.append("Transposed it: its columns are the distributions of the next state.")
        matrix = matrix.T.tocsr()
    matrix = _stochastic(source, matrix, labels, counts, absorbing)
    return Matrix(matrix, (*labels,), (*source.notes,))


def _relative_errors(sums: np.ndarray) -> np.ndarray:
    """How far each sum that is not zero is from the power of ten nearest their median."""
    sums = sums[sums > 0]
    return np.abs(sums / 10 ** max(np.round(np.log10(np.median(sums))), 0) - 1)


def _orientation(source: Source, matrix: Any, counts: bool) -> Orientation:
    if matrix.nnz == 0 or counts:
        return "rows"
    by_rows, by_columns = (_relative_errors(matrix.sum(axis=axis)).max() for axis in (1, 0))
    if by_rows <= max(by_columns, 1e-6) or by_columns > ROUNDING:
        if by_columns <= ROUNDING and abs(matrix - matrix.T).max() > 0:
            source.notes.append("Its columns sum alike too; took the rows as the distributions.")
        return "rows"
    if by_columns < by_rows / 4:
        return "columns"
    raise source.error(
        "its rows or its columns could be the distributions. Say which with --orientation."
    )


def _stochastic(
    source: Source, matrix: Any, labels: list[str], counts: bool, absorbing: bool
) -> Any:
    sums = matrix.sum(axis=1)
    if stuck := [labels[i] for i in np.flatnonzero(sums == 0)][:8]:
        if not absorbing or matrix.nnz == 0:
            remedy = "If they are final, say --absorbing."
            raise source.error(f"the states {stuck} have no row, or one of zeros. {remedy}")
        source.notes.append(f"Made the states {stuck} absorbing.")
    errors = _relative_errors(sums)
    seen = sums[sums > 0]
    span = f"between {seen.min():.6g} and {seen.max():.6g}"
    if errors.max() <= ROUNDING:
        if np.abs(seen - 1).max() > 1e-12:
            source.notes.append(f"The distributions sum to {span}; rescaled each to sum to 1.")
    elif counts or (np.all(matrix.data % 1 == 0) and np.mean(errors < 1e-3) < 0.5):
        source.notes.append(
            f"Read the entries as counts, from row to column; their sums lie {span}."
        )
    else:
        state = np.flatnonzero(sums > 0)[errors.argmax()]
        raise source.error(
            f"the row of state {labels[state]!r} sums to {sums[state]:.6g}, too far from 1 or 100 "
            "for rounding. Correct it, or say --counts if the entries are weights."
        )
    return normalize_rows(matrix + sparse.diags_array((sums == 0).astype(float)))


def _is_triplets(grid: Grid, counts: bool) -> bool:
    source = grid.source
    if grid.is_known_list:
        return True
    if _square_matrices.label_column(grid) is not None:
        return False
    is_long = len(grid.top) == 3 and len(grid.body) > 4
    if is_long or _lists.is_list(grid) or _headings.heads_an_mdp(grid.top):
        return True
    if grid.has_header or source.header or not _lists_every_start(grid):
        return False
    if len(grid.body) == 4:  # or a square under three labels
        is_ambiguous = len(set(grid.top)) == 3 and all(map(_links.is_label, grid.top))
        grid.settle_header(is_evident=False, is_ambiguous=is_ambiguous)
        return True
    is_listed_in_order = grid.body.set_index([0, 1]).index.is_monotonic_increasing
    if len(grid.body) == 3 and len(set(grid.body[0])) == 2 and is_listed_in_order and not counts:
        remedy = "Head it from,to,p if it is a list, or say --counts if it is a square."
        raise source.error(f"it may be three transitions or a square of counts. {remedy}")
    return False


def _lists_every_start(grid: Grid) -> bool:
    """Whether the rows would do as transitions: each once, and some out of every state."""
    if len(grid.top) != 3:
        return False
    starts, ends, values = (grid.body[i].tolist() for i in range(3))
    is_closed = set(ends) <= set(starts) and all(map(_links.is_label, starts))
    return is_closed and len(set(zip(starts, ends))) == len(starts) and "0" not in values


def _from_triplets(grid: Grid) -> tuple[Any, list[str]]:
    source = grid.source
    entries, labels = _links.in_order(_lists.read_list(grid, "probability"), source.notes)
    matrix = entries.tocsr()
    if matrix.nnz < entries.nnz or np.isnan(entries.data).any():
        raise source.error("it is not square, nor a list of transitions, each once with a value.")
    source.notes.append("Read the lines as (from, to, value).")
    kept = [i for i, label in enumerate(labels) if not TOTAL.fullmatch(label)]
    # The rows' totals, the columns' and the grand total each count every transition again.
    if 1 < len(kept) < len(labels) and np.isclose(matrix.sum(), 4 * matrix[kept][:, kept].sum()):
        source.notes.append(f"Skipped the totals {list(filter(TOTAL.fullmatch, labels))}.")
        return matrix[kept][:, kept], [labels[i] for i in kept]
    return matrix, labels
