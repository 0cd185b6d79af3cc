"""The few sentences in which `mcjax demo` and `mcjax simulate` end."""

import math
from collections.abc import Iterator

from mcjax.display import formatting
from mcjax.display.formatting import Remark
from mcjax.stats import CONFIDENCE, Finding, Verdict, is_resolved
from mcjax.studies import Report


def answer(report: Report) -> str:
    """What a convergence study found of the mean, the rate, the unlucky runs and the theorems."""
    remarks = [
        _mean(report),
        _rate(report["rate"]),
        *_unlucky_runs(report),
        *_envelope(report),
        *_theorems(report),
    ]
    heading = formatting.prose(
        f"The gap is f(x_k) - f* after k steps. In brackets are {CONFIDENCE:.0%} intervals; "
        "those of the gap hold at all recorded steps at once."
    )
    return f"{heading}\n{formatting.remarks_text(remarks)}"


def _mean(report: Report) -> Remark:
    mean = report["mean"]
    horizon = report.results["gap"].horizon
    text = f"{_estimate(mean)} at step {horizon:,}."
    exact = report.curves["gap"].get("exact mean")
    if exact is not None and horizon in exact.x and math.isfinite(exact.value[-1]):
        text += f" Its exact value is {formatting.number(exact.value[-1])}."
    return "Mean gap", " ".join([text, *mean.caveats])


def _rate(rate: Finding) -> Remark:
    caveats = " ".join(rate.caveats)
    if math.isnan(rate.value):
        return "Rate", f"Unresolved. {caveats}"
    return "Rate", f"The mean goes as k^p, with p = {_estimate(rate)}. {caveats}"


def _unlucky_runs(report: Report) -> Iterator[Remark]:
    if is_resolved(0.01, len(report.results["gap"].runs), "precise"):
        curve = report.curves["gap"]["quantile 0.99"]
        quantile = formatting.estimate(curve.value[-1], curve.low[-1], curve.high[-1])
        yield "Bad luck", f"One run in 100 ends with a gap above {quantile}."


def _envelope(report: Report) -> Iterator[Remark]:
    if "envelope" not in report:  # a note says why
        return
    finding = report["envelope"]
    if finding.verdict is None or finding.bound is None:
        yield "Envelope", finding.detail
    else:
        found = (
            "The probability of crossing is" if finding.plain_high is None else "Splitting found"
        )
        probability = f"{found} {_estimate(finding)}; delta is {finding.bound:g}."
        yield "Envelope", f"{finding.verdict.capitalize()}. {finding.detail} {probability}"


def _theorems(report: Report) -> Iterator[Remark]:
    """A line for each theorem that applies, and one for all that do not."""
    inapplicable = []
    for finding in report.values():
        if finding.main_text is None:
            continue
        number = finding.main_text.number
        if finding.verdict == Verdict.NOT_APPLICABLE:
            inapplicable.append(number)
        else:
            yield f"Theorem {number}", f"{str(finding.verdict).capitalize()}. {finding.detail}"
    if inapplicable:
        listed = ", ".join(inapplicable)
        yield "Theorems", f"Not applicable: {listed} of the PL paper. --details says why."


def _estimate(finding: Finding) -> str:
    return formatting.estimate(finding.value, finding.low, finding.high)
