"""The claims page: a verdict for every theorem and corollary, from the figures' runs."""

import math
from collections.abc import Mapping

from mcjax.stats import Finding, statements
from paper import pl_claims, stability_claims
from paper.choosing import Reports, figure_number
from paper.rows import Row, rounded

PAPERS = {"The PL paper": pl_claims.PAPER, "The stability paper": stability_claims.PAPER}
NOT_CAUGHT = "NOT CAUGHT"

_PASSED = ("holds", "not refuted")
_COLUMNS = (
    "Statement",
    "Instance",
    "Sampler",
    "Verdict",
    "Looseness",
    "At the horizon",
    "Control, caught",
    "Figure",
    "Remark",
)
_HOW_TO_READ = """## How to read the tables

`make figures` writes this page from the figures' runs. The [verdicts](../docs/statistics.md) hold
only for these instances and horizons, and the bounds are those of the [errata](../docs/errata.md).

- **Looseness** is the bound over the measurement where the two are closest. **At the horizon** is
  the same at the last step or the largest size, where the bound matters most.
- **Control** shows that the test could have failed. It names a wrong method, or says how far the
  bound must be lowered, for the same test to give `violated` at a false-alarm rate of 1e-6.
- **The trivial bound** is the largest value that the quantity can take on the instance. A theorem
  is **informative** where its bound is below that, and **vacuous** if it is so nowhere.
"""


def page(reports: Mapping[str, Reports]) -> str:
    """The page as Markdown, with the rows of those figures whose reports are given, by name."""
    names = {figure_number(name): name for name in reports}
    parts = ["# The verdict on every theorem\n"]
    parts += [f"**{name}.** {paper.lesson}\n" for name, paper in PAPERS.items()]
    parts.append(_HOW_TO_READ)
    for paper in PAPERS.values():
        parts.append(f"## {paper.title}\n")
        parts.append(f"| {' | '.join(_COLUMNS)} |")
        parts.append("|---" * len(_COLUMNS) + "|")
        for row in paper.rows:
            if name := names.get(row.figure):
                parts.append(line(row, name, reports[name]))
        parts.append("")
    return "\n".join(parts)


def fault(row: Row, reports: Reports) -> str:
    """How the row contradicts the page's text, given its figure's reports; empty if it does not."""
    finding = reports[row.point][row.finding]
    if finding.verdict == "violated":
        return f"{row.statement} is violated."
    if finding.verdict in _PASSED and not _could_have_failed(row, finding, reports):
        return f"{row.statement} holds, but its control was not caught."
    return ""


def faults(reports: Mapping[str, Reports]) -> list[str]:
    """The faults of all the rows whose figures' reports are given, by name."""
    by_figure = {figure_number(name): each for name, each in reports.items()}
    rows = [row for paper in PAPERS.values() for row in paper.rows if row.figure in by_figure]
    return [text for row in rows if (text := fault(row, by_figure[row.figure]))]


def line(row: Row, figure_name: str, reports: Reports) -> str:
    """One row of a table, from the reports of its figure."""
    finding = reports[row.point][row.finding]
    if row.is_drawn:
        link = f"[{row.figure}]({figure_name}.png)"
    else:
        link = f"[not drawn]({figure_name}.toml)"
    cells = [
        row.statement,
        row.instance,
        row.sampler,
        finding.verdict,
        _looseness(finding),
        _factor(finding.last_looseness),
        _control(row, finding, reports),
        link,
        "; ".join(_remarks(row, finding, reports)),
    ]
    return f"| {' | '.join(cells)} |"


def _factor(number: float | None) -> str:
    return "" if number is None else rounded(number).replace("inf", "∞")


def _looseness(finding: Finding) -> str:
    """A route that splitting missed would make the bound less loose."""
    factor = _factor(finding.looseness)
    return f"≤ {factor}" if factor and finding.plain_high is not None else factor


def _control(row: Row, finding: Finding, reports: Reports) -> str:
    """What the test of a claim that passed would have caught."""
    if finding.verdict not in _PASSED:
        return ""
    if not _could_have_failed(row, finding, reports):
        return f"{NOT_CAUGHT}: {row.control.name if row.control else 'any smaller bound'}"
    if row.control is not None:
        return row.control.name
    return f"the bound ÷ {rounded(_rounded_up(finding.refuting_factor))}"


def _could_have_failed(row: Row, finding: Finding, reports: Reports) -> bool:
    if row.control is not None:
        return reports[row.control.point][row.control.finding].verdict == "violated"
    return finding.refuting_factor is not None and math.isfinite(finding.refuting_factor)


def _rounded_up(number: float) -> float:
    """The next larger number of two digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return (math.floor(number / unit) + 1) * unit


def _remarks(row: Row, finding: Finding, reports: Reports) -> list[str]:
    remarks = [f"needs {statement}" for statement in statements(finding.hypotheses, "failed")]
    if row.remark is not None:
        remarks.append(row.remark(reports))
    if finding.plain_high is not None:
        guarantee = _factor(_rounded_up(finding.plain_high))
        remarks.append(f"by splitting; plain runs guarantee a probability of at most {guarantee}")
    if not finding.proved:
        remarks.append("the proof has a gap")
    return remarks
