"""The verdict on a uniform bound from the exact probability of crossing it."""

import functools

from mcjax import stats
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process
from mcjax.engine import Envelope
from mcjax.problems import exact_tail
from mcjax.stats import Claim, Estimate, Finding, Verdict
from mcjax.studies.evidence._exact_mean import measurement_text

_FINER = 4  # the grid of a second attempt
_SURELY_APART = 2  # a factor beyond the limits of runs, which chance does not explain


def exact_crossing(
    problem: Problem | Process,
    method: Method | None,
    bound: Envelope,
    window: range,
    claim: Claim,
    measured: Finding,
    *,
    span: str,
) -> Finding:
    """The exact finding, or the measured one if there is none or its grid cannot decide."""
    assert claim.delta is not None
    on_grid = functools.partial(
        exact_tail, problem, method, steps=window[-1], after=window[0] - 1, envelope=bound
    )
    try:
        tail = on_grid()
    except InputError:
        return measured
    exact = tail.survival(1.0)
    if exact.low <= claim.delta < exact.high:
        tail = on_grid(points=_FINER * tail.points)
        exact = tail.survival(1.0)
    is_undecided = exact.low <= claim.delta < exact.high
    if is_undecided or _contradicts(measured, exact, claim.delta):
        return measured

    runs = measurement_text(Estimate(measured.value, measured.low, measured.high))
    what = (
        f"The exact probability of crossing{span}, with its grid's error; the runs measure {runs}"
    )
    return stats.judge_known_probability(claim, exact, tail.constant(claim.delta), what=what)


def _contradicts(measured: Finding, exact: Estimate, delta: float) -> bool:
    """Splitting may miss a route, so only plain runs can show that the exact value is too high."""
    guaranteed = measured.high if measured.plain_high is None else measured.plain_high
    is_apart = measured.low > _SURELY_APART * exact.high or exact.low > _SURELY_APART * guaranteed
    return is_apart or (measured.verdict == Verdict.VIOLATED and exact.high <= delta)
