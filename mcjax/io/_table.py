"""Tables of features and a target."""

import dataclasses
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from mcjax import _checks
from mcjax._errors import InputError, TooLargeError
from mcjax.io import _numbers
from mcjax.io._grid import is_numeric, lines, read_grid
from mcjax.io._source import Source

Column = str | int
MOST_COLUMNS = 100_000
_LIBSVM = re.compile(r"(?m)^[ \t]*[-+.\w]+(?:[ \t]+(?:qid|\d+):[-+.\deE]+)+[ \t]*(#.*)?$")
_ROW_NAMES = ("", "unnamed: 0", "index", "id", "row", "no", "no.", "nr")


@dataclass(frozen=True, eq=False)
class Table:
    """`features` is (rows, columns). `targets` is None if no target was named."""

    features: np.ndarray
    targets: np.ndarray | None
    feature_names: tuple[str, ...]
    target_name: str | None
    notes: tuple[str, ...] = ()

    def standardized(self) -> "Table":
        """Each column centred and divided by its standard deviation; constant ones are dropped."""
        varies, names = np.ptp(self.features, axis=0) > 0, np.array(self.feature_names)
        columns, notes = self.features[:, varies], ["Standardized the features."]
        if not varies.all():
            notes.append(f"Skipped the constant columns {names[~varies].tolist()}.")
        features = (columns - columns.mean(axis=0)) / columns.std(axis=0)
        return self._with(features, names[varies].tolist(), *notes)

    def with_intercept(self) -> "Table":
        """With a last column of ones."""
        features = np.c_[self.features, np.ones(len(self.features))]
        return self._with(features, [*self.feature_names, "intercept"], "Added an intercept.")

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
    """Read delimited text, LIBSVM, xlsx, npy or npz, gzipped or not.

    Rows with a missing cell in a column that is used are dropped. Text columns are skipped. Two
    text labels become -1 and +1, in alphabetical order.

    Args:
        target: A name, whose case and spacing do not matter, or a position from 0; -1 is the last.
            LIBSVM files, and npz files with the arrays X and y, know their own.
        features: The columns to use; by default, all the other numeric ones. LIBSVM columns are
            named by their index, so a training table's `feature_names` align a test file with it.
        header: Whether there is one. This and the rest settle what the file leaves open.
        zero_based: Whether LIBSVM indices start at 0; by default, if an index 0 occurs.
    """
    _checks.one_of("decimal", decimal, [None, ".", ","])
    features = [features] if isinstance(features, str) else features
    source = Source(path)
    if source.kind in ("numpy", "market"):
        columns = _from_arrays(source)
    elif source.kind == "text" and _is_libsvm(source.text):
        columns = _from_libsvm(source, zero_based, features)
    else:
        columns = _from_grid(source, header, separator, sheet, target)
    return columns.table(target, features, decimal)


