"""The data in delimited text, a worksheet or Parquet, without what stands around it.

The first rows show the layout. pandas then reads the data, from its first line on.
"""

import csv
import io
import operator
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress, islice, zip_longest
from typing import Any

import pandas as pd

from mcjax.io._numbers import DATE, is_number, is_text, mostly, settle_decimal
from mcjax.io._source import Source

Rows = dict[int, list[str]]  # cells, by line

TOTAL = re.compile(r"(?i)(grand |row |column )?(totals?|sums?|summe|mean|average|(?-i:All))\s*:?")
_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference; the last is any white space
_REMARK = r"[ \t]*(?:#(?!N/A|DIV/0|VALUE|NUM|REF)|%|//)"
# A quoted cell is matched only to be passed over, unless it is a remark alone in its row.
_COMMENT_OR_QUOTED = re.compile(
    rf'\n({_REMARK}.*|"{_REMARK}[^"\n]*"[",;\t]*(?=\n))|"(?<=[\s,;|]")[^"]*(?:""[^"]*)*"'
)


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

    def settle_header(self, *, is_evident: bool, is_doubtful: bool = False) -> None:
        """The flag decides, or else what the reader sees in `top`."""
        header = self.source.header
        if header is None and is_doubtful:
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
    """All cells are text, unless `convert` lets pandas make plain numbers numeric."""
    text, comments = _text(source)
    rows, width = _first_rows(text, source.separator)
    if not rows:
        raise source.error("it holds no data: it is empty, or every line begins with #, % or //.")
    rows, width = _without_trailing_separators(rows, width)
    start = _start_of_data(rows, width, source.header)
    top = _top_row(source, rows, comments, start, width)
    source.note_lines("Skipped the comments on {}.", [n for n in comments if n != top])
    skipped = {line: cells for line, cells in rows.items() if top != line < start}
    source.note_lines("Skipped {} above the data.", sorted(skipped))
    width = max(width, len(rows[top]))  # rows may leave out their last, empty cells
    head = [cells for line, cells in rows.items() if line >= start]

    def cells_on(line: int) -> list[str]:
        return next(_split(text.split("\n", line)[-1], source.separator))[1]

    body = _frame(source, text, start, head, convert)
    filled = pd.DataFrame({i: _is_filled(body[i]) for i in body})
    filled = filled.loc[filled.any(axis=1)]
    while len(filled) > 1 and filled.iloc[-1].sum() != width:
        if not _is_footnote(last := cells_on(filled.index[-1]), head, width):
            break
        skipped[filled.index[-1]] = last
        source.notes.append(f"Skipped line {filled.index[-1]} below the data.")
        filled = filled.iloc[:-1]
    is_short = ~filled[width - 1] & (source.separator == " ")
    for line in filled.index[is_short | filled.iloc[:, width:].any(axis=1)]:
        if (count := len(cells_on(line))) != width:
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


def _text(source: Source) -> tuple[str, dict[int, str]]:
    """The text with an empty line 0 and its comments blanked, and those. Settles the separator."""
    text = f"\n{source.text if source.kind == 'text' else _as_csv(source)}\n"
    if re.match(r"\s*(\{\s*\"|<[?!a-zA-Z][^>]*>\s*<)", text):
        raise source.error("it looks like JSON, XML or HTML. Save it as .csv.")
    if declared := re.match(r'\n"?sep=(.)"?[ \t]*(?=\n)', text):
        source.separator = source.separator or declared[1]
        text = "\n" + text[declared.end() :]
    comments = {}
    if "#" in text or "%" in text or ("/" in text and "//" in text):  # one letter is found faster
        written = text.split("\n")
        text = _COMMENT_OR_QUOTED.sub(lambda found: "\n" if found[1] else found[0], text)
        changed = compress(enumerate(written), map(operator.ne, written, text.split("\n")))
        comments = {line: f"{comment}\n" for line, comment in changed}
    given = source.separator
    with source.parsing("delimited text, whose separator is one character, tab or space"):
        source.separator = max([given] if given else _SEPARATORS, key=lambda s: _fit(text, s))
    return text, comments


