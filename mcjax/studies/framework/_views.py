"""A report as text, as HTML and as LaTeX. Each shows every note."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from mcjax.display import formatting, html
from mcjax.display.formatting import Column, Remark, Table
from mcjax.stats import CONFIDENCE, Finding, Verdict, caveat_on, statements
from mcjax.studies.framework._table import ORDER, Findings, factor, in_order, label, table

_NOTHING = "No findings."
_STATUSES = {
    "failed": "Fails",
    "unknown": "Not known",
    "declared": "Declared, not checked",
    "certified": "Checked",
}


def brief_text(findings: Findings, notes: Sequence[str]) -> str:
    """The table and what its rows mean. A claim that does not apply has one line, below."""
    findings = in_order(findings)
    aside = {
        name: each for name, each in findings.items() if each.verdict == Verdict.NOT_APPLICABLE
    }
    shown = {name: each for name, each in findings.items() if name not in aside}
    return formatting.paragraphs(
        _table_with_legend(shown) if findings else _NOTHING,
        formatting.remarks_text(_brief_remarks(shown)),
        _not_applicable(aside),
        formatting.notes_text(notes),
    )


def full_text(findings: Findings, notes: Sequence[str]) -> str:
    findings = in_order(findings)
    return formatting.paragraphs(
        _table_with_legend(findings) if findings else _NOTHING,
        formatting.remarks_text(_full_remarks(findings)),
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
        [[*row, _brief(each)] for row, each in zip(numbers.rows, findings.values())],
    )
    verdicts = [str(each.verdict or "").replace(" ", "-") for each in findings.values()]
    parts = [
        html.table(explained.without_empty_columns(), row_classes=verdicts),
        html.notes(notes),
        html.small(_legend(findings)),
        html.details(_full_remarks(findings)),
    ]
    return "".join(parts)


def latex(findings: Findings, notes: Sequence[str], *, remarks: bool) -> str:
    from mcjax.display import latex

    findings = in_order(findings)
    meanings = [f"{name}: {text}" for name, text in _brief_remarks(findings)]
    explanations = [_legend(findings), *meanings] if remarks else []
    return latex.tabular(table(findings), list(filter(None, [*explanations, *notes])))


def _table_with_legend(findings: Findings) -> str:
    legend = formatting.prose(_legend(findings))
    return formatting.paragraphs(formatting.table_text(table(findings)), legend)


def _not_applicable(findings: Findings) -> str:
    if not findings:
        return ""
    numbers = _numbering(findings)
    heading = f"Not applicable, by {numbers}:" if numbers else "Not applicable:"
    needs = [(label(name, each), _brief(each)) for name, each in findings.items()]
    return f"{formatting.prose(heading)}\n{formatting.remarks_text(needs, a_line_each=True)}"


def count_verdicts(findings: Iterable[Finding]) -> str:
    """Such as "1 violated, 2 hold"; nothing if no claim was tested."""
    counts = Counter(finding.verdict for finding in findings)
    parts = []
    for verdict in ORDER:
        if verdict is not None and counts[verdict]:
            is_plural = verdict == Verdict.HOLDS and counts[verdict] > 1
            parts.append(f"{counts[verdict]:,} {'hold' if is_plural else verdict}")
    return ", ".join(parts)


def _brief(finding: Finding) -> str:
    """The finding's detail or, for a claim that does not apply, the first thing that it needs."""
    failed = statements(finding.hypotheses, "failed")
    if finding.verdict != Verdict.NOT_APPLICABLE or not failed:
        return finding.detail
    others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
    return f"Needs {failed[0]}{others}."


def _numbering(findings: Findings) -> str:
    """Words for the two numbers in the labels of theorems; empty if none has two."""
    papers = dict.fromkeys(each.main_text.paper for each in findings.values() if each.main_text)
    appendices = " or ".join(f"{paper}'s appendix" for paper in papers)
    return f"the numbers of {appendices} (= of its main text)" if papers else ""


def _brief_remarks(findings: Findings) -> list[Remark]:
    return [(label(name, each), text) for name, each in findings.items() if (text := _brief(each))]


def _full_remarks(findings: Findings) -> list[Remark]:
    """Each finding's detail, then what would have refuted it, and its hypotheses."""
    remarks = []
    for name, finding in findings.items():
        texts = [finding.detail]
        can_be_refuted = finding.verdict not in (Verdict.VIOLATED, Verdict.NOT_APPLICABLE)
        if can_be_refuted and (refuting := factor(finding.refuting_factor)):
            texts.append(f"These runs would refute the bound divided by more than {refuting}.")
        for status, heading in _STATUSES.items():
            listed = "; ".join(statements(finding.hypotheses, status))
            if listed and caveat_on(finding.hypotheses, status) not in finding.caveats:
                texts.append(f"{heading}: {listed}.")
        if text := " ".join(filter(None, texts)):
            remarks.append((label(name, finding), text))
    return remarks


def _legend(findings: Findings) -> str:
    """What the table's columns and names mean, as far as these findings call for it."""
    sentences = []
    if any(each.low < each.high for each in findings.values()):
        sentences.append(f"Intervals are {CONFIDENCE:.0%} by default.")
    if any(each.plain_high is not None for each in findings.values()):
        sentences.append(
            "Beside a guarantee of plain runs, the interval covers only the routes that splitting "
            "found."
        )
    if any(factor(each.looseness) or factor(each.last_looseness) for each in findings.values()):
        sentences.append("Looseness is how many times too large a bound is, where that is least.")
    if any(map(_is_looseness_of_a_curve, findings.values())):
        sentences.append(
            "Where a probability of crossing is held against delta, the looseness is that of the "
            "curve."
        )
    if numbers := _numbering(findings):
        sentences.append(f"Theorems have {numbers}.")
    return " ".join(sentences)


def _is_looseness_of_a_curve(finding: Finding) -> bool:
    """Whether the looseness is another ratio than that of the row's bound and value."""
    if finding.bound is None or finding.looseness is None or not factor(finding.looseness):
        return False
    return not math.isclose(finding.looseness * finding.value, finding.bound)
