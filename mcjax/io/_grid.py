"""Delimited text or a worksheet as rows of cells, with what stands around the data set aside."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcjax.io._numbers import is_missing, is_number, is_text
from mcjax.io._source import Source

_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference; the last is any white space
_COMMENT = re.compile(r"\s*(#(?!N/A|DIV/0|VALUE|NUM|REF)|%|//)")
_TOTAL = re.compile(r"(grand |row |column )?(totals?|sums?|summe|mean|average)\s*:?", re.IGNORECASE)
_SAMPLE = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Grid:
    """`above` holds the rows before the data: titles, a header, units."""

    source: Source
    separator: str
    above: list[Row]
    rows: list[Row]

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def header(self, wanted: bool | None) -> list[str] | None:
        """Settle which row, if any, names the columns, and say what else is skipped."""
        is_full = lambda row: (
            len(row.cells) == self.width and 2 * sum(map(bool, row.cells)) >= self.width
        )
        filled = [
            row for row in self.above if is_full(row) and (any(row.cells[1:]) or self.width == 1)
        ]
        if wanted is False:
            data = [row for row in filled if not _COMMENT.match(row.cells[0])]
            self.rows, self.above, filled = (
                data + self.rows,
                [r for r in self.above if r not in data],
                [],
            )
        elif wanted and not filled and len(self.rows) > 1:
            filled = [self.rows.pop(0)]
        best = max(filled, key=lambda row: sum(map(bool, row.cells)), default=None)
        if skipped := [row.line for row in self.above if row is not best]:
            self.source.notes.append(f"Skipped {lines(skipped)} above the data.")
        if best is None:
            return None
        self.drop(lambda row: row.cells == best.cells, "a repeated header")
        return [best.cells[0].removeprefix("#").strip(), *best.cells[1:]]

    def drop(self, is_dropped: Any, why: str) -> None:
        if dropped := [row.line for row in self.rows if is_dropped(row)]:
            self.source.notes.append(f"Dropped {lines(dropped)}: {why}.")
            self.rows = [row for row in self.rows if not is_dropped(row)]
        if not self.rows:
            raise self.source.error(f"no row of data is left after dropping those with {why}.")

    def drop_totals(self) -> None:
        sums_up = lambda row: is_total(next(filter(None, row.cells), ""))
        if not any(map(sums_up, self.rows[:-3])):
            self.drop(sums_up, "a total")


def is_total(cell: str) -> bool:
    return bool(_TOTAL.fullmatch(cell))


def lines(numbers: list[int]) -> str:
    listed = ", ".join(map(str, numbers[:6])) + ", ..." * (len(numbers) > 6)
    return f"line {listed}" if len(numbers) == 1 else f"{len(numbers):,} lines ({listed})"


def read_grid(source: Source, separator: str | None, sheet: str | None) -> Grid:
    if source.kind == "xlsx":
        rows, separator = _worksheet(source, sheet), ""
    else:
        rows, separator = _delimited(source, separator)
    rows = [row for row in rows if any(row.cells)]
    comments = [row for row in rows if _COMMENT.match(row.cells[0])]
    rows = [row for row in rows if not _COMMENT.match(row.cells[0])]
    if not rows:
        raise source.error("it holds no data.")
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    regular = [row.cells for row in rows[-_SAMPLE:] if len(row.cells) == width]
    numeric = [i for i, column in enumerate(zip(*regular)) if is_numeric(column)]

    def is_data(row: Row) -> bool:
        cells = [row.cells[i] for i in numeric if i < len(row.cells)]
        if sum(map(bool, row.cells)) == 1 < width:
            return False
        if not numeric:
            return len(row.cells) == width and all(row.cells[:2])
        return any(map(is_number, cells)) and not any(map(is_text, cells))

    first = next((i for i, row in enumerate(rows) if is_data(row)), 0)
    above, rows = rows[:first], rows[first:]
    for row in above[1:]:
        if len(row.cells) == width > 2 and sum(map(is_number, row.cells)) > max(
            len(numeric) / 2, 1
        ):
            first = min(
                first, above.index(row)
            )  # data with a slip in it, which must not pass unseen
    above, rows = above[:first], above[first:] + rows
    if not above and comments and comments[0].line < rows[0].line:  # NumPy comments its header
        line, cells = [row for row in comments if row.line < rows[0].line][-1]
        cells = cells[1:] if cells[0] == "#" and len(cells) > width else cells
        if len(cells) == width and cells[0][:1] != "%" and all(map(is_text, cells[1:])):
            above, comments = [Row(line, cells)], [row for row in comments if row.line != line]
    if comments:
        source.notes.append(f"Skipped the comments on {lines([row.line for row in comments])}.")
    return _squared(Grid(source, separator, above, rows), width)


def is_numeric(column: Iterable[str]) -> bool:
    """Whether most of the cells that are not missing hold numbers."""
    present = [cell for cell in column if not is_missing(cell)]
    return 2 * sum(map(is_number, present)) >= len(present) > 0


def _squared(grid: Grid, width: int) -> Grid:
    """Give all rows one width, and drop the columns that are empty throughout."""
    if grid.above:
        head = grid.above[-1].cells
        if len(head) == width - 1 and all(head) and (width > 2 or len(grid.rows) == 1):
            head.insert(0, "")  # the header has no cell above the row names
        elif (
            len(head) > width
            and grid.separator != " "
            and any(len(r.cells) == len(head) for r in grid.rows)
        ):
            width = len(head)
    while len(grid.rows) > 1 and _is_footnote(grid.rows[-1], width):
        grid.source.notes.append(f"Skipped line {grid.rows.pop().line} below the data.")
    for line, cells in grid.rows:
        if any(cells[width:]) or (len(cells) < width and grid.separator == " "):
            raise grid.source.error(
                f"line {line} has {len(cells)} cells where most have {width}. Correct it, or quote "
                "cells that contain the separator, or name that with --separator."
            )
    for _, cells in (*grid.above, *grid.rows):
        cells += [""] * (width - len(cells))
        if not any(cells[width:]):
            del cells[width:]
    heads = [row for row in grid.above if len(row.cells) == width and sum(map(bool, row.cells)) > 1]
    used = [i for i in range(width) if any(row.cells[i] for row in (*grid.rows, *heads))]
    if len(used) < width:
        for _, cells in (*grid.above, *grid.rows):
            cells[:width] = [cells[i] for i in used]
    return grid


def _is_footnote(row: Row, width: int) -> bool:
    filled = list(filter(None, row.cells))
    is_ragged = len(row.cells) != width and width > 2 and is_text(filled[0])
    return (len(filled) == 1 < width and is_text(filled[0])) or (
        is_ragged and sum(map(is_number, filled)) <= 1
    )


def _split(text: str, separator: str) -> Iterator[Row]:
    if separator == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text).replace("\t", " ")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield Row(reader.line_num, [_unquoted(cell.strip()) for cell in cells])


def _unquoted(cell: str) -> str:
    """Spreadsheets keep numbers as text by writing ="1" or '1."""
    if cell[:1] not in "='" or not cell:
        return cell
    quoted = re.fullmatch(r"=\"(.*)\"|'(.*)'|'([-+.,\d]+)", cell)
    return quoted[quoted.lastindex or 0] if quoted else cell


