"""The data in delimited text, a worksheet or Parquet, without the titles and footnotes around it.

The first rows show where the header and the data begin.
"""

import re
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd

from mcjax.io._cells import Cells, Rows, first_rows
from mcjax.io._delimited import DelimitedText
from mcjax.io._numbers import is_number, is_text, mostly
from mcjax.io._sheets import Sheet
from mcjax.io._source import Source

TOTAL = re.compile(r"(?i)(grand |row |column )?(totals?|sums?|summe|mean|average|(?-i:All))\s*:?")


@dataclass
class Grid:
    """`top` is the first full row. It is a header if `has_header`, and else begins `body`."""

    source: Source
    top: list[str]
    line: int
    has_header: bool
    body: pd.DataFrame
    comments: dict[int, str]  # those above the data, by line
    skipped: Rows  # the titles and the footnotes

    @property
    def below(self) -> pd.DataFrame:
        return self.body.loc[self.line + 1 :]

    @property
    def is_known_list(self) -> bool:
        """Whether the format shows a list of pairs, so that `top` was supplied and not read."""
        return self.line == 0

    def settle_header(self, *, is_evident: bool, is_ambiguous: bool = False) -> None:
        """Decide whether `top` is a header: by the user's flag, or else by `is_evident`."""
        header = self.source.header
        if header is None and is_ambiguous:
            remedy = "Say --header or --no-header."
            raise self.source.error(f"line {self.line} may be a header or data. {remedy}")
        self.has_header |= is_evident if header is None else header
        self.body = self.below if self.has_header else self.body
        words = {i: name for i, name in enumerate(self.top) if self.has_header and is_text(name)}
        if words and all(self.body[i].dtype.kind == "O" for i in words):
            is_header = self.body[list(words)].eq(words).all(axis=1)
            self.drop(self.body.index[is_header].tolist(), "a repeated header")
        if self.body.empty:
            raise self.source.error("it has a header but no data.")

    def drop(self, lines: list[int], why: str) -> None:
        self.source.note_lines(f"Dropped {{}}: {why}.", lines)
        self.body = self.body.drop(lines) if lines else self.body


def read_grid(source: Source, *, convert: bool = False) -> Grid:
    """The file's data. All cells are text, unless `convert` makes plain numbers numeric."""
    file = DelimitedText(source) if source.kind == "text" else Sheet(source)
    comments = file.comments
    rows, width = first_rows(file.rows())
    if not rows:
        raise source.error("it holds no data: it is empty, or every line begins with #, % or //.")
    rows, width = _without_trailing_separators(rows, width)
    start = _start_of_data(rows, width, source.header)
    top = _top_row(source, file, rows, start, width)
    source.note_lines("Skipped the comments on {}.", [n for n in comments if n != top])
    skipped = {line: cells for line, cells in rows.items() if top != line < start}
    source.note_lines("Skipped {} above the data.", sorted(skipped))
    width = max(width, len(rows[top]))  # rows may leave out their last, empty cells
    head = [cells for line, cells in rows.items() if line >= start]
    body = file.frame(start, head, convert)
    filled = pd.DataFrame({i: _is_filled(body[i]) for i in body})
    filled = filled.loc[filled.any(axis=1)]
    while len(filled) > 1 and filled.iloc[-1].sum() != width:
        if not _is_footnote(last := file.row(filled.index[-1]), head, width):
            break
        skipped[filled.index[-1]] = last
        source.notes.append(f"Skipped line {filled.index[-1]} below the data.")
        filled = filled.iloc[:-1]
    is_short = ~filled[width - 1] & (source.separator == " ")
    for line in filled.index[is_short | filled.iloc[:, width:].any(axis=1)]:
        if (count := len(file.row(line))) != width:
            raise source.error(
                f"line {line} has {count} cells where most have {width}. Correct it, or quote "
                "cells that contain the separator, or name that with --separator."
            )
    names = rows[top] + [""] * width
    used = [i for i in range(width) if names[i] or filled.loc[:, i].any()]
    body = body.loc[filled.index, used].set_axis(range(len(used)), axis=1)
    comments_above = {line: comment for line, comment in comments.items() if line < start}
    return Grid(source, [names[i] for i in used], top, top < start, body, comments_above, skipped)


def _is_filled(cells: Any) -> pd.Series:
    if cells.dtype == object:
        return cells.astype(bool)
    return cells != "" if cells.dtype.kind == "O" else cells.notna()


