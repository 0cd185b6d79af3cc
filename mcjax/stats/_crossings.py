"""How often runs ever cross an envelope, and how high it must be so that few do."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.stats._estimates import CONFIDENCE, Estimate, Estimator, as_samples, error_per_side
from mcjax.stats._findings import Finding, Hypothesis, looseness
from mcjax.stats._quantiles import quantiles, upper_rank
from mcjax.stats._resolution import is_resolved
from mcjax.stats._verdicts import Claim, Splitting, give_verdict, refuting_factor, what_would_decide


def crossing(
    sups: ArrayLike,
    delta: float,
    *,
    hypotheses: Sequence[Hypothesis] = (),
    confidence: float = CONFIDENCE,
) -> Finding:
    """The share of runs that ever cross an envelope, and whether it is at most `delta`.

    Args:
        sups: Each run's largest ratio of the gap to the envelope, as from `result.sup(name)`. A run
            crosses if that exceeds 1.
        delta: The share of runs that the claim allows to cross.
        hypotheses: What the claim assumes. If one has failed, the claim is not applicable.
        confidence: That of the interval, which is Clopper and Pearson's.

    Returns:
        The share and the verdict. The looseness is how far the envelope could be lowered.

    Examples:
        >>> crossing(np.full(1000, 0.5), delta=0.05).verdict
        <Verdict.HOLDS: 'holds'>
    """
    claim = Claim(1.0, delta=checks.share("delta", delta), hypotheses=hypotheses)
    return judge_sups(claim, sups, confidence=confidence)


def calibrate(sups: ArrayLike, delta: float, *, confidence: float = CONFIDENCE) -> float:
    """An upper confidence limit on the least c for which c * envelope holds w.p. 1 - delta.

    It is valid only for the window of `sups`, and must be tested on other runs or another window.

    Args:
        sups: Each run's largest ratio of the gap to the envelope, as from `result.sup(name)`.
        delta: The share of runs that may cross c * envelope.
        confidence: The probability that the limit is at least the true c.

    Returns:
        The limit, which is one of the `sups`.

    Examples:
        >>> calibrate(np.arange(1, 1001), delta=0.05)
        966.0
    """
    sups = _one_for_each_run(sups)
    delta = checks.share("delta", delta)
    rank = upper_rank(len(sups), 1 - delta, 2 * error_per_side(confidence))
    if rank == len(sups):
        raise InputError(
            f"Calibrating at delta = {delta:g} takes at least "
            f"{runs_to_calibrate(delta, confidence):,} runs; got {len(sups):,}."
        )
    return float(np.partition(sups, rank)[rank])


def runs_to_calibrate(delta: float, confidence: float = CONFIDENCE) -> int:
    """The fewest runs whose largest is an upper limit on the 1 - delta quantile."""
    return math.ceil(math.log(1 - confidence) / math.log1p(-delta))


def judge_sups(
    claim: Claim, sups: ArrayLike, *, span: str = "", confidence: float = CONFIDENCE
) -> Finding:
    """The verdict on a claim with a delta, from each run's largest ratio to the bound.

    `span` ends the sentence "24 of 500 runs cross".
    """
    assert claim.delta is not None
    sups = _one_for_each_run(sups)
    count = int((sups > 1).sum())
    level = 1 - claim.delta

    def quantile(confidence: float) -> Estimate:
        return quantiles(sups, level, confidence=confidence)

    return judge_counts(
        claim,
        count,
        runs=len(sups),
        what=f"{count:,} of {len(sups):,} runs cross{span}",
        looseness=looseness(1, quantile(confidence).value),
        refuting_factor=refuting_factor(1, quantile),
        confidence=confidence,
    )


def judge_counts(
    claim: Claim,
    counts: ArrayLike,
    *,
    runs: int,
    what: str,
    looseness: float,
    last_looseness: float | None = None,
    refuting_factor: float | None = None,
    confidence: float = CONFIDENCE,
) -> Finding:
    """The verdict on a claim with a delta, from how many runs exceed the bound at each point.

    The counts cannot tell the finding's three factors, so the caller does. Both loosenesses rest on
    the 1 - delta quantile, and are left out if the runs do not resolve it.
    """

    def shares(confidence: float) -> Estimate:
        return clopper_pearson(counts, runs, error_per_side(confidence, np.size(counts)))

    def advise(share: Estimate, delta: float) -> str:
        if is_resolved(delta, runs, "precise"):
            return what_would_decide(share, delta, runs)
        if share.value > 0:
            return f"The runs are too few to resolve a probability of {delta:g}."
        needed = runs_to_calibrate(delta, 1 - error_per_side(confidence, np.size(counts)))
        return f"If none of them crossed, {needed:,} runs would decide."

    finding = give_verdict(claim, shares, what=what, advise=advise, confidence=confidence)
    finding = dataclasses.replace(finding, refuting_factor=refuting_factor)
    if claim.delta is not None and not is_resolved(claim.delta, runs, "limits"):
        return finding
    return dataclasses.replace(finding, looseness=looseness, last_looseness=last_looseness)


def judge_probability(
    claim: Claim,
    probability: Estimator,
    *,
    what: str,
    constant: Estimator,
    plain_high: float,
    is_empty: bool,
) -> Finding:
    """The verdict on a claim with a delta, from splitting's probability of crossing.

    `constant` measures the least multiple of the bound that holds. Its value, and the
    probability's, are NaN where they are unresolved. The rest is as in `Splitting`.
    """

    def advise(estimate: Estimate, delta: float) -> str:
        if math.isnan(estimate.value):
            reason = "Splitting does not resolve it."
        else:
            reason = f"The upper limit is above {delta:g}, but an excess is not sure."
        return f"{reason} More ensembles in deep_tail may refute it, but cannot confirm it."

    splitting = Splitting(plain_high, is_empty)
    finding = give_verdict(
        claim, probability, what=what, advise=advise, confidence=CONFIDENCE, splitting=splitting
    )
    least = constant(CONFIDENCE).value
    return dataclasses.replace(
        finding,
        looseness=None if math.isnan(least) else looseness(1, least),
        refuting_factor=refuting_factor(1, constant),
    )


def judge_known_probability(
    claim: Claim, probability: Estimate, constant: Estimate, *, what: str
) -> Finding:
    """Likewise from a computed probability and multiple, whose limits are those of their error."""
    finding = give_verdict(
        claim,
        lambda confidence: probability,
        what=what,
        advise=lambda estimate, delta: "It cannot be told from delta.",
        confidence=CONFIDENCE,
    )
    return dataclasses.replace(
        finding,
        looseness=looseness(1, constant.value),
        refuting_factor=refuting_factor(1, lambda confidence: constant),
    )


def clopper_pearson(counts: ArrayLike, runs: int, side: float) -> Estimate:
    """Shares of runs, with exact limits. Each misses with a probability of at most `side`."""
    counts = np.asarray(counts, np.float64)
    low = np.where(counts > 0, special.betaincinv(counts, runs - counts + 1, side), 0)
    high = np.where(counts < runs, special.betainccinv(counts + 1, runs - counts, side), 1)
    return Estimate(counts[()] / runs, low[()], high[()])


def _one_for_each_run(sups: ArrayLike) -> np.ndarray:
    sups = as_samples(sups)
    if sups.ndim != 1:
        raise InputError(f"sups must be one number a run, as from result.sup; got {sups.shape}.")
    return sups
