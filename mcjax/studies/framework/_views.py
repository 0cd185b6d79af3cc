"""A report as text, as HTML and as LaTeX. Each shows every note."""

from collections.abc import Sequence

from mcjax.display import formatting, html
from mcjax.display.formatting import Column, Table
from mcjax.stats import Verdict
from mcjax.studies.framework import _remarks
from mcjax.studies.framework._table import Findings, in_order, label, table

_NOTHING = "No findings."


def brief_text(findings: Findings, notes: Sequence[str]) -> str:
    """The table and what its rows mean. A claim that does not apply has one line, below."""
    findings = in_order(findings)
    aside = {
        name: each for name, each in findings.items() if each.verdict == Verdict.NOT_APPLICABLE
    }
    shown = {name: each for name, each in findings.items() if name not in aside}
    return formatting.paragraphs(
        _table_with_legend(shown) if findings else _NOTHING,
        formatting.remarks_text(_remarks.brief_remarks(shown)),
        _not_applicable(aside),
        formatting.notes_text(notes),
    )


def full_text(findings: Findings, notes: Sequence[str]) -> str:
    findings = in_order(findings)
    return formatting.paragraphs(
        _table_with_legend(findings) if findings else _NOTHING,
        formatting.remarks_text(_remarks.full_remarks(findings)),
        formatting.notes_text(notes),
    )


def report_html(findings: Findings, notes: Sequence[str]) -> str:
    """The table, in which each row says what it means, with the details folded away."""
    if not findings:
        return html.headline(_NOTHING) + html.notes(notes)
    findings = in_order(findings)
    numbers = table(findings)
    explained = Table(
        [*numbers.columns, Column("meaning", "prose")],
        [[*row, _remarks.brief(each)] for row, each in zip(numbers.rows, findings.values())],
    )
    verdicts = [str(each.verdict or "").replace(" ", "-") for each in findings.values()]
    parts = [
        html.table(explained.without_empty_columns(), row_classes=verdicts),
        html.notes(notes),
        html.small(_remarks.legend(findings)),
        html.details(_remarks.full_remarks(findings)),
    ]
    return "".join(parts)


def latex(findings: Findings, notes: Sequence[str], *, remarks: bool) -> str:
    from mcjax.display import latex

    findings = in_order(findings)
    meanings = [f"{name}: {text}" for name, text in _remarks.brief_remarks(findings)]
    explanations = [_remarks.legend(findings), *meanings] if remarks else []
    return latex.tabular(table(findings), list(filter(None, [*explanations, *notes])))


def _table_with_legend(findings: Findings) -> str:
    legend = formatting.prose(_remarks.legend(findings))
    return formatting.paragraphs(formatting.table_text(table(findings)), legend)


def _not_applicable(findings: Findings) -> str:
    if not findings:
        return ""
    numbers = _remarks.numbering(findings)
    heading = f"Not applicable, by {numbers}:" if numbers else "Not applicable:"
    needs = [(label(name, each), _remarks.brief(each)) for name, each in findings.items()]
    return f"{formatting.prose(heading)}\n{formatting.remarks_text(needs, a_line_each=True)}"
