"""Tables of features and a target."""

import dataclasses
import functools
import io
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.labels import tidy, written
from mcjax.io._arrays import only_matrix, read_arrays
from mcjax.io._columns import Column, Columns
from mcjax.io._grid import TOTAL, Grid, read_grid
from mcjax.io._numbers import is_missing, is_number, is_text, mostly
from mcjax.io._source import Source, folded

_Frame = tuple[pd.DataFrame, int | None]  # with the position of the file's own target

MOST_COLUMNS = 100_000
_ROUNDING = 4 * np.finfo(np.float64).eps  # of a column whose largest entry is about 1
_LIBSVM = re.compile(r"(?m)^[ \t]*[-+.\w]+(?:[ \t]+(?:qid|\d+):[-+.\deE]+)+[ \t]*(#.*)?$")


@dataclass(frozen=True, eq=False)
class Table:
    """Features and a target, as `read_table` returns them.

    Attributes:
        features: A float64 array of shape (rows, columns).
        targets: One for each row; None if no target was named.
        feature_names: The heading of each column of `features`.
        target_name: The heading of the target.
        notes: All that was done to the file.
        other_columns: The file's cells of these rows that are neither features nor the target, such
            as text. `problems.divided` can divide the rows by one of them.

    Examples:
        >>> table = Table(np.array([[1.0], [5.0]]), None, ("size",), None)
        >>> table.standardized().with_intercept().features.tolist()
        [[-1.0, 1.0], [1.0, 1.0]]
    """

    features: np.ndarray
    targets: np.ndarray | None
    feature_names: tuple[str, ...]
    target_name: str | None
    notes: tuple[str, ...] = ()
    other_columns: pd.DataFrame | None = dataclasses.field(default=None, repr=False)
    _cells: Callable[[str], pd.Series] | None = dataclasses.field(default=None, repr=False)

    def standardized(self) -> "Table":
        """Centre each column and divide it by its standard deviation; constant ones are dropped.

        Returns:
            A new table, whose notes say what was done.
        """
        # Dividing by a power of two is exact, and this one keeps every square in range.
        _, exponents = np.frexp(np.abs(self.features).max(axis=0))
        columns = self.features / np.ldexp(0.5, exponents)
        spans = np.ptp(columns, axis=0)
        varies = spans > _ROUNDING
        is_nearly_constant = ~varies & (spans > 0)

        names = np.array(self.feature_names)
        notes = ["Standardized the features."]
        if not varies.all():
            notes.append(f"Skipped the constant columns {names[~varies].tolist()}.")
        if is_nearly_constant.any():
            notes.append(
                f"Of these, {names[is_nearly_constant].tolist()} vary only in their last bits. "
                "If that is signal, subtract their offset."
            )
        centred = columns[:, varies] - columns[:, varies].mean(axis=0)
        centred -= centred.mean(axis=0)  # the first mean is rounded at the size of the offset
        return self._with(centred / centred.std(axis=0), names[varies].tolist(), *notes)

    def with_intercept(self) -> "Table":
        """Add a last column of ones.

        Returns:
            A new table, whose last feature is "intercept".
        """
        features = np.c_[self.features, np.ones(len(self.features))]
        return self._with(features, [*self.feature_names, "intercept"], "Added an intercept.")

    def labels(self, name: str) -> np.ndarray:
        """A feature or one of the `other_columns`, as the file has it, by which to group the rows.

        Args:
            name: Its heading.

        Returns:
            A number for each row if all its cells are numbers that lose nothing by being read, and
            otherwise a text: 1.1 and 1.10 stay apart.
        """
        column = self._column(name)
        cells = ["" if pd.isna(cell) else str(cell).strip() for cell in column]
        if gaps := [(line, cell) for line, cell in zip(column.index, cells) if is_missing(cell)]:
            line, cell = gaps[0]
            raise InputError(
                f"{name!r} is missing in {len(gaps):,} of the rows: line {line} has {cell!r}. Give "
                "each row a label that does not stand for a missing cell, or remove those rows."
            )
        if column.dtype.kind in "iuf":
            return column.to_numpy()
        distinct, places = np.unique(cells, return_inverse=True)
        numbers = np.asarray(pd.to_numeric(distinct, errors="coerce"))
        is_faithful = list(map(written, numbers)) == list(map(tidy, distinct))
        return (numbers if is_faithful and len(set(numbers)) == len(numbers) else distinct)[places]

    def _column(self, name: str) -> pd.Series:
        """The file's cells by line, or the table's own where no file accounts for them."""
        others = pd.DataFrame() if self.other_columns is None else self.other_columns
        names = [*others, *self.feature_names]
        if names.count(name) != 1:
            count = "several columns" if name in names else "no column"
            hint = "Rename one." if name in names else checks.suggestion(name, names)
            raise InputError(f"Beside its target, the table has {count} {name!r}. {hint}")
        if name in self.feature_names:
            own = pd.Series(np.asarray(self.features)[:, self.feature_names.index(name)])
        else:
            own = pd.Series(others[name])
        if self._cells is None or len(cells := self._cells(name)) != len(own):
            return own
        # After `dataclasses.replace`, the rows may no longer be the file's.
        pairs = pd.DataFrame({"cell": cells.to_numpy(), "own": own.to_numpy()}).drop_duplicates()
        numbers = pd.DataFrame(pairs.apply(pd.to_numeric, errors="coerce")).dropna()
        rises = numbers.sort_values(["cell", "own"])["own"].is_monotonic_increasing
        return cells if pairs["cell"].is_unique and rises else own

    def _with(self, features: np.ndarray, names: Sequence[str], *notes: str) -> "Table":
        changes = {"features": features, "feature_names": (*names,), "notes": self.notes + notes}
        return dataclasses.replace(self, **changes)


