"""What delimited text and a sheet have in common: rows of cells, numbered by line."""

import re
import statistics
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import Protocol

import pandas as pd

from mcjax.io._numbers import DATE, is_number, mostly

Rows = dict[int, list[str]]  # cells, by line

COMMENT = r"[ \t]*(?:#(?!N/A|DIV/0|VALUE|NUM|REF)|%|//)"  # how one begins


class Cells(Protocol):
    """The rows of a file, before it is known which of them are data. Lines count from 1."""

    comments: dict[int, str]  # by line

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row as text, with its line. Comments are blank or left out."""
        ...

    def row(self, line: int) -> list[str]:
        """The cells on one line as text, also those of a comment."""
        ...

    def frame(self, start: int, head: list[list[str]], convert: bool) -> pd.DataFrame:
        """The rows from line `start` on, indexed by line.

        Args:
            head: The first of these rows.
            convert: Whether columns of plain numbers become numeric. All others are text.
        """
        ...


def first_rows(rows: Iterable[tuple[int, list[str]]]) -> tuple[Rows, int]:
    """The first rows that are not empty, and their usual width; in a tie, that of the later."""
    first = dict(islice(((line, cells) for line, cells in rows if any(cells)), 200))
    return first, statistics.mode([len(cells) for cells in reversed(first.values())] or [0])


def numeric_columns(head: list[list[str]]) -> dict[int, tuple[str, ...]]:
    """By position, the columns of these rows that hold mostly numbers, and not dates."""
    columns = enumerate(zip_longest(*head, fillvalue=""))
    return {
        i: cells
        for i, cells in columns
        if mostly(is_number, cells) and not mostly(DATE.fullmatch, cells)
    }


def unquoted(cell: str) -> str:
    """The cell without its spaces, and without the quotes of ="1" and '1 in spreadsheets."""
    text = cell.strip()
    quoted = text.startswith(("=", "'")) and re.fullmatch(r"=\"(.*)\"|'(.*)'|'([-+.,\d]+)", text)
    return quoted[quoted.lastindex or 0] if quoted else text