@dataclass
class _Columns:
    """Each column is an array of numbers, or a list of cells."""

    source: Source
    names: list[str]
    columns: list[Any]
    lines: Sequence[int]
    target: int | None = None
    separator: str = ""

    def table(
        self, target: Column | None, features: Sequence[Column] | None, decimal: str | None
    ) -> Table:
        aim, notes = self.target if target is None else self._find(target), self.source.notes
        if self.target not in (None, aim):
            raise self.source.error(
                f"its target is its {self.names[self.target]!r}. Leave out --target."
            )
        chosen = self._automatic(aim) if features is None else list(map(self._find, features))
        if aim in chosen or len(set(chosen)) < len(chosen):
            raise self.source.error("--features must name each column once, and not the target.")
        if not chosen:
            raise self.source.error(
                f"it has no numeric column to use as a feature, only {self.names[:8]}. If the "
                "columns were not told apart, name the separator with --separator."
            )
        labels = None if aim is None else self._classes(aim)
        used = chosen if aim is None or labels is not None else [*chosen, aim]
        cells = (
            cell for i in used if isinstance(self.columns[i], list) for cell in self.columns[i]
        )
        mark = _numbers.decimal_mark(self.source, cells, self.separator, decimal)
        values = np.column_stack(
            [self._numbers(i, mark) for i in used] + ([] if labels is None else [labels])
        )
        complete = ~np.isnan(values).any(axis=1)
        if not complete.all():
            gappy = [
                self.names[i]
                for i, gaps in zip([*chosen, aim or 0], np.isnan(values).sum(axis=0))
                if gaps
            ]
            where = lines(np.array(self.lines)[~complete].tolist())
            if not complete.any():
                raise self.source.error(
                    f"every row misses a cell of {gappy}. Choose others with --features."
                )
            notes.append(f"Dropped {where} with a missing cell in {gappy}.")
        values, name = values[complete], None if aim is None else self.names[aim]
        notes.append(
            f"Using {len(values):,} rows and {len(chosen):,} features"
            + ("." if name is None else f", with the target {name!r}.")
        )
        targets = None if aim is None else values[:, -1]
        return Table(
            values[:, : len(chosen)], targets, (*(self.names[i] for i in chosen),), name, (*notes,)
        )

    def _find(self, column: Column) -> int:
        n = len(self.names)
        if isinstance(column, str):
            for same in (str, _folded):
                matches = [i for i, name in enumerate(self.names) if same(name) == same(column)]
                if len(matches) == 1:
                    return matches[0]
            if matches:
                raise self.source.error(
                    f"the columns at {matches} are all called {column!r}. Give a position."
                )
            if not re.fullmatch(r"\s*-?\d+\s*", column):
                raise self.source.error(
                    f"it has no column {column!r}. {_checks.suggestion(column, self.names)}"
                )
        if not -n <= int(column) < n:
            raise self.source.error(
                f"it has no column {column}: positions run from 0 to {n - 1}; -1 is the last."
            )
        return int(column) % n

    def _automatic(self, aim: int | None) -> list[int]:
        skipped: dict[str, list[int]] = {"text or empty columns": [], "row numbers in": []}
        for i, column in enumerate(self.columns):
            if i == aim or not isinstance(column, list):
                continue
            if not is_numeric(column[:: len(column) // 1000 + 1]) and not is_numeric(column):
                skipped["text or empty columns"].append(i)
            elif _folded(self.names[i]) in _ROW_NAMES and _counts_rows(column, self.names[i]):
                skipped["row numbers in"].append(i)
        for what, columns in skipped.items():
            if columns:
                self.source.notes.append(f"Skipped the {what} {[self.names[i] for i in columns]}.")
        left_out = {aim, *(i for columns in skipped.values() for i in columns)}
        return [i for i in range(len(self.columns)) if i not in left_out]

    def _classes(self, aim: int) -> np.ndarray | None:
        """A text target as -1, +1 and NaN."""
        column = self.columns[aim]
        if not isinstance(column, list) or is_numeric(column):
            return None
        labels = sorted({_folded(cell) for cell in column} - {""})
        if len(labels) > 2 or set(labels) & {"na", "nan", "n/a", "?", "null"}:
            labels = [label for label in labels if not _numbers.is_missing(label)]
        if len(labels) != 2:
            raise self.source.error(
                f"the target {self.names[aim]!r} must hold numbers or two classes, but has "
                f"{len(labels)} labels: {labels[:6]}. Choose another with --target."
            )
        labels = labels[::-1] if labels == ["+", "-"] else labels
        self.source.notes.append(f"Coded the target's {labels[0]!r} as -1 and {labels[1]!r} as +1.")
        codes = dict(zip(labels, (-1.0, 1.0)))
        return np.array([codes.get(_folded(cell), np.nan) for cell in column])

    def _numbers(self, i: int, mark: str) -> np.ndarray:
        column, name = self.columns[i], self.names[i]
        if not isinstance(column, list):
            if np.isinf(column).any():
                raise self.source.error(
                    f"column {name!r} holds an infinity. Correct it, or make it NaN."
                )
            return column
        if (
            len(kinds := {cell.endswith("%") for cell in column if not _numbers.is_missing(cell)})
            == 2
        ):
            raise self.source.error(
                f"only some cells of column {name!r} have a % sign. Write all alike."
            )
        if kinds == {True}:
            self.source.notes.append(f"Read the percentages in {name!r} as hundredths.")
        place = lambda line: f"line {line}, column {name!r},"
        return np.array(
            [_numbers.number(self.source, c, mark, place(n)) for n, c in zip(self.lines, column)]
        )


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _counts_rows(column: list[str], name: str) -> bool:
    if not all(cell.isdecimal() for cell in column):
        return False
    return len(set(column)) == len(column) and (
        _folded(name) in _ROW_NAMES[:2] or column[0] in "01"
    )


def _from_grid(
    source: Source,
    header: bool | None,
    separator: str | None,
    sheet: str | None,
    target: Column | None,
) -> _Columns:
    grid = read_grid(source, separator, sheet)
    first = grid.rows[0].cells
    if header is None and isinstance(target, str) and _numbers.is_text(target):
        header = _folded(target) in map(_folded, first) or None
    names = grid.header(header)
    counts = [list(map(str, range(start, start + len(first)))) for start in (0, 1)]
    if (
        names is None
        and header is None
        and len(first) > 2
        and (first in counts or first == ["", *counts[0][:-1]])
    ):
        raise source.error(
            f"line {grid.rows[0].line} may number the columns or be data. "
            "Say --header or --no-header."
        )
    if names is None and all(map(_numbers.is_text, first)) and len(grid.rows) == 1:
        raise source.error("it has a header but no data.")
    if (
        header is None
        and names
        and 2 * sum(n[-1:].isdigit() and not n.isdecimal() and _numbers.is_number(n) for n in names)
        >= len(names)
    ):
        raise source.error(
            f"its first row, {names[:6]}, may be data with a slip. Correct it, or say --header."
        )
    if names is None:
        source.notes.append("Found no header; the columns are named by position, from 0.")
    grid.drop_totals()
    columns = [list(column) for column in zip(*(row.cells for row in grid.rows))]
    return _Columns(
        source, names or counts[0], columns, [row.line for row in grid.rows], None, grid.separator
    )


def _from_matrix(
    source: Source, matrix: Any, names: Sequence[Any], labels: Any = None, name: str = "y"
) -> _Columns:
    rows, width = matrix.shape
    _checks.fits_in_memory(
        f"{source.name} as a dense table", 32.0 * rows * width, "Use fewer columns."
    )
    if rows == 0 or width > MOST_COLUMNS:
        raise source.error(
            f"it must have a row, and at most {MOST_COLUMNS:,} columns; got {matrix.shape}."
        )
    columns = list((matrix.toarray() if sparse.issparse(matrix) else matrix).astype(np.float64).T)
    table = _Columns(source, list(map(str, names)), columns, range(1, rows + 1))
    if labels is not None:
        table.columns.append(_column(labels))
        table.names, table.target = [*table.names, name], width
    return table


def _column(array: np.ndarray) -> Any:
    return array.astype(np.float64) if array.dtype.kind in "biuf" else array.astype(str).tolist()


def _from_arrays(source: Source) -> _Columns:
    arrays = source.arrays()
    if len(arrays) == 1 and (fields := (array := next(iter(arrays.values()))).dtype.names):
        arrays = {field: array[field] for field in fields}
    if len(arrays) == 1:
        matrix = source.array()
        return _from_matrix(source, matrix, range(matrix.shape[1]))
    arrays = {
        name: a[:, 0] if a.shape[1:] == (1,) and name.lower() != "x" else a
        for name, a in arrays.items()
    }
    shapes = {name: array.shape for name, array in arrays.items()}
    if arrays and len({shape[:1] for shape in shapes.values()}) == 1:
        names = sorted(arrays, key=lambda name: arrays[name].ndim)
        ranks = [arrays[name].ndim for name in names]
        if set(ranks) == {1}:
            return _Columns(
                source,
                names,
                [_column(arrays[n]) for n in names],
                range(1, shapes[names[0]][0] + 1),
            )
        if ranks == [1, 2] and (matrix := arrays[names[1]]).dtype.kind in "biuf":
            return _from_matrix(source, matrix, range(matrix.shape[1]), arrays[names[0]], names[0])
    raise source.error(
        f"it must hold one matrix, or X and y, or columns of one length; got {shapes}."
    )


def _is_libsvm(text: str) -> bool:
    sample = [
        line for line in text[: 2**20].split("\n")[:50] if ":" in line and line.lstrip()[:1] != "#"
    ]
    return 2 * sum(bool(_LIBSVM.match(line)) for line in sample) >= len(sample) > 0


def _from_libsvm(
    source: Source, zero_based: bool | None, features: Sequence[Column] | None
) -> _Columns:
    from sklearn.datasets import load_svmlight_file

    indices = {int(index[:20]) for index in re.findall(r"\s(\d+):", re.sub("#.*", "", source.text))}
    indices |= {int(name) for name in features or () if isinstance(name, str) and name.isdecimal()}
    if max(indices) > MOST_COLUMNS:
        raise TooLargeError(
            f"{source.name} has the index {max(indices):,}, and tables are dense with at most "
            f"{MOST_COLUMNS:,} columns. Renumber or select the features."
        )
    if zero_based is False and 0 in indices:
        raise InputError(f"{source.name} has an index 0, so it is not one-based. Say --zero-based.")
    first = 0 if zero_based or 0 in indices else 1
    source.notes.append(f"Read LIBSVM indices as starting at {first}; columns are named by index.")
    with source.parsing("LIBSVM"):
        stream: Any = io.BytesIO(source.text.encode())
        load: Any = load_svmlight_file
        matrix, labels, *_ = load(stream, n_features=max(indices) + 1, zero_based=True)
    return _from_matrix(source, matrix[:, first:], range(first, max(indices) + 1), labels, "label")