def read_table(
    path: str | os.PathLike[str],
    target: Column | None = None,
    *,
    features: Sequence[Column] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
    zero_based: bool | None = None,
) -> Table:
    """Read a table of features and a target.

    Rows with a missing cell in a column that is used are dropped. Text and dates are skipped. Two
    text labels become -1 and +1, in alphabetical order.

    Args:
        path: Delimited text, xlsx, Parquet, LIBSVM, npy or npz, gzipped or not.
        target: A name, whose case and spacing do not matter, or a position from 0; -1 is the last.
            LIBSVM files, and npz files with the arrays X and y, know their own.
        features: The columns to use; by default, all the other numeric ones. LIBSVM columns are
            named by their index, so a training table's `feature_names` align a test file with it.
        header: Whether there is one, where the file leaves it open.
        separator: The character between cells, or "tab", or "space".
        decimal: The decimal mark.
        sheet: The worksheet, if several hold data.
        zero_based: Whether LIBSVM indices start at 0; by default, if an index 0 occurs.

    Returns:
        The complete rows, in the file's order.

    Examples:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "flats.csv")
        >>> _ = path.write_text("size;price\\n1,5;10\\n2,5;19")
        >>> table = read_table(path, "price")
        >>> table.features.tolist(), table.targets.tolist()
        ([[1.5], [2.5]], [10.0, 19.0])
    """
    features = [features] if isinstance(features, str) else features
    source = Source(Path(path), header, separator, decimal, sheet)
    if arrays := read_arrays(source):
        frame, own = _from_arrays(source, arrays)
    elif mostly(_LIBSVM.match, re.findall(r"(?m)^(?!\s*#).*:.*", source.text[: 2**17])):
        frame, own = _from_libsvm(source, zero_based, features)
    else:
        frame = _from_grid(source, target)
        own = None
    columns = Columns(source, frame)
    target_column = own if target is None else columns.find(target)
    if own not in (None, target_column):
        raise source.error(f"its target is its {columns.names[-1]!r}. Leave out --target.")
    chosen = columns.features(features, target_column)
    values, unused = columns.values(chosen, target_column)
    names = tuple(columns.names[i] for i in chosen)
    using = f"Using {len(values):,} rows and {len(chosen):,} features"
    kept = source if source.kind == "text" and own is None else frame
    cells = functools.partial(_cells_of, kept, columns.names, unused.index)
    if target_column is None:
        return Table(values, None, names, None, (*source.notes, f"{using}."), unused, cells)
    using += f", with the target {columns.names[target_column]!r}."
    notes = (*source.notes, using)
    target_name = columns.names[target_column]
    return Table(values[:, :-1], values[:, -1], names, target_name, notes, unused, cells)


def _cells_of(
    file: Source | pd.DataFrame, names: list[str], lines: pd.Index, name: str
) -> pd.Series:
    """A column as it is written. Text is parsed again, as keeping all cells would be slow."""
    if name not in names:
        return pd.Series()
    if isinstance(file, pd.DataFrame):
        return file.iloc[:, names.index(name)].loc[lines]
    cells = read_grid(file).body.iloc[:, names.index(name)].loc[lines]
    if file.decimal == ",":
        return cells.str.replace(r"^([+-]?\d+),(\d+)$", r"\1.\2", regex=True)
    return cells


def bundled(name: str, features: Sequence[str] | None = None) -> Table:
    """A table that installs with scikit-learn."""
    from sklearn import datasets

    loaders = {
        "diabetes": lambda: datasets.load_diabetes(scaled=False),
        "breast_cancer": datasets.load_breast_cancer,
    }
    data: Any = loaders[checks.one_of("name", name, loaders)]()
    names = list(map(str, data.feature_names))
    chosen = [checks.one_of("A feature", feature, names) for feature in features or names]
    note = f"Using {len(chosen)} features of scikit-learn's {name} table: {', '.join(chosen[:10])}."
    values = data.data[:, list(map(names.index, chosen))]
    others = pd.DataFrame(data.data, columns=pd.Index(names)).drop(columns=chosen)
    return Table(values, data.target, (*chosen,), "target", (note,), others)


