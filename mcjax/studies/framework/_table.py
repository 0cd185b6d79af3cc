"""The findings as one DataFrame, and as the table of text that every view of a report shows."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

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
_COLUMNS = (
    Column("verdict", "word"),
    Column("finding", "name"),
    Column("measured"),
    Column("interval", "interval"),
    formatting.GUARANTEED,
    Column("bound"),
    Column("looseness"),
    Column("at horizon"),
)
_FIELDS = {
    "verdict": str,
    "value": float,
    "low": float,
    "high": float,
    "plain_high": float,
    "bound": float,
    "looseness": float,
    "last_looseness": float,
    "refuting_factor": float,
    "proved": bool,
    "source": str,
    "caveats": str,
    "detail": str,
}


def findings_frame(named: Iterable[tuple[str, Finding]]) -> "pandas.DataFrame":
    """A row for each finding, by its name. Every table and file of findings is made from this."""
    import pandas

    names = []
    rows = []
    for name, finding in named:
        texts = {"verdict": str(finding.verdict or ""), "caveats": " ".join(finding.caveats)}
        names.append(name)
        rows.append(vars(finding) | texts)
    index = pandas.Index(names, name="finding")
    return pandas.DataFrame(rows, index, pandas.Index(list(_FIELDS))).astype(_FIELDS)


def in_order(findings: Findings) -> dict[str, Finding]:
    """The findings sorted by verdict, and within one verdict as the study gave them."""
    ranks = {verdict: rank for rank, verdict in enumerate(ORDER)}
    return dict(sorted(findings.items(), key=lambda item: ranks.get(item[1].verdict, 0)))


def table(findings: Findings) -> Table:
    """The findings as text, in the columns that any of them fills."""
    frame = findings_frame((label(name, each), each) for name, each in findings.items())
    whole = Table(_COLUMNS, [_cells(row) for row in frame.itertuples()])
    return whole.without_empty_columns() if findings else whole


def label(name: str, finding: Finding) -> str:
    """The name, and the main text's number for a theorem that is named after an appendix."""
    return f"{name} (= {finding.main_text.number})" if finding.main_text else name


def factor(value: float | None) -> str:
    """A ratio to a measurement; nothing where that is unresolved or not positive."""
    if value is None or not math.isfinite(value):
        return ""
    rounds_up_to_one = value < 1 and formatting.number(value, 3) == "1"
    digits = formatting.digits_to_tell_apart(value, 1) if rounds_up_to_one else 3
    return formatting.number(value, digits)


def _cells(row: Any) -> list[str]:
    """The text of one row of `findings_frame`, in the order of `_COLUMNS`."""
    digits = digits_of(row)
    is_split = not math.isnan(row.plain_high)
    looseness = factor(row.looseness)
    return [
        row.verdict,
        row.Index,
        formatting.number(row.value, digits),
        formatting.interval(row.low, row.high, digits),
        formatting.upper_limit(row.plain_high) if is_split else "",
        "" if math.isnan(row.bound) else formatting.number(row.bound, digits),
        # A route that splitting missed would make the bound less loose.
        f"<= {looseness}" if looseness and is_split else looseness,
        factor(row.last_looseness),
    ]