def _delimited(source: Source, separator: str | None) -> tuple[list[Row], str]:
    text = source.text
    if text.lstrip()[:1] in ("{", "<") and re.match(r"\s*(\{\s*\"|<[?!a-zA-Z][^>]*>\s*<)", text):
        raise source.error("it looks like JSON, XML or HTML. Save it as .csv.")
    if declared := re.match(r'"?sep=(.)"?[ \t]*(?=\n)', text):
        separator, text = separator or declared[1], text[declared.end() :]
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator is not None and len(separator) != 1:
        raise source.error(f"the separator must be one character, tab or space; got {separator!r}.")
    with source.parsing("delimited text"):
        if separator is None:
            kept = [
                line
                for line in text[: 2**20].split("\n")
                if line.strip() and not _COMMENT.match(line)
            ]
            sample = "\n".join(kept[:_SAMPLE])
            separator = max(_SEPARATORS, key=lambda each: _fit(sample, each))
        rows = list(_split(text, separator))
    if unclosed := next(
        (row for row in rows if any(c.count("\n") > 5 for c in row.cells[-1:])), None
    ):
        raise source.error(f"a quotation mark is still open on line {unclosed.line}. Close it.")
    return rows, separator


def _fit(sample: str, separator: str) -> tuple[bool, float]:
    """How well a separator does: most rows are equally wide, and few cells hold another."""
    rows = [row.cells for row in _split(sample, separator) if any(row.cells)]
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (0, 1)
    cells = [cell for row in rows if len(row) == width for cell in row]
    is_clean = lambda cell: is_number(cell) or not re.search(r"[\t;|]|\d[ ,]|,$", cell)
    clean = sum(map(is_clean, cells)) / max(len(cells), 1)
    return width > 1, round(count / max(len(rows), 1) * (1 + clean) - 0.2 * (separator == " "), 1)


def _worksheet(source: Source, sheet: str | None) -> list[Row]:
    import openpyxl

    with source.parsing("a workbook"):
        book = openpyxl.load_workbook(io.BytesIO(source.content), read_only=True, data_only=True)
        sheets = {}
        for page in book.worksheets:
            page.reset_dimensions()  # pyright: ignore[reportAttributeAccessIssue]
            rows = [Row(i, list(map(_cell, row))) for i, row in enumerate(page.values, 1) if row]
            if rows := [row for row in rows if any(row.cells)]:
                width = max(len(row.cells) for row in rows)
                sheets[page.title] = [
                    Row(i, cells + [""] * (width - len(cells))) for i, cells in rows
                ]
    if sheet is None and len(sheets) == 1:
        return next(iter(sheets.values()))
    if sheet not in sheets:
        raise source.error(f"the sheets with data are {list(sheets)}. Choose one with --sheet.")
    return sheets[sheet]


def _cell(value: Any) -> str:
    if isinstance(value, float):  # an exponent keeps 1.234 from looking like a thousand
        return str(int(value)) if value.is_integer() else f"{value:.17e}"
    return "" if value is None else str(value).strip()