def _from_grid(source: Source, target: Column | None) -> pd.DataFrame:
    grid = read_grid(source, convert=True)
    top = grid.top
    counts = [list(map(str, range(first, first + len(top)))) for first in (0, 1)]
    counts_columns = len(top) > 2 and top in (*counts, ["", *counts[0][:-1]])
    may_be_header = counts_columns or _may_head_years(grid)
    data = [name for name in top if re.fullmatch(r".*\D.*\d", name) and is_number(name)]
    has_target = is_text(str(target)) and folded(str(target)) in map(folded, top)
    grid.settle_header(
        is_evident=has_target or (grid.below.empty and not any(map(is_number, top))),
        is_ambiguous=2 * len(data) >= len(top) if grid.has_header else may_be_header,
    )
    if not grid.has_header:
        source.notes.append("Found no header; the columns are named by position, from 0.")
    last = _totals(grid.body.tail(3))
    grid.drop([] if last and _totals(grid.body.iloc[:-3]) else last, "a total")
    return grid.body.set_axis(top if grid.has_header else counts[0], axis=1)


def _may_head_years(grid: Grid) -> bool:
    """Whether the top row's numbers are a run of years, and those below them are not."""
    columns = [i for i, name in enumerate(grid.top) if is_number(name)]
    if len(columns) < 2 or not all(re.fullmatch(r"(18|19|20)\d\d", grid.top[i]) for i in columns):
        return False
    steps = np.abs(np.diff([int(grid.top[i]) for i in columns]))
    below = pd.Series(pd.to_numeric(grid.below[columns[0]], errors="coerce"))
    has_years_below = below.between(1800, 2099).mean() > 0.5
    return 0 < steps.min() <= steps.max() <= 10 and not has_years_below


def _totals(rows: pd.DataFrame) -> list[int]:
    """The lines whose first cell that is not empty is a word for a total."""
    cells = rows.astype(object).fillna("").to_numpy()
    starts = cells[range(len(cells)), (cells != "").argmax(axis=1)]
    return [line for line, start in zip(rows.index, starts) if TOTAL.fullmatch(str(start))]


def _framed(source: Source, matrix: Any, first: int, vectors: dict[str, np.ndarray]) -> _Frame:
    """The matrix's columns are named by number, from `first`. A vector beside it is the target."""
    rows, width = matrix.shape
    source.limit("has {:,} columns", width, MOST_COLUMNS)
    checks.fits_in_memory(f"{source.name}, dense,", 32.0 * rows * width, "Use fewer columns.")
    dense = matrix.toarray() if sparse.issparse(matrix) else matrix
    columns = {str(first + i): column for i, column in enumerate(dense.T)} | vectors
    columns = {n: a if a.dtype.kind in "biufc" else a.astype(str) for n, a in columns.items()}
    return pd.DataFrame(columns, range(1, rows + 1)), width if width and vectors else None


def _from_arrays(source: Source, arrays: dict[str, Any]) -> _Frame:
    first = next(iter(arrays.values()))
    if len(arrays) == 1 and not first.dtype.names:
        return _framed(source, only_matrix(source, arrays)[0], 0, {})
    arrays = arrays if len(arrays) > 1 else {field: first[field] for field in first.dtype.names}
    shapes = {name: array.shape for name, array in arrays.items()}
    flat = [n for n, s in shapes.items() if len(s) == 1 or (s[1:] == (1,) and n.lower() != "x")]
    vectors = {name: arrays.pop(name).ravel() for name in flat}
    if len({shape[:1] for shape in shapes.values()}) > 1 or (arrays and len(shapes) > 2):
        raise source.error(f"it must hold a matrix, X and y, or equal columns; got {shapes}.")
    matrix = only_matrix(source, arrays)[0] if arrays else np.empty((len(first), 0))
    return _framed(source, matrix, 0, vectors)


def _from_libsvm(
    source: Source, zero_based: bool | None, features: Sequence[Column] | None
) -> _Frame:
    from sklearn.datasets import load_svmlight_file

    indices = {int(index[:20]) for index in re.findall(r"\s(\d+):", re.sub("#.*", "", source.text))}
    indices |= {int(name) for name in features or () if isinstance(name, str) and name.isdecimal()}
    source.limit("has the index {:,}", max(indices), MOST_COLUMNS)
    if zero_based is False and 0 in indices:
        raise source.error("it has an index 0, so it is not one-based. Say --zero-based.")
    first = 0 if zero_based or 0 in indices else 1
    source.notes.append(f"Read LIBSVM indices as starting at {first}; columns are named by index.")
    with source.parsing("LIBSVM"):
        load: Any = load_svmlight_file
        stream = io.BytesIO(source.text.encode())
        matrix, labels = load(stream, n_features=max(indices) + 1, zero_based=True)
    return _framed(source, matrix[:, first:], first, {"label": labels})
