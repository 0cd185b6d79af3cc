"""The claims page: a verdict for every theorem and corollary, from the figures' runs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from mcjax.stats import Finding, statements
from paper import pl_claims, stability_claims
from paper.choosing import Reports, figure_number
from paper.layouts import LAYOUTS
from paper.rows import Control, Row, Worst, rounded

PAPERS = {"The PL paper": pl_claims.PAPER, "The stability paper": stability_claims.PAPER}
COLUMNS = ("Statement", "Instance", "Verdict", "Looseness", "Worst ratio", "Control")
NOT_CAUGHT = "NOT CAUGHT"
NO_CONTROL = "no control"

Figures = Mapping[str, Reports]  # by the figures' names

_NAMES = {figure_number(name): name for name in LAYOUTS}
_PASSED = ("holds", "not refuted")
_HOW_TO_READ = f"""## How to read the tables

`make figures` writes this page from the figures' runs. The [verdicts](../docs/statistics.md) hold
only for these instances and horizons, and the bounds are those of the errata
of the [PL paper](../docs/errata.md) and the [stability paper](../docs/errata-stability.md).

- **Looseness** is the bound over the measurement where the two are closest. In brackets is the
  same at the last step or the largest size, where that differs.
- **Worst ratio** is the measurement over the bound on the worst instance that a
  [search](../docs/worst-case.md) found, in a family of its own. At least this share of the bound
  is needed. The searches are small, and those on the PL paper start at the optimum.
- **Control** names a wrong method, a wrong sampler or a dropped term. It was run through the row's
  own test, which gave `violated` at a false-alarm rate of 1e-6. With "{NO_CONTROL}", nothing shows
  that the test would catch a fault.
- **The trivial bound** is the largest value that the quantity can take on the instance. A theorem
  is **informative** where its bound is below that, and **vacuous** if it is so nowhere.
"""


def page(figures: Figures) -> str:
    """The page as Markdown, with the rows of those figures whose reports are given."""
    parts = ["# The verdict on every theorem\n", f"{_summary(figures)}\n"]
    parts += [f"**{name}.** {paper.lesson}\n" for name, paper in PAPERS.items()]
    parts.append(_HOW_TO_READ)
    for paper in PAPERS.values():
        rows = _available(paper.rows, figures)
        parts.append(f"## {paper.title}\n")
        parts.append(f"| {' | '.join(COLUMNS)} |")
        parts.append("|---" * len(COLUMNS) + "|")
        parts += [line(row, figures) for row in rows]
        parts.append("\n### Remarks\n")
        parts += filter(None, (note(row, figures) for row in rows))
        parts.append("")
    return "\n".join(parts)


def faults(figures: Figures) -> list[str]:
    """The faults of all the rows whose figures' reports are given."""
    return [text for row in _all_available(figures) if (text := fault(row, figures))]


def fault(row: Row, figures: Figures) -> str:
    """How the row contradicts the page's text; empty if it does not."""
    verdict = _finding(row, row, figures).verdict
    worst = _finding_if_run(row, row.worst, figures)
    if verdict == "violated":
        return f"{row.statement} is violated."
    if worst is not None and worst.verdict == "violated":
        return f"{row.statement} is violated by the worst instance of its search."
    control = _finding_if_run(row, row.control, figures)
    if verdict in _PASSED and control is not None and control.verdict != "violated":
        return f"{row.statement} holds, but its control was not caught."
    return ""


def line(row: Row, figures: Figures) -> str:
    """One row of a table."""
    finding = _finding(row, row, figures)
    name = _NAMES[row.figure]
    link = f"[figure {row.figure}]({name}.png)" if row.is_drawn else f"[not drawn]({name}.toml)"
    cells = [
        row.statement,
        f"{_setting(row)} ({link})",
        finding.verdict,
        _looseness(finding),
        _worst_ratio(row, figures),
        _control(row, figures) if finding.verdict in _PASSED else "",
    ]
    return f"| {' | '.join(cells)} |"