def _as_csv(source: Source) -> str:
    source.separator = ","
    with source.parsing(source.kind) as stream:
        if source.kind == "parquet":
            frame = pd.read_parquet(stream)
            source.header = True
            has_labels = frame.index.names != [None] or frame.index.dtype.kind != "i"
            return frame.to_csv(index=has_labels, float_format="%.17e", quoting=csv.QUOTE_ALL)
        book = pd.read_excel(stream, None, header=None, dtype=object, na_filter=False)
    sheets = [name for name in book if not book[name].empty]
    sheet = sheets[0] if source.sheet is None and len(sheets) == 1 else source.sheet
    if sheet not in sheets:
        raise source.error(f"the sheets with data are {sheets}. Choose one with --sheet.")
    # Only a formula's error comes as NaN. An exponent keeps 1.234 from looking like a thousand.
    cells = book[sheet].fillna("#N/A").map(lambda x: f"{x:.17e}" if type(x) is float else str(x))
    return cells.to_csv(header=False, index=False, quoting=csv.QUOTE_ALL)


def _split(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the position of its first line, since a quoted cell may run on."""
    lines = (found[0] for found in re.finditer(r".*\n", text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    first = 0
    for cells in reader:
        yield first, list(map(_unquoted, cells))
        first = reader.line_num


def _unquoted(cell: str) -> str:
    """Spreadsheets keep numbers as text by writing ="1" or '1."""
    text = cell.strip()
    quoted = text.startswith(("=", "'")) and re.fullmatch(r"=\"(.*)\"|'(.*)'|'([-+.,\d]+)", text)
    return quoted[quoted.lastindex or 0] if quoted else text


def _first_rows(text: str, separator: str) -> tuple[Rows, int]:
    """The first rows that are not empty, and their usual width; in a tie, that of the later."""
    rows = dict(islice(((n, cells) for n, cells in _split(text, separator) if any(cells)), 200))
    return rows, statistics.mode([len(cells) for cells in reversed(rows.values())] or [0])


def _fit(text: str, separator: str) -> tuple[bool, float]:
    """How well a separator does: most rows are equally wide, and few cells hold another."""
    rows, width = _first_rows(text, separator)
    cells = [cell for row in rows.values() if len(row) == width > 1 for cell in row]
    mixed = [c for c in cells if re.search(r"[\t;|]|\d[ ,]|,$", c) and not is_number(c)]
    score = (2 * len(cells) - len(mixed)) / max(width * len(rows), 1)
    return width > 1, round(score - 0.2 * (separator == " "), 1)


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
    """The first line with numbers in the numeric columns, or with data that has a flaw."""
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
        # A flaw must not pass unseen, as a row of units does.
        recurs = any(is_text(cell) and labels.count(cell) > 1 for cell in set(cells) - {*values})
        has_flaw = follows_a_header and (2 * numbers >= len(numeric) or recurs)
        is_flawed_data = is_full and (has_flaw or not numeric or header is False)
        names_rows = line not in regular and cells == list(columns[0])  # as R heads a square
        if is_flawed_data or (is_clean and not names_rows) or _begins_a_square(rows, line, width):
            return line
        follows_a_header |= is_full and any(cells[1:])
    return next(reversed(rows))


def _begins_a_square(rows: Rows, start: int, width: int) -> bool:
    """As a row such as 1,, does, which is too empty to show by itself that it is data."""
    square = [cells for line, cells in rows.items() if line >= start]
    is_square = len(square) == width and all(len(cells) == width for cells in square)
    return is_square and not any(map(is_text, chain.from_iterable(square)))


def _top_row(source: Source, rows: Rows, comments: dict[int, str], start: int, width: int) -> int:
    """The line of the fullest row above the data, or of NumPy's commented header, or `start`."""
    above = [line for line in rows if line < start]
    head = [rows[line] for line in rows if line >= start]
    has_row_names = len({cells[0] for cells in head}) == len(head)
    last = rows.get(max(set(range(start)) - set(comments)), [])
    if len(last) == _filled(last) == width - 1 > 1 and has_row_names:
        last.insert(0, "")  # R writes no cell above the row names
    widths = {width} if source.separator == " " else set(map(len, head))
    least = max(map(_filled, head)) / 2
    fitting = [line for line in above if len(rows[line]) in widths and _filled(rows[line]) >= least]
    fitting = [line for line in fitting if width == 1 or any(rows[line][1:])]
    if not fitting and (line := max((n for n in comments if n < start), default=0)):
        _, (first, *rest) = next(_split(comments[line], source.separator))
        is_apart = first == "#" and (len(rest) == width or source.separator == " ")
        names = rest if is_apart else [first.lstrip("# "), *rest]
        if len(names) == width and first not in ("%", "//") and all(map(is_text, names[1:])):
            rows[line], fitting = names, [line]
    fitting = [] if source.header is False else fitting
    return max(fitting, key=lambda line: (_filled(rows[line]), line + 1 in rows), default=start)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _frame(
    source: Source, text: str, start: int, head: list[list[str]], convert: bool
) -> pd.DataFrame:
    """The rows by line from `start` on, with two spare columns that show a row too long."""
    columns = list(zip_longest(*head, fillvalue=""))
    places = range(len(columns) + 2)
    plain = [i for i, cells in enumerate(columns) if convert and mostly(is_number, cells)]
    plain = [i for i in plain if not mostly(DATE.fullmatch, columns[i])]
    settle_decimal(source, chain.from_iterable(columns[i] for i in plain))
    may_have_commas = source.separator == ";" or ('"' if source.separator == "," else ",") in text
    if source.decimal is None and may_have_commas and re.search(r"\.\d", text):
        plain = []  # a later row may show that 1.234 is a thousand
    written = set(places[:-2]) - set(plain)
    # pandas is fastest on text that it recognises by itself.
    worded = {i for i in written if convert and any(map(_is_word, columns[i]))}
    text = text.split("\n", start)[-1]
    with source.parsing("delimited text, perhaps for a quotation mark left open"):
        frame = pd.read_csv(
            io.BytesIO(f"{source.separator.join(map(str, places))}\n{text}".encode()),
            sep=r"\s+" if source.separator == " " else source.separator,
            usecols=places,
            index_col=False,
            dtype={str(i): object for i in written - worded},
            decimal=source.decimal or ".",
            na_values={str(i): [""] for i in (*plain, *places[-2:])},
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        ).set_axis(places, axis=1)
    if '"' in text and len(frame) < text.count("\n"):
        source.notes.append("Some quoted cells run over several lines.")
        frame.index = [line for line, _ in _split(text, source.separator)]
    has_quotes = "'" in text or "=" in text
    for i in frame.select_dtypes(exclude="number"):
        cells = frame[i] if i in written else frame[i].astype(object).fillna("").map(str)
        if i in worded and not has_quotes:
            frame[i] = cells.str.strip()
        else:
            tidied = map(_unquoted if has_quotes else str.strip, cells.tolist())
            frame[i] = pd.Series(tidied, frame.index, dtype=object)
    return frame.set_axis(frame.index + start)


def _is_word(cell: str) -> bool:
    """Whether it is text that pandas takes for no number and no truth value."""
    return is_text(cell) and not re.fullmatch(r"(?i)true|false|[-+]?(inf(inity)?|nan)", cell)


def _is_footnote(cells: list[str], head: list[list[str]], width: int) -> bool:
    first, *rest = filter(None, cells)
    is_ragged = len(cells) != width and width > 2 and sum(map(is_number, rest)) <= 1
    is_label = any(first in row for row in head if _filled(row) == width)
    return (is_ragged or (not rest and width > 1)) and is_text(first) and not is_label
