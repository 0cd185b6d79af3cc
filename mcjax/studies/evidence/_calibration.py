"""The envelope c log(k/delta) rate(k), calibrated on one decade of steps and tested on the next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from mcjax import stats
from mcjax.engine import DeepTail, Result, Rounding
from mcjax.stats import (
    CONFIDENCE,
    Claim,
    Estimate,
    Finding,
    Hypothesis,
    measured,
    runs_to_calibrate,
)
from mcjax.studies.evidence._deep_tails import TailPlan, crossing_by_splitting, with_guarantee
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.framework._subject import Rate

SHAPE = "log(k/delta) shape"

_CALIBRATION = "envelope calibration"  # the names of jobs
_TEST = "envelope test"


@dataclass(frozen=True)
class CalibratedEnvelope:
    """Of plain runs, one half calibrates and the other tests. Splitting has a tail for each."""

    rate: Rate
    delta: float
    hypotheses: Sequence[Hypothesis]

    def shape(self, k: jax.Array) -> jax.Array:
        return jnp.log(k / self.delta) * self.rate.function(k)

    def plan_tails(self, deep: TailPlan, *, runs: int, steps: int) -> None:
        if deep.is_wanted(self.delta, runs // 2):
            deep.add(_CALIBRATION, self.shape, self.delta, steps=steps // 10, after=steps // 100)
            deep.add(_TEST, self.shape, self.delta, steps=steps, after=steps // 10)

    def add_findings(self, draft: Draft, result: Result, tails: Mapping[str, DeepTail]) -> None:
        """Add "envelope_constant" and "envelope", or a note that says why there are none."""
        is_used = result.steps >= result.horizon // 10
        if Rounding.of(result.settings).is_near(result["gap"])[is_used].any():
            draft.notes.append("No envelope was calibrated: the gap nears its rounding error.")
            return
        constant = None
        if _CALIBRATION in tails:
            constant = self._constant_by_splitting(draft, result, tails[_CALIBRATION])
        if constant is None:
            constant = self._constant_of_plain_runs(draft, result)
        if constant is None:
            return
        if not 0 < constant.value < math.inf:
            draft.notes.append(
                f"No envelope was calibrated: its constant would be {constant.value:g}."
            )
            return
        draft.findings["envelope_constant"] = constant
        draft.findings["envelope"] = self._test(result, tails.get(_TEST), constant.value)

    def _constant_of_plain_runs(self, draft: Draft, result: Result) -> Finding | None:
        half = len(result.runs) // 2
        needed = runs_to_calibrate(self.delta)
        if half < needed:
            draft.notes.append(f"Calibrating an envelope takes {2 * needed:,} runs.")
            return None
        sups = result.sup(SHAPE, after=result.horizon // 100, until=result.horizon // 10)
        c = stats.calibrate(sups[:half], self.delta)
        return measured(c, f"An upper 99% limit on {self._c(result)}, from {half:,} plain runs.")

    def _constant_by_splitting(
        self, draft: Draft, result: Result, tail: DeepTail
    ) -> Finding | None:
        """Its value is the top of its interval, which the test on later steps then uses."""
        estimate, low, high = tail.constant(self.delta, confidence=CONFIDENCE)
        if high == math.inf:
            draft.notes.append(
                f"Splitting found no upper limit on the envelope's constant, only that it is at "
                f"least {max(low, 0):.4g}."
            )
            return None
        detail = f"The top of the interval for the least {self._c(result)}, by splitting."
        if not math.isnan(estimate):
            detail += f" The estimate is {estimate:.4g}."
        plain_high = tail.constant(self.delta, splitting=False).high
        return with_guarantee(measured(Estimate(high, low, high), detail), plain_high)

    def _c(self, result: Result) -> str:
        probability = f"{1 - self.delta:g}" if self.delta >= 1e-4 else f"1 - {self.delta:g}"
        return (
            f"c for which {self._formula} holds with probability {probability} at every step from "
            f"{result.horizon // 100 + 1:,} to {result.horizon // 10:,}"
        )

    def _test(self, result: Result, tail: DeepTail | None, c: float) -> Finding:
        middle = result.horizon // 10
        span = f" {self._formula}, c = {c:.4g}, at a step from {middle + 1:,} to {result.horizon:,}"
        source = "mcjax's own fit to earlier steps"
        claim = Claim(1.0, delta=self.delta, hypotheses=self.hypotheses, source=source)
        held_out = result.sup(SHAPE, after=middle)[len(result.runs) // 2 :] / c
        finding = stats.judge_sups(claim, held_out, span=span)
        if tail is not None:
            finding = crossing_by_splitting(claim, tail, finding, span=span, c=c)
        if self.rate.is_expected:
            return finding
        share = Estimate(finding.value, finding.low, finding.high)
        caveat = "No expected_rate claims this shape."
        if finding.plain_high is None:
            return measured(share, f"The share of runs that cross{span}.", caveat)
        found = measured(share, f"The probability, by splitting, that runs cross{span}.", caveat)
        return with_guarantee(found, finding.plain_high)

    @property
    def _formula(self) -> str:
        return f"c*log(k/delta){self.rate.formula}"
