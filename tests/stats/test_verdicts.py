import numpy as np
import pytest

import mcjax
from mcjax.stats import Claim, Estimate, Hypothesis, inconclusive, judge


def measure(confidence):
    """1 and 2, within 0.1 at 99% and within 0.3 at the false-alarm rate."""
    value = np.array([1.0, 2.0])
    reach = 0.1 if confidence < 0.999 else 0.3
    return Estimate(value, value - reach, value + reach)


@pytest.mark.parametrize(
    ("claim", "verdict", "shown"),
    [
        (Claim([1.2, 9]), "holds", 1),
        (Claim(2.05), "inconclusive", 2),
        (Claim([0.8, 9]), "inconclusive", 1),
        (Claim([0.6, 1.8]), "violated", 1),
        (Claim([0.6, 9], trivial=0.5), "violated", 1),
        (Claim([5, 9], trivial=[5, 8]), "vacuous", 2),
        (Claim([5, 9], trivial=6), "holds", 2),
        (Claim(np.inf, trivial=6), "vacuous", 2),
        (Claim(None), "inconclusive", 2),
        (Claim(0.1, hypotheses=[Hypothesis("H", "failed")]), "not applicable", 2),
    ],
)
def test_the_first_verdict_that_fits_is_given_at_the_point_that_decides(claim, verdict, shown):
    finding = judge(claim, measure, what="It", runs=100)
    assert (finding.verdict, finding.value) == (verdict, shown)


def test_a_finding_carries_what_its_claim_rests_on():
    hypotheses = (Hypothesis("smoothness", "declared"), Hypothesis("mixing", "unknown"))
    claim = Claim(0.5, hypotheses=hypotheses, proved=False, source="Theorem 1")
    finding = judge(claim, measure, what="It", runs=100)
    assert (finding.bound, finding.looseness, finding.proved) == (0.5, 0.25, False)
    assert finding.hypotheses == hypotheses
    assert finding.detail == (
        "(Theorem 1) It. The excess is beyond a false-alarm rate of 1e-6. Conditional on: mixing. "
        "Check what was declared: smoothness. The proof of this bound has a gap."
    )
    assert finding.source == "Theorem 1"
    assert finding.caveats == (
        "Conditional on: mixing.",
        "Check what was declared: smoothness.",
        "The proof of this bound has a gap.",
    )
    assert inconclusive(finding, "That", "It is rounded.").detail == (
        "(Theorem 1) That. It is rounded. Conditional on: mixing. "
        "The proof of this bound has a gap."
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Claim([1, 2, 3]), "one for each of the 2"),
        (lambda: Claim(lambda k: 1 / k), "Evaluate it"),
        (lambda: Claim(1, delta=1), "delta must be"),
        (lambda: Claim(1, hypotheses=["smooth"]), "stats.Hypothesis"),
        (lambda: Claim(1, hypotheses=[Hypothesis("smooth", "fails")]), "Did you mean 'failed'"),
    ],
)
def test_a_malformed_claim_is_refused(make, message):
    with pytest.raises(mcjax.InputError, match=message):
        judge(make(), measure, what="It", runs=100)


def test_a_claim_on_each_run_is_not_judged_by_a_quantile():
    with pytest.raises(mcjax.InputError, match="counting the runs"):
        judge(Claim(1e-6, delta=0.05), lambda _: Estimate(0.02, 0.01, 0.03), what="It", runs=100)


def test_an_infinite_bound_is_vacuous():
    finding = judge(Claim(np.inf), lambda _: Estimate(0.02, 0.01, 0.03), what="It", runs=100)
    assert finding.verdict == "vacuous"
