"""What is said of findings beside their table, briefly or in full."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from mcjax.display.formatting import Remark
from mcjax.stats import CONFIDENCE, Finding, Verdict
from mcjax.studies.framework._table import ORDER, Findings, factor, label, main_number

NUMBERING = "the numbers of the PL paper's appendix (= of its main text)"
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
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


def split_detail(finding: Finding) -> tuple[str, str]:
    """The sentence that says what was measured, and the rest."""
    for end in _SENTENCE_END.finditer(finding.detail):
        first = finding.detail[: end.start()]
        if first.count("(") <= first.count(")"):  # a claim's source, in brackets, may have several
            return first, finding.detail[end.end() :]
    return finding.detail, ""


def brief(finding: Finding) -> str:
    """What was measured. The rest is left out only where the verdict is final and says it all."""
    if finding.verdict == Verdict.NOT_APPLICABLE and (failed := _statements(finding, "failed")):
        others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
        return f"Needs {failed[0]}{others}."
    is_unconditional = finding.proved and not _statements(finding, "unknown")
    is_final = finding.verdict in (Verdict.HOLDS, Verdict.VACUOUS)
    if is_final and is_unconditional and finding.plain_high is None:
        return split_detail(finding)[0]
    return finding.detail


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
            listed = "; ".join(_statements(finding, status))
            if listed and listed not in finding.detail:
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
            "Where a probability of crossing is held against delta, the looseness is that of the curve."
        )
    if any(main_number(*item) for item in findings.items()):
        sentences.append(f"Theorems have {NUMBERING}.")
    return " ".join(sentences)


def _is_looseness_of_a_curve(finding: Finding) -> bool:
    """Whether the looseness is another ratio than that of the row's bound and value."""
    if finding.bound is None or finding.looseness is None or not factor(finding.looseness):
        return False
    return not math.isclose(finding.looseness * finding.value, finding.bound)


def _statements(finding: Finding, status: str) -> list[str]:
    return [each.statement for each in finding.hypotheses if each.status == status]
