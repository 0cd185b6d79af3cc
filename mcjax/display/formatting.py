"""Numbers, tables and remarks as plain text, for whatever shows itself to a reader."""

import io
import math
import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import rich.table

UNRESOLVED = "unresolved"
DIGITS = 4
_MOST_DIGITS = 13  # a difference beyond them is rounding
_WIDEST = 100
_NARROWEST = 80
_WIDEST_LABEL = 32
_FOLDED = ("name", "prose")  # the kinds of column whose cells may take several lines
_NARROWEST_FOLD = 10
_GUTTER = 2
_RULE_BELOW_HEADINGS = "    \n    \n -- \n    \n    \n    \n    \n    \n"  # as rich draws a box

Remark = tuple[str, str]  # a label and its text


class Column(NamedTuple):
    """A table's column. An interval belongs to the number in the column before it."""

    heading: str
    kind: Literal["word", "name", "number", "interval", "prose"] = "number"


GUARANTEED = Column("plain runs guarantee")  # beside a number from splitting


@dataclass(frozen=True)
class Table:
    """Rows of plain text."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]

    def without_empty_columns(self) -> "Table":
        filled = [any(row[place] for row in self.rows) for place in range(len(self.columns))]
        columns = [column for column, is_filled in zip(self.columns, filled) if is_filled]
        rows = [[cell for cell, is_filled in zip(row, filled) if is_filled] for row in self.rows]
        return Table(columns, rows)


def number(value: float, digits: int = DIGITS) -> str:
    """NaN is a value that the runs do not resolve."""
    return UNRESOLVED if math.isnan(value) else f"{value:.{digits}g}"


def level(level: float) -> str:
    """A quantile's level in six digits, as far as they tell it from 1."""
    return f"{level:g}" if level <= 0.999999 else f"{level:.15g}"


def interval(low: float, high: float, digits: int = DIGITS) -> str:
    """Nothing for an exact value, or if neither limit is known."""
    low = -math.inf if math.isnan(low) else low
    high = math.inf if math.isnan(high) else high
    if low == high or (math.isinf(low) and math.isinf(high)):
        return ""
    return f"[{low:.{digits}g}, {high:.{digits}g}]"


def upper_limit(high: float | None, digits: int = DIGITS) -> str:
    """An upper limit as text; empty for None."""
    if high is None:
        return ""
    return "no limit" if high == math.inf else f"<= {high:.{digits}g}"


def estimate(value: float, low: float, high: float) -> str:
    """A value, followed by its interval if it has one."""
    digits = digits_to_tell_apart(low, high)
    return f"{number(value, digits)} {interval(low, high, digits)}".strip()


def digits_to_tell_apart(one: float, other: float) -> int:
    """The usual number of digits, or more where rounding would distort the numbers' difference."""
    difference = abs(float(one) - float(other))
    if not 0 < difference < math.inf:
        return DIGITS
    needed = 1 + math.ceil(math.log10(max(abs(one), abs(other)) / difference))
    return max(needed, DIGITS) if needed <= _MOST_DIGITS else DIGITS


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def one_line(text: str) -> str:
    """The text without line breaks, and without the codes that would steer a terminal."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def paragraphs(*parts: str) -> str:
    """The parts that are not empty, with an empty line between them."""
    return "\n\n".join(filter(None, parts))


def prose(text: str) -> str:
    """The text in lines that fit."""
    from rich.text import Text

    return _rendered(Text(one_line(text)))


def table_text(table: Table) -> str:
    """The table in the terminal's width, for which it is narrowed as far as need be."""
    if not table.rows:
        return ""
    columns = [column._replace(heading=one_line(column.heading)) for column in table.columns]
    table = Table(columns, [[one_line(cell) for cell in row] for row in table.rows])
    for narrow in (_stack_headings, _stack_intervals):
        if not _fits(table):
            table = narrow(table)
    drawn = _rich_table(table, gutter=_GUTTER if _fits(table) else 1)
    return _rendered(drawn, least_width=_least_width(table))


def remarks_text(remarks: Iterable[Remark], *, a_line_each: bool = False) -> str:
    """Labels on the left and their texts on the right, which `a_line_each` cuts short."""
    import rich.table
    from rich.text import Text

    remarks = [(one_line(label), one_line(text)) for label, text in remarks]
    if not remarks:
        return ""
    label_width = min(max(len(label) for label, _ in remarks), _WIDEST_LABEL)
    text_width = _width() - label_width - _GUTTER
    grid = rich.table.Table.grid(padding=(0, _GUTTER, 0, 0))
    grid.add_column(max_width=label_width, overflow="fold")
    grid.add_column(max_width=text_width, overflow="fold")
    for label, text in remarks:
        shown = textwrap.shorten(text, text_width, placeholder=" ...") if a_line_each else text
        grid.add_row(Text(label), Text(shown))
    return _rendered(grid)


def notes_text(notes: Iterable[str]) -> str:
    return remarks_text(("Note:", note) for note in notes)


def _widths(table: Table) -> list[int]:
    from rich.cells import cell_len

    headings = [column.heading for column in table.columns]
    return [
        max(map(cell_len, "\n".join(cells).split("\n"))) for cells in zip(headings, *table.rows)
    ]


def _least_width(table: Table) -> int:
    """The least width at which no number is cut short. It is better to overrun the terminal."""
    return sum(
        1 + (min(width, _NARROWEST_FOLD) if column.kind in _FOLDED else width)
        for column, width in zip(table.columns, _widths(table))
    )


def _fits(table: Table) -> bool:
    widths = _widths(table)
    return sum(widths) + _GUTTER * (len(widths) - 1) <= _width()


def _stack_headings(table: Table) -> Table:
    """The table with the last word of each heading on a line of its own."""
    columns = [Column("\n".join(heading.rsplit(" ", 1)), kind) for heading, kind in table.columns]
    return Table(columns, table.rows)


def _stack_intervals(table: Table) -> Table:
    """The table with each interval below its number."""
    columns: list[Column] = []
    stacks: list[Sequence[str]] = []
    for column, cells in zip(table.columns, zip(*table.rows)):
        if column.kind == "interval":
            columns[-1] = Column(f"{columns[-1].heading}\n[{column.heading}]")
            stacks[-1] = ["\n".join(pair).strip() for pair in zip(stacks[-1], cells)]
        else:
            columns.append(column)
            stacks.append(cells)
    return Table(columns, list(zip(*stacks)))


def _rich_table(table: Table, gutter: int) -> "rich.table.Table":
    import rich.box
    import rich.table
    from rich.text import Text

    box = rich.box.Box(_RULE_BELOW_HEADINGS, ascii=True)
    padding = (0, gutter - 1, 0, 0)  # the box has a space between its columns
    drawn = rich.table.Table(box=box, show_edge=False, pad_edge=False, padding=padding)
    for heading, kind in table.columns:
        drawn.add_column(
            Text(heading),
            justify="right" if kind == "number" else "left",
            no_wrap=kind not in _FOLDED,
            overflow="fold",
        )
    for row in table.rows:
        drawn.add_row(*map(Text, row))  # a string would be read as markup
    return drawn


def _rendered(content: object, least_width: int = 0) -> str:
    from rich.console import Console

    text = io.StringIO()
    console = Console(
        file=text,
        width=max(_width(), least_width),
        color_system=None,
        force_jupyter=False,
        force_terminal=False,
    )
    console.print(content)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _width() -> int:
    columns = shutil.get_terminal_size(fallback=(_WIDEST, 24)).columns
    return min(max(columns, _NARROWEST), _WIDEST)
