"""What a study reports of one quantity: the measurement, the verdict and its hypotheses."""

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mcjax.display import formatting
from mcjax.stats._estimates import Estimate

_OPENINGS = {
    "failed": "It needs",
    "unknown": "Conditional on",
    "declared": "Check what was declared",
}


class Verdict(enum.StrEnum):
    """What the runs say of a claim. Each equals its text: `verdict == "holds"`.

    The first that fits is given, in the order below. Only plain runs or an exact computation give
    `holds`. Where splitting alone puts the quantity within its bound, or a search finds no instance
    beyond it, that is `not refuted`.
    """

    NOT_APPLICABLE = "not applicable"
    VIOLATED = "violated"
    VACUOUS = "vacuous"
    HOLDS = "holds"
    NOT_REFUTED = "not refuted"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Hypothesis:
    """A condition of a theorem, with its numbers, and what is known of it.

    Attributes:
        statement: The condition in words.
        status: "certified" if mcjax has checked it, and "declared" if the user vouches for it.
            "unknown" makes the verdict conditional, and "failed" makes it `not applicable`.

    Examples:
        >>> Hypothesis("a*mu >= 2 (it is 1.5)", "failed").status
        'failed'
    """

    statement: str
    status: Literal["certified", "declared", "unknown", "failed"]


@dataclass(frozen=True)
class MainText:
    """Where a paper's main text states a theorem that is named after its appendix."""

    paper: str
    number: str


@dataclass(frozen=True)
class Finding:
    """A measurement with its interval and, if it tests a bound, the verdict.

    Attributes:
        value: NaN if it is unresolved; the limits hold even then.
        low, high: The limits of its interval, which is 99% by default.
        bound: What the value may not exceed. For a share of runs that cross a curve, it is delta.
        verdict: What the runs say of the bound; None if no claim is tested.
        hypotheses: The conditions of the claim, and what is known of each.
        looseness: How many times the bound exceeds what was measured, where they are closest.
            None if the runs do not resolve it.
        last_looseness: The same at the last step or point, where a bound matters most.
        refuting_factor: These very runs would have violated the bound if it had been divided by
            more than this. It is infinite if they could refute no positive bound.
        detail: What was measured, and why the verdict is what it is. It includes the source and
            the caveats.
        proved: False for a bound whose proof has a gap; its violation would be a discovery.
        plain_high: Of a finding by splitting, the upper limit that plain runs alone guarantee,
            which may be infinite; otherwise None. Splitting may miss a route, so the truth may
            then lie above `high`, and the looseness be smaller.
        source: Where the claim is made; empty if that is not stated.
        caveats: What a reader must know before relying on the value or the verdict, as sentences.
        main_text: For a theorem of an appendix, its `paper` and its `number` in the main text.

    Examples:
        >>> print(Finding(2.0, 1.5, 2.5, "The mean gap."))
        2 [1.5, 2.5]. The mean gap.
    """

    value: float
    low: float
    high: float
    detail: str = ""
    bound: float | None = None
    looseness: float | None = None
    verdict: Verdict | None = None
    hypotheses: tuple[Hypothesis, ...] = ()
    proved: bool = True
    last_looseness: float | None = None
    refuting_factor: float | None = None
    plain_high: float | None = None
    source: str = ""
    caveats: tuple[str, ...] = ()
    main_text: MainText | None = None

    def __str__(self) -> str:
        digits = digits_of(self)
        text = formatting.number(self.value, digits)
        if self.low != self.high and not (math.isnan(self.low) and math.isnan(self.high)):
            text += f" [{self.low:.{digits}g}, {self.high:.{digits}g}]"
        if self.bound is not None:
            text += f" against {self.bound:.{digits}g}"
        text = f"{text}. {self.detail}".strip()
        return f"{self.verdict}: {text}" if self.verdict else text


def digits_of(finding: Finding) -> int:
    """Enough digits to show the interval's width, and by how much it passes the bound."""
    digits = formatting.digits_to_tell_apart(finding.low, finding.high)
    if finding.bound is None or not finding.high > finding.bound:
        return digits
    beyond = finding.low if finding.low > finding.bound else finding.high
    return max(digits, formatting.digits_to_tell_apart(beyond, finding.bound))


def checked(holds: object, statement: str) -> Hypothesis:
    """A hypothesis that mcjax has decided: certified if `holds` is true, and otherwise failed."""
    return Hypothesis(statement, "certified" if holds else "failed")


def statements(hypotheses: Iterable[Hypothesis], status: str) -> list[str]:
    """The statements of the hypotheses that have this status."""
    return [each.statement for each in hypotheses if each.status == status]


def caveat_on(hypotheses: Iterable[Hypothesis], status: str) -> str:
    """The sentence that names the hypotheses of this status; empty if they call for none."""
    listed = "; ".join(statements(hypotheses, status))
    return f"{_OPENINGS[status]}: {listed}." if listed and status in _OPENINGS else ""


def with_caveats(finding: Finding, *caveats: str) -> Finding:
    """The finding with further caveats, which also end its detail. Empty ones are left out."""
    added = tuple(filter(None, caveats))
    detail = " ".join([finding.detail, *added]).strip()
    return replace(finding, detail=detail, caveats=(*finding.caveats, *added))


def explained(finding: Finding, what: str, reason: str) -> Finding:
    """The finding of a verdict, with its detail and its caveats written anew.

    `what` names the measurement, and `reason` says why the verdict was given.
    """
    verdict = finding.verdict
    is_decided = verdict in (Verdict.VIOLATED, Verdict.VACUOUS, Verdict.HOLDS)
    source = f"({finding.source})" if finding.source else ""
    opening = " ".join(filter(None, [source, f"{what}.", reason if is_decided else ""]))
    return with_caveats(
        replace(finding, detail=opening, caveats=()),
        "" if is_decided else reason,
        "" if verdict == Verdict.NOT_APPLICABLE else caveat_on(finding.hypotheses, "unknown"),
        caveat_on(finding.hypotheses, "declared") if verdict == Verdict.VIOLATED else "",
        "" if finding.proved else "The proof of this bound has a gap.",
    )


def inconclusive(finding: Finding, what: str, reason: str) -> Finding:
    """The finding with its verdict withdrawn, for a reason that its interval does not show."""
    return explained(replace(finding, verdict=Verdict.INCONCLUSIVE), what, reason)


def measured(estimate: Estimate | float, detail: str, *caveats: str) -> Finding:
    """A finding without a bound; of a curve, its last point."""
    if not isinstance(estimate, Estimate):
        estimate = Estimate(estimate, estimate, estimate)
    value, low, high = (float(np.ravel(part)[-1]) for part in estimate)
    return with_caveats(Finding(value, low, high, detail), *caveats)


def looseness(bound: float, value: float) -> float:
    """How many times a bound exceeds a value; NaN if the value is unresolved."""
    if math.isnan(value):
        return math.nan
    return float(bound) / float(value) if value > 0 else math.inf
