"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable

from mcjax.io._source import Source

_BLANKS = ("", "?", "-", "--", "–", "—", ".", "\\n")
MISSING = {*_BLANKS, "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "nil", "missing", "#n/a"}
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_TIDY = str.maketrans(
    {"−": "-", "–": "-", "’": " ", "'": " ", "\xa0": " ", "\u202f": " ", "\u2009": " "}
    | dict.fromkeys("$€£¥")
)
_EXPONENT = r"([eE][+-]?\d+)?"
_BODIES = {
    ".": re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d\d)*([, ]\d{3})+)(\.\d*)?|\.\d+)" + _EXPONENT),
    ",": re.compile(r"[+-]?((\d+|[1-9]\d{0,2}([. ]\d{3})+)(,\d+)?|,\d+)" + _EXPONENT),
}


def parse(cell: str, decimal: str) -> float | None:
    """The number in a cell under the given decimal mark. A percentage counts as hundredths."""
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    cell = cell.translate(_TIDY).strip()
    if cell.count("/") == 1:
        top, bottom = (parse(part.strip(), decimal) for part in cell.split("/"))
        return top / bottom if top is not None and bottom else None
    if cell[:1] == "(" and cell[-1:] == ")":
        cell = f"-{cell[1:-1].strip()}"
    cell, scale = (cell[:-1].strip(), 100) if cell.endswith("%") else (cell, 1)
    cell = f"-{cell[:-1]}" if cell.endswith("-") else cell
    if not _BODIES[decimal].fullmatch(cell):
        return None
    return float(re.sub(rf"[^\d\{decimal}eE+-]", "", cell).replace(",", ".")) / scale


def is_number(cell: str) -> bool:
    return parse(cell, ".") is not None or parse(cell, ",") is not None


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def is_text(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell))


def decimal_mark(source: Source, cells: Iterable[str], separator: str, given: str | None) -> str:
    """The mark that the cells prove. 1,234 and 1.234 prove nothing."""
    if given is not None:
        return given
    proofs, doubtful = {}, None
    for cell in cells:
        if "," in cell or ("." in cell and "." not in proofs):
            point, comma = parse(cell, "."), parse(cell, ",")
            if (point is None) != (comma is None):
                proofs.setdefault("," if point is None else ".", cell)
            elif point is not None and ("," in cell or separator == ";"):
                doubtful = cell
    mend = "Settle it with --decimal . or --decimal , (in Python, decimal=)."
    if len(proofs) == 2:
        raise source.error(
            f"it has both {proofs['.']!r} and {proofs[',']!r}. Use one decimal mark."
        )
    if doubtful and not proofs:
        raise source.error(f"{doubtful!r} may have a decimal mark or a thousands mark. {mend}")
    if "," in proofs:
        source.notes.append("Read commas as decimal marks.")
    return next(iter(proofs), ".")


def number(source: Source, cell: str, decimal: str, place: str) -> float:
    """A cell's finite number, or NaN if it is missing."""
    value = parse(cell, decimal)
    if value is None and is_missing(cell):
        return math.nan
    if value is None or not math.isfinite(value):
        raise source.error(
            f"{place} holds {cell[:40]!r}, which is no finite number. Correct or empty it."
        )
    return value