def _without_trailing_separators(rows: Rows, width: int) -> tuple[Rows, int]:
    """Make the header and the data equally wide, if only one of them ends in a separator."""
    regular = [cells for cells in rows.values() if len(cells) == width]
    row_names = [cells[0] for cells in regular]  # R heads a square with these, and no corner
    last_used = max(i for cells in regular for i, cell in enumerate(cells) if cell)
    lengths = {len(cells) for cells in rows.values() if cells != row_names}
    width = min((length for length in lengths if length > last_used), default=width)
    longer = {len(cells) for cells in rows.values() if any(cells[width:])}
    trimmed = {line: cells[:width] for line, cells in rows.items() if len(cells) not in longer}
    return rows | trimmed, width


def _start_of_data(rows: Rows, width: int, header: bool | None) -> int:
    """The first line with numbers in the numeric columns, or that is data with a bad cell."""
    regular = {line: cells for line, cells in rows.items() if len(cells) == width}
    columns = list(zip(*regular.values()))
    numeric = [i for i, column in enumerate(columns) if mostly(is_number, column[-50:])]
    labels = [cell for i, column in enumerate(columns) if i not in numeric for cell in column]
    follows_a_header = False
    for line, cells in rows.items():
        values = [cells[i] for i in numeric if i < len(cells)]
        numbers = sum(map(is_number, values))
        is_full = line in regular and _filled(cells) >= max(width - 1, min(width, 2))
        is_clean = numbers and not any(map(is_text, values)) and _filled(cells) >= min(width, 2)
        # A row of units is skipped, but a row of data with a bad cell must not be.
        recurs = any(is_text(cell) and labels.count(cell) > 1 for cell in set(cells) - {*values})
        has_flaw = follows_a_header and (2 * numbers >= len(numeric) or recurs)
        is_flawed_data = is_full and (has_flaw or not numeric or header is False)
        names_rows = line not in regular and cells == list(columns[0])  # as R heads a square
        if is_flawed_data or (is_clean and not names_rows) or _begins_a_square(rows, line, width):
            return line
        follows_a_header |= is_full and any(cells[1:])
    return next(reversed(rows))


def _begins_a_square(rows: Rows, start: int, width: int) -> bool:
    """Whether the rows from `start` on form a square of numbers, in which "1,," is a row."""
    square = [cells for line, cells in rows.items() if line >= start]
    is_square = len(square) == width and all(len(cells) == width for cells in square)
    return is_square and not any(map(is_text, chain.from_iterable(square)))


def _top_row(source: Source, file: Cells, rows: Rows, start: int, width: int) -> int:
    """The line of the fullest row above the data, or of NumPy's commented header, or `start`."""
    above = [line for line in rows if line < start]
    head = [rows[line] for line in rows if line >= start]
    has_row_names = len({cells[0] for cells in head}) == len(head)
    last = rows.get(max(set(range(start)) - set(file.comments)), [])
    if len(last) == _filled(last) == width - 1 > 1 and has_row_names:
        last.insert(0, "")  # R writes no cell above the row names
    widths = {width} if source.separator == " " else set(map(len, head))
    least = max(map(_filled, head)) / 2
    fitting = [line for line in above if len(rows[line]) in widths and _filled(rows[line]) >= least]
    fitting = [line for line in fitting if width == 1 or any(rows[line][1:])]
    if not fitting and (line := max((n for n in file.comments if n < start), default=0)):
        first, *rest = file.row(line)
        is_apart = first == "#" and (len(rest) == width or source.separator == " ")
        names = rest if is_apart else [first.lstrip("# "), *rest]
        if len(names) == width and first not in ("%", "//") and all(map(is_text, names[1:])):
            rows[line], fitting = names, [line]
    fitting = [] if source.header is False else fitting
    return max(fitting, key=lambda line: (_filled(rows[line]), line + 1 in rows), default=start)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_footnote(cells: list[str], head: list[list[str]], width: int) -> bool:
    """Whether a last row is text that does not fill the columns, and is no label of the data."""
    first, *rest = filter(None, cells)
    is_ragged = len(cells) != width and width > 2 and sum(map(is_number, rest)) <= 1
    is_label = any(first in row for row in head if _filled(row) == width)
    return (is_ragged or (not rest and width > 1)) and is_text(first) and not is_label
