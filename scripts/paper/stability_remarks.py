"""What the claims page says beside a verdict on the stability paper."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcjax.stats import Estimate, exponent_within
from mcjax.studies import Curve, Report
from paper.rows import rounded

_SAME_EXPONENT = 0.02  # a smaller difference gets no comment


class Rate(NamedTuple):
    """A claimed rate, log(x)^logs / sqrt(x), where x is n or T."""

    formula: str
    logs: float

    def logarithm(self, log_x: np.ndarray) -> np.ndarray:
        return self.logs * np.log(log_x) - log_x / 2


class Evidence(NamedTuple):
    """The curves behind one verdict."""

    measured: Curve
    bound: Curve
    trivial: Curve


Remark = Callable[[Evidence], str]


def evidence_of(report: Report, theorem: str, chain: str) -> Evidence:
    """The curves of a theorem on the named chain. The name is empty if there is only one."""
    finding = with_chain(theorem, chain)
    curves = next(curves for curves in report.curves.values() if finding in curves)
    measured = curves[chain or next(iter(curves))]
    return Evidence(measured, curves[finding], curves[with_chain("trivial bound", chain)])


def with_chain(name: str, chain: str) -> str:
    """The name of a finding or a curve in a study of several chains."""
    return f"{name} [{chain}]" if chain else name


def reach(evidence: Evidence) -> str:
    """Where the bound is below the trivial one, and how far at the last point."""
    bound = evidence.bound
    shares = bound.value / evidence.trivial.value
    last = f"{rounded(shares[-1])} times the trivial bound at {_size(bound, -1)}"
    if np.all(shares[:-1] >= 1):
        return f"the bound is {last}"
    if shares[-1] >= 1:
        where = f"up to {_size(bound, np.flatnonzero(shares < 1)[-1])}"
    elif np.all(shares < 1):
        where = "at every point"
    else:
        where = f"from {_size(bound, np.flatnonzero(shares >= 1)[-1] + 1)}"
    return f"the bound is informative {where}, and is {last}"


def resolution(evidence: Evidence) -> str:
    """Where a control can come from, if the runs cannot tell the last measurement from 0."""
    curve = evidence.measured
    if curve.low[-1] > 0:
        return ""
    resolved = np.flatnonzero(curve.low > 0)
    if not len(resolved):
        return "the runs cannot tell the measurement from 0"
    return (
        f"a weak test: the runs tell the measurement from 0 only up to {_size(curve, resolved[-1])}"
    )


def exponent(rate: Rate, if_faster: str = "as a worst-case rate allows") -> Remark:
    """The fitted exponent beside the claimed rate's over the same sizes, and how they differ."""

    def remark(evidence: Evidence) -> str:
        curve = evidence.measured
        if len(curve.x) < 2:
            return f"{rate.formula} is claimed"
        log_x = np.log(curve.x)
        claimed = np.polyfit(log_x, rate.logarithm(log_x), 1)[0]
        value, low, high = exponent_within(curve.x, Estimate(curve.value, curve.low, curve.high))
        fit = f"exponent {value:.2f} [{low:.2f}, {high:.2f}]"
        both = f"{fit} against {claimed:.2f} for {rate.formula}".replace("-", "−")
        if high < claimed - _SAME_EXPONENT:
            return f"{both}: faster, {if_faster}"
        if low > claimed + _SAME_EXPONENT:
            first, *_, last = np.diff(np.log(curve.value)) / np.diff(log_x)
            change = f"from {first:.2f} to {last:.2f}".replace("-", "−")
            return f"{both}: slower at these sizes, over which the slope goes {change}"
        return both

    return remark


def growth(evidence: Evidence) -> str:
    """By how much the measurement and the bound grow from the first point to the last."""
    measured, bound = (curve.value[-1] / curve.value[0] for curve in evidence[:2])
    return f"the measurement grows {rounded(measured)}-fold, and the bound {rounded(bound)}-fold"


def saying(words: str) -> Remark:
    return lambda evidence: words


def _size(curve: Curve, place: int) -> str:
    return f"{curve.axis.replace('- lambda', '− λ')} = {curve.x[place]:,.0f}"
