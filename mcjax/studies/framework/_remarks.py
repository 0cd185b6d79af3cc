"""What is said of findings beside their table, briefly or in full."""

import math
from collections import Counter
from collections.abc import Iterable

from mcjax.display.formatting import Remark
from mcjax.stats import CONFIDENCE, Finding, Verdict, caveat_on, statements
from mcjax.studies.framework._table import ORDER, Findings, factor, label

_STATUSES = {
    "failed": "Fails",
    "unknown": "Not known",
    "declared": "Declared, not checked",
    "certified": "Checked",
}


def count_verdicts(findings: Iterable[Finding]) -> str:
    """Such as "1 violated, 2 hold"; nothing if no claim was tested."""
    counts = Counter(finding.verdict for finding in findings)
    parts = []
    for verdict in ORDER:
        if verdict is not None and counts[verdict]:
            is_plural = verdict == Verdict.HOLDS and counts[verdict] > 1
            parts.append(f"{counts[verdict]:,} {'hold' if is_plural else verdict}")
    return ", ".join(parts)


def brief(finding: Finding) -> str:
    """The finding's detail or, for a claim that does not apply, the first thing that it needs."""
    failed = statements(finding.hypotheses, "failed")
    if finding.verdict != Verdict.NOT_APPLICABLE or not failed:
        return finding.detail
    others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
    return f"Needs {failed[0]}{others}."


def numbering(findings: Findings) -> str:
    """Words for the two numbers in the labels of theorems; empty if none has two."""
    papers = dict.fromkeys(each.main_text.paper for each in findings.values() if each.main_text)
    appendices = " or ".join(f"{paper}'s appendix" for paper in papers)
    return f"the numbers of {appendices} (= of its main text)" if papers else ""


def brief_remarks(findings: Findings) -> list[Remark]:
    return [(label(name, each), text) for name, each in findings.items() if (text := brief(each))]


def full_remarks(findings: Findings) -> list[Remark]:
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


def legend(findings: Findings) -> str:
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
    if numbers := numbering(findings):
        sentences.append(f"Theorems have {numbers}.")
    return " ".join(sentences)


def _is_looseness_of_a_curve(finding: Finding) -> bool:
    """Whether the looseness is another ratio than that of the row's bound and value."""
    if finding.bound is None or finding.looseness is None or not factor(finding.looseness):
        return False
    return not math.isclose(finding.looseness * finding.value, finding.bound)
