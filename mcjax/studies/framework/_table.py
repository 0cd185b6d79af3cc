"""The table of a report: its columns and the order of its rows, in whatever form it is shown."""

import math
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from mcjax.display import formatting
from mcjax.display.formatting import Column, Table
from mcjax.stats import Finding, Verdict, digits_of

if TYPE_CHECKING:
    import pandas

Findings = Mapping[str, Finding]

# What a reader most needs to know comes first. None is a measurement that tests no claim.
ORDER = (
    Verdict.VIOLATED,
    Verdict.INCONCLUSIVE,
    Verdict.NOT_REFUTED,
    Verdict.HOLDS,
    Verdict.VACUOUS,
    None,
    Verdict.NOT_APPLICABLE,
)
_SOURCE = re.compile(r"\(Theorem (\d+\.\d+)[^:]* of the PL paper")  # as a detail may open


class _Shown(NamedTuple):
    """A column, the fields of a finding that it holds, and its text for a named finding."""

    column: Column
    fields: tuple[str, ...]
    text: Callable[[str, Finding], str]


def label(name: str, finding: Finding) -> str:
    """The name, and the main text's number for a theorem that is named after an appendix."""
    number = main_number(name, finding)
    return f"{name} (= {number})" if number else name


def main_number(name: str, finding: Finding) -> str | None:
    """The number in the paper's main text, for a theorem that is named after an appendix."""
    source = _SOURCE.match(finding.detail)
    return source[1] if source and re.fullmatch(r"Theorem [A-Z]\.\d+", name) else None


def _verdict(name: str, finding: Finding) -> str:
    return str(finding.verdict or "")


def _value(name: str, finding: Finding) -> str:
    return formatting.number(finding.value, digits_of(finding))


def _interval(name: str, finding: Finding) -> str:
    return formatting.interval(finding.low, finding.high, digits_of(finding))


def _guarantee(name: str, finding: Finding) -> str:
    return formatting.upper_limit(finding.plain_high)


def _looseness(name: str, finding: Finding) -> str:
    """A route that splitting missed would make the bound less loose."""
    text = factor(finding.looseness)
    return f"<= {text}" if text and finding.plain_high is not None else text


def _bound(name: str, finding: Finding) -> str:
    return "" if finding.bound is None else formatting.number(finding.bound, digits_of(finding))


def factor(value: float | None) -> str:
    """A ratio to a measurement; nothing where that is unresolved or not positive."""
    if value is None or not math.isfinite(value):
        return ""
    looks_like_enough = value < 1 and formatting.number(value, 3) == "1"
    digits = formatting.digits_to_tell_apart(value, 1) if looks_like_enough else 3
    return formatting.number(value, digits)


_COLUMNS = (
    _Shown(Column("verdict", "word"), ("verdict",), _verdict),
    _Shown(Column("finding", "name"), (), label),
    _Shown(Column("measured"), ("value",), _value),
    _Shown(Column("interval", "interval"), ("low", "high"), _interval),
    _Shown(formatting.GUARANTEED, (), _guarantee),
    _Shown(Column("bound"), ("bound",), _bound),
    _Shown(Column("looseness"), ("looseness",), _looseness),
    _Shown(Column("at horizon"), ("last_looseness",), lambda _, each: factor(each.last_looseness)),
)
_LAST_FIELDS = ("refuting_factor", "proved", "detail", "plain_high")
_TYPES = {"verdict": str, "proved": bool, "detail": str}  # the other fields are floats


def in_order(findings: Findings) -> dict[str, Finding]:
    """By their verdicts, and within one verdict as the study gave them."""
    ranks = {verdict: rank for rank, verdict in enumerate(ORDER)}
    return dict(sorted(findings.items(), key=lambda item: ranks.get(item[1].verdict, 0)))


def table(findings: Findings) -> Table:
    """The findings as text, in the columns that any of them fills."""
    rows = [[shown.text(*item) for shown in _COLUMNS] for item in findings.items()]
    whole = Table([shown.column for shown in _COLUMNS], rows)
    return whole.without_empty_columns() if rows else whole


def dataframe(findings: Findings) -> "pandas.DataFrame":
    """The findings as they are, in every column."""
    import pandas

    fields = [*(field for shown in _COLUMNS for field in shown.fields), *_LAST_FIELDS]
    columns = {field: [getattr(each, field) for each in findings.values()] for field in fields}
    columns["verdict"] = [_verdict(*item) for item in findings.items()]
    frame = pandas.DataFrame(columns, index=pandas.Index(list(findings), name="finding"))
    return frame.astype({field: _TYPES.get(field, float) for field in fields})
