"""What people write around a number: decimal commas, thousands, currencies, percent, fractions."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from mcjax._util import checks
from mcjax.io._source import Source

BLANKS = {"", "-", "–", "—", "."}  # which in a matrix stand for 0
_UNKNOWN = {"?", "--", "\\n", "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "nil", "missing"}
_MISSING = {*BLANKS, *_UNKNOWN, "#n/a"}
_TYPOGRAPHY = str.maketrans("−–．’'\xa0\u202f\u2009", "--.     ", "$€£¥")
_EXPONENT = r"([eE][+-]?\d+|[dD][+-]\d\d)?"
_SPELLINGS = {
    ".": re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d\d)*([, ]\d{3})+)(\.\d*)?|\.\d+)" + _EXPONENT),
    ",": re.compile(r"[+-]?((\d+|[1-9]\d{0,2}([. ]\d{3})+)(,\d+)?|,\d+)" + _EXPONENT),
}
_TO_PYTHON = {".": str.maketrans("dD", "ee", ", "), ",": str.maketrans("dD,", "ee.", ". ")}
_YEAR = r"(1[5-9]|20)\d\d"
_DATE_FORMS = (
    rf"([0-4]?\d|5[0-3]) ?/ ?{_YEAR}",  # a month or a week
    rf"{_YEAR} ?/ ?\d+",
    rf"(0?[1-9]|1[0-2])\.{_YEAR}",
    r"\d\d?/\d\d?",
)
DATE = re.compile("|".join(_DATE_FORMS))
_PADDING = re.compile(r"(^|/ ?)0[1-9]")
_YEAR_BY_A_SLASH = re.compile(r"/ ?\d{4}|\d{4} ?/")


def parse(cell: str, mark: str) -> float | None:
    """The number in a cell under the given decimal mark. A percentage counts as hundredths."""
    cell = cell.translate(_TYPOGRAPHY).strip()
    if cell.count("/") == 1:
        top, bottom = (parse(part, mark) for part in cell.split("/"))
        return top / bottom if top is not None and bottom else None
    cell = re.sub(r"\(\s*(.*?)\s*\)|(.*)-", r"-\1\2", cell) if cell[-1:] in ")-" else cell
    scale = 100 if cell.endswith("%") else 1
    cell = cell.removesuffix("%").strip()
    is_valid = _SPELLINGS[mark].fullmatch(cell)
    return float(cell.translate(_TO_PYTHON[mark])) / scale if is_valid else None


def is_number(cell: str) -> bool:
    return parse(cell, ".") is not None or parse(cell, ",") is not None


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_text(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell))


def mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    """Whether half of the cells that are not missing pass the test, judged by 500 or so."""
    filled = cells if all(cells) else list(filter(None, cells))
    sample = [cell for cell in filled[:: len(filled) // 500 + 1] if not is_missing(cell)]
    passing = set(filter(test, set(sample)))
    return 2 * sum(cell in passing for cell in sample) >= len(sample) > 0


def may_be_dates(cells: Sequence[str]) -> bool:
    """Whether one form of date fits all. A single 1/1024 shows that 1/16 is a fraction."""
    if not mostly(DATE.fullmatch, cells):
        return False
    numbers = [cell for cell in set(cells) if is_number(cell) and not cell.isdecimal()]
    return any(all(re.fullmatch(form, cell) for cell in numbers) for form in _DATE_FORMS)


def are_dates(cells: Sequence[str]) -> bool:
    """Whether the cells must be dates, as 1/2020 and 01.2020 must. 1/2 and 10.2019 need not."""
    dates = set(filter(DATE.fullmatch, cells)) if mostly(DATE.fullmatch, cells) else ()
    if any(map(_PADDING.search, dates)):
        return True
    return any(map(_YEAR_BY_A_SLASH.search, dates)) and may_be_dates(cells)


def settle_decimal(source: Source, cells: Iterable[str]) -> str | None:
    """Set the source's decimal mark if the cells prove it. If they are ambiguous, say why."""
    proofs = {}
    ambiguous = None
    for cell in () if source.decimal else cells:
        if "," in cell or ("." in cell and "." not in proofs):
            marks = [mark for mark in ".," if parse(cell, mark) is not None]
            if len(marks) == 1:
                proofs.setdefault(marks[0], cell)
            elif marks and ("," in cell or source.separator == ";"):
                ambiguous = cell
    if len(proofs) == 2:
        return f"it has both {proofs['.']!r} and {proofs[',']!r}. Use one decimal mark."
    if "," in proofs:
        source.notes.append("Read commas as decimal marks.")
    source.decimal = next(iter(proofs), source.decimal)
    if ambiguous and not proofs:
        return f"{ambiguous!r} may have a decimal or a thousands mark. Say --decimal . or ,"
    return None


def read_numbers(source: Source, frame: pd.DataFrame, place: str = "line {0}") -> np.ndarray:
    """Finite numbers, and NaN for the missing. `place` formats a bad cell's row and column."""
    is_written = np.array([dtype.kind == "O" for dtype in frame.dtypes], bool)
    codes, cells = pd.factorize(frame.loc[:, is_written].to_numpy(object).ravel())
    if ambiguity := settle_decimal(source, cells):
        raise source.error(ambiguity)
    parsed = [math.nan if is_missing(c) else parse(c, source.decimal or ".") for c in cells]
    numbers = np.array([math.inf if number is None else number for number in parsed])
    values = np.empty(frame.shape, order="F")
    values[:, is_written] = numbers[codes].reshape(len(frame), is_written.sum())
    values[:, ~is_written] = checks.real_array(source.name, frame.loc[:, ~is_written])
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        where = place.format(frame.index[row], frame.columns[column])
        cell = str(frame.iat[row, column])[:40]
        raise source.error(f"{where} holds {cell!r}, which is no finite number. Correct it.")
    return values
