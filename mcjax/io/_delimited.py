"""Delimited text: finding the separator and the comments, and having pandas read the rows."""

import csv
import io
import operator
import re
from collections.abc import Iterator
from itertools import chain, compress, zip_longest

import pandas as pd

from mcjax.io._cells import COMMENT, first_rows, numeric_columns, unquoted
from mcjax.io._numbers import is_number, is_text, settle_decimal
from mcjax.io._source import Source

_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference; the last is any white space
# A quoted cell is matched only to be passed over, unless it is a comment alone in its row.
_COMMENT_OR_QUOTED = re.compile(
    rf'\n({COMMENT}.*|"{COMMENT}[^"\n]*"[",;\t]*(?=\n))|"(?<=[\s,;|]")[^"]*(?:""[^"]*)*"'
)


class DelimitedText:
    """The `Cells` of a text. Making them sets the source's separator."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._text, self.comments = _without_comments(source)
        candidates = [source.separator] if source.separator else _SEPARATORS
        with source.parsing("delimited text, whose separator is one character, tab or space"):
            source.separator = max(candidates, key=lambda each: _fit(self._text, each))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        return _split(self._text, self._source.separator)

    def row(self, line: int) -> list[str]:
        text = self.comments.get(line) or self._text.split("\n", line)[-1]
        _, cells = next(_split(text, self._source.separator))
        return cells

    def frame(self, start: int, head: list[list[str]], convert: bool) -> pd.DataFrame:
        return _frame(self._source, self._text, start, head, convert)


def _without_comments(source: Source) -> tuple[str, dict[int, str]]:
    """The text with an empty line 0 and its comments blanked, and the comments by line."""
    text = f"\n{source.text}\n"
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
    return text, comments


def _split(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the position of its first line, since a quoted cell may run on."""
    lines = (found[0] for found in re.finditer(r".*\n", text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    first = 0
    for cells in reader:
        yield first, list(map(unquoted, cells))
        first = reader.line_num


def _fit(text: str, separator: str) -> tuple[bool, float]:
    """How well a separator does: most rows are equally wide, and few cells hold another."""
    rows, width = first_rows(_split(text, separator))
    cells = [cell for row in rows.values() if len(row) == width > 1 for cell in row]
    mixed = [c for c in cells if re.search(r"[\t;|]|\d[ ,]|,$", c) and not is_number(c)]
    score = (2 * len(cells) - len(mixed)) / max(width * len(rows), 1)
    return width > 1, round(score - 0.2 * (separator == " "), 1)


def _frame(
    source: Source, text: str, start: int, head: list[list[str]], convert: bool
) -> pd.DataFrame:
    """The rows by line from `start` on, with two spare columns that show a row too long."""
    columns = list(zip_longest(*head, fillvalue=""))
    places = range(len(columns) + 2)
    plain = numeric_columns(head) if convert else {}
    settle_decimal(source, chain.from_iterable(plain.values()))
    may_have_commas = source.separator == ";" or ('"' if source.separator == "," else ",") in text
    if source.decimal is None and may_have_commas and re.search(r"\.\d", text):
        plain = {}  # a later row may show that 1.234 is a thousand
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
            tidied = map(unquoted if has_quotes else str.strip, cells.tolist())
            frame[i] = pd.Series(tidied, frame.index, dtype=object)
    return frame.set_axis(frame.index + start)


def _is_word(cell: str) -> bool:
    """Whether it is text that pandas takes for no number and no truth value."""
    return is_text(cell) and not re.fullmatch(r"(?i)true|false|[-+]?(inf(inity)?|nan)", cell)