def note(row: Row, figures: Figures) -> str:
    """The row's remarks as an item of the list below its table; empty if it has none."""
    finding = _finding(row, row, figures)
    remarks = [f"needs {statement}" for statement in statements(finding.hypotheses, "failed")]
    if row.remark is not None:
        remarks.append(row.remark(figures[_NAMES[row.figure]]))
    if finding.plain_high is not None:
        guarantee = _factor(_rounded_up(finding.plain_high))
        remarks.append(f"by splitting; plain runs guarantee a probability of at most {guarantee}")
    if not finding.proved:
        remarks.append("the proof has a gap")
    text = "; ".join(filter(None, remarks))
    return f"- **{row.statement}** ({_setting(row)}): {text}." if text else ""


def _available(rows: Sequence[Row], figures: Figures) -> list[Row]:
    return [row for row in rows if _NAMES[row.figure] in figures]


def _all_available(figures: Figures) -> list[Row]:
    return [row for paper in PAPERS.values() for row in _available(paper.rows, figures)]


def _figure_of(row: Row, place: Row | Control | Worst) -> int:
    return place.figure or row.figure


def _finding(row: Row, place: Row | Control | Worst, figures: Figures) -> Finding:
    return figures[_NAMES[_figure_of(row, place)]][place.point][place.finding]


def _finding_if_run(row: Row, place: Control | Worst | None, figures: Figures) -> Finding | None:
    if place is None or _NAMES[_figure_of(row, place)] not in figures:
        return None
    return _finding(row, place, figures)


def _summary(figures: Figures) -> str:
    verdicts = [(row, _finding(row, row, figures).verdict) for row in _all_available(figures)]
    counts = Counter(verdict for _, verdict in verdicts)
    passed = [row for row, verdict in verdicts if verdict in _PASSED]
    controls = [_finding_if_run(row, row.control, figures) for row in passed]
    caught = sum(control is not None and control.verdict == "violated" for control in controls)
    return (
        f"Of {len(verdicts)} tests of the two papers' statements, as the errata correct them, "
        f"{counts['violated'] or 'none'} found a violation. A bound passed in {len(passed)} of "
        "them. Most bounds are far above the measurement, so a pass is weak evidence. "
        f"In {caught} of the passes the same test caught a fault that was put in on purpose, "
        "often a gross one."
    )


def _setting(row: Row) -> str:
    return "; ".join(filter(None, (row.instance, row.sampler)))


def _factor(number: float | None) -> str:
    return "" if number is None else rounded(number).replace("inf", "∞")


def _looseness(finding: Finding) -> str:
    least, last = _factor(finding.looseness), _factor(finding.last_looseness)
    text = f"{least} ({last})".strip() if last and last != least else least
    # A route that splitting missed would make the bound less loose.
    return f"≤ {text}" if text and finding.plain_high is not None else text


def _worst_ratio(row: Row, figures: Figures) -> str:
    if row.worst is None:
        return ""
    worst = _finding_if_run(row, row.worst, figures)
    if worst is None:
        return f"needs figure {row.worst.figure}"
    return f"[{_factor(worst.value)}]({_NAMES[row.worst.figure]}.png)"


def _control(row: Row, figures: Figures) -> str:
    """What the test of a claim that passed has caught."""
    if row.control is None:
        return NO_CONTROL
    figure = _figure_of(row, row.control)
    control = _finding_if_run(row, row.control, figures)
    if control is None:
        return f"needs figure {figure}"
    link = "" if figure == row.figure else f" ([figure {figure}]({_NAMES[figure]}.png))"
    warning = "" if control.verdict == "violated" else f"{NOT_CAUGHT}: "
    return warning + row.control.name + link


def _rounded_up(number: float) -> float:
    """The next larger number of two digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return (math.floor(number / unit) + 1) * unit
