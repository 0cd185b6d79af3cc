"""Worksheets and Parquet files, whose cells have types of their own."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mcjax.io._cells import COMMENT, numeric_columns, unquoted
from mcjax.io._source import Source


class Sheet:
    """The `Cells` of an Excel workbook's chosen sheet, or of a Parquet file with its headings."""

    def __init__(self, source: Source) -> None:
        values = _parquet(source) if source.kind == "parquet" else _worksheet(source)
        cells = pd.DataFrame(values, range(1, len(values) + 1), dtype=object)
        alone = cells.loc[(values[:, 1:] == "").all(axis=1), 0]
        self.comments = {line: cell for line, cell in alone.items() if re.match(COMMENT, str(cell))}
        self._source = source
        self._values = values
        self._cells = cells.drop(list(self.comments))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        return ((line, self.row(line)) for line in self._cells.index)

    def row(self, line: int) -> list[str]:
        return list(map(_text, self._values[line - 1]))

    def frame(self, start: int, head: list[list[str]], convert: bool) -> pd.DataFrame:
        numeric = numeric_columns(head) if convert else {}
        cells = self._cells.loc[start:]
        return pd.DataFrame({i: _column(cells[i], may_be_numeric=i in numeric) for i in cells})


def _worksheet(source: Source) -> np.ndarray:
    with source.parsing("xlsx") as stream:
        book = pd.read_excel(stream, None, header=None, dtype=object, na_filter=False)
    names = [name for name in book if not book[name].empty]
    name = names[0] if source.sheet is None and len(names) == 1 else source.sheet
    if name not in names:
        raise source.error(f"the sheets with data are {names}. Choose one with --sheet.")
    return book[name].fillna("#N/A").to_numpy(object)  # only a formula's error comes as NaN


def _parquet(source: Source) -> np.ndarray:
    with source.parsing("Parquet") as stream:
        frame = pd.read_parquet(stream)
    if frame.columns.empty:
        raise source.error("it holds no data.")
    source.header = True
    headings = list(frame.columns)
    if frame.index.names != [None] or frame.index.dtype.kind != "i":  # the index holds labels
        headings = [*("" if name is None else name for name in frame.index.names), *headings]
        frame = frame.reset_index(allow_duplicates=True)
    return np.vstack([list(map(str, headings)), frame.astype(object).fillna("")], dtype=object)


def _column(cells: Any, *, may_be_numeric: bool) -> pd.Series:
    """The cells as numbers, with NaN for an empty one, if all are numbers; or else as text."""
    if may_be_numeric and (numbers := cells.mask(cells == "").infer_objects()).dtype.kind in "iuf":
        return numbers
    return pd.Series(map(_text, cells), cells.index, dtype=object)


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return unquoted(str(cell))
    # A number has no decimal mark, and must not decide how one is read in a cell of text.
    mantissa, _, exponent = f"{cell:.17e}".replace(".", "").partition("e")
    return f"{mantissa}e{int(exponent) - 17}" if exponent else mantissa
