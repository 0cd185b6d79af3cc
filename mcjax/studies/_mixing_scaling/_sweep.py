"""One subject at each of several mixing times: its jobs, and the exponents that they give."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mcjax import methods, stats
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process
from mcjax.engine import DeepTail, Result, Rounding, widened
from mcjax.stats import (
    CONFIDENCE,
    UNRESOLVED,
    Estimate,
    Finding,
    interpolate,
    measured,
    resample,
    slope,
)
from mcjax.studies.evidence._deep_tails import (
    SplittingChoice,
    TailPlan,
    prefers_splitting,
    with_guarantee,
)
from mcjax.studies.evidence._exact_mean import ExactMean, FindRecursion, exact_finding
from mcjax.studies.evidence._gaps import Gaps, ratio_errors
from mcjax.studies.evidence._sampled_mean import MeanGap, known_of_gap
from mcjax.studies.jobs._plain import Job
from mcjax.studies.jobs._tail import TailJob

_RATE = "rate"
_WINDOWS = {"": slice(None), "_last": slice(-2, None)}  # of the times, by a finding's suffix


class Stage(NamedTuple):
    """What is run at one mixing time. `name` is that of its plain job."""

    name: str
    t: float
    k0: float
    steps: int
    subject: Problem | Process
    method: Method | None
    find_recursion: FindRecursion | None

    @property
    def tail_name(self) -> str:
        return f"tail at {self.name}"


class Sweep:
    """Measures (k + k0) gap_k at each stage: its last mean, and the quantile of its largest."""

    def __init__(
        self, stages: Sequence[Stage], *, runs: int, delta: float, splitting: SplittingChoice
    ) -> None:
        self.stages = stages
        self.ts = np.array([stage.t for stage in stages])
        self.jobs: dict[str, Job | TailJob] = {}
        self._delta = delta
        self._runs = runs
        self._deep = [TailPlan(stage.subject, stage.method, splitting) for stage in stages]
        for stage, deep in zip(stages, self._deep):
            rate = methods.decay(stage.k0, 1)
            job = Job(
                stage.subject,
                stage.method,
                runs=runs,
                steps=stage.steps,
                record=[0, stage.steps],
                envelopes={_RATE: rate},
            )
            if deep.is_wanted(delta, job.runs):
                deep.add(stage.tail_name, rate, delta, steps=stage.steps, after=0)
            self.jobs |= {stage.name: job, **deep.jobs}

    def plain(self, results: Mapping[str, Any]) -> list[Result]:
        return [results[stage.name] for stage in self.stages]

    def means(self, results: Mapping[str, Any]) -> Estimate:
        return self._mean_gap(results).estimate()

    @cached_property
    def exact_means(self) -> Estimate | None:
        """The exact values of `means`, if they are known at every stage."""
        means = []
        for stage in self.stages:
            try:
                exact = ExactMean.of(
                    stage.find_recursion, stage.method, stage.steps, runs=self._runs
                )
            except InputError:
                return None
            if exact is None:
                return None
            means.append(np.multiply(exact.at(stage.steps), stage.steps + stage.k0))
        return Estimate(*np.transpose(means))

    def quantiles(self, results: Mapping[str, Any], confidence: float = CONFIDENCE) -> Estimate:
        """At each stage, with intervals that all hold at once. An unresolved value is NaN."""
        sups = self._sups(results)
        plain = stats.quantiles(sups, 1 - self._delta, confidence=confidence)
        errors = [ratio_errors(Gaps.of(each), _RATE, 0).max() for each in self.plain(results)]
        plain = widened(plain, np.array(errors))
        plain = stats.hide_unresolved(plain, self._delta, len(sups), "precise")
        if not (tails := self._tails(results)):
            return plain
        each = stats.confidence_of_each(len(tails), confidence)
        split = Estimate(*np.transpose([t.constant(self._delta, confidence=each) for t in tails]))
        return Estimate(*np.where(prefers_splitting(plain, split), split, plain))

    def exponents(self, results: Mapping[str, Any], whose: str) -> dict[str, Finding]:
        """The exponents' findings. `whose` stands before "mean" and "quantile" in their details."""
        estimates = self._resampled_exponents(results)
        quantiles = self.quantiles(results)
        if self._mean_gap(results).tail.refusal:
            estimates |= {("mean", suffix): UNRESOLVED for suffix in _WINDOWS}
        is_rounded = self._is_rounded(results)
        if is_rounded:
            estimates = dict.fromkeys(estimates, UNRESOLVED)
        is_split = self.is_split(results) and not is_rounded
        for suffix, window in _WINDOWS.items():
            band = Estimate(*(np.asarray(part)[window] for part in quantiles))
            if not np.isfinite(band).all():  # resampling sees nothing beyond the largest run
                estimates["quantile", suffix] = UNRESOLVED
            elif is_split:
                estimates["quantile", suffix] = stats.exponent_within(self.ts[window], band)

        meanings = {
            "mean": "last mean gap",
            "quantile": f"uniform quantile at delta = {self._delta:g}",
        }
        findings = {}
        for (statistic, suffix), estimate in estimates.items():
            span = f"from t = {self.ts[_WINDOWS[suffix]][0]:g} to {self.ts[-1]:g}"
            detail = f"The exponent of t in {whose} {meanings[statistic]}, {span}."
            finding = measured(estimate, detail)
            if statistic == "mean" and self.exact_means is not None:
                band = Estimate(*(part[_WINDOWS[suffix]] for part in self.exact_means))
                exact = stats.exponent_within(self.ts[_WINDOWS[suffix]], band)
                finding = exact_finding(exact, estimate, detail)
            if is_split and statistic == "quantile":
                finding = with_guarantee(finding, np.inf)
            findings[f"{statistic}_exponent{suffix}"] = finding
        return findings

    def is_split(self, results: Mapping[str, Any]) -> bool:
        return bool(self._tails(results))

    def is_set_by_start(self, results: Mapping[str, Any]) -> bool:
        starts = [stage.k0 * results[stage.name]["gap"][:, 0].mean() for stage in self.stages]
        quantiles = interpolate(np.sort(self._sups(results), 0), np.array(1 - self._delta))
        return bool(np.any(2 * np.array(starts) > quantiles))

    def notes(self, results: Mapping[str, Any]) -> list[str]:
        """The notes of splitting, and why a mean or a quantile is unresolved."""
        notes = [note for deep in self._deep for note in deep.notes(results)]
        tail = self._mean_gap(results).tail
        if self.exact_means is None and tail.refusal:
            notes.append(f"The gap has a heavy tail, and its mean gets no exponent. {tail.refusal}")
        if self.exact_means is None and tail.caution:
            notes.append(tail.caution)
        if self._tails(results):
            return notes
        quantiles = self.quantiles(results)
        # More runs do not help a quantile that rounding hides, or that diverged runs make infinite.
        has_no_limit = np.isinf(quantiles.high) & np.isfinite(quantiles.value)
        is_precise = stats.is_resolved(self._delta, len(self._sups(results)), "precise")
        if not is_precise or (has_no_limit.any() and not self._is_rounded(results)):
            notes.append(
                f"The quantile needs more runs: take about {40 / self._delta:,.0f}, "
                "or splitting=True."
            )
        return notes

    def _last_gaps(self, results: Mapping[str, Any]) -> np.ndarray:
        """Each run's last gap times k + k0, as (runs, times)."""
        pairs = zip(self.plain(results), self.stages)
        return np.stack([r["gap"][:, -1] * (r.horizon + stage.k0) for r, stage in pairs], 1)

    def _mean_gap(self, results: Mapping[str, Any]) -> MeanGap:
        known = max(known_of_gap(each.subject, each.method, each.steps) for each in self.stages)
        pairs = zip(self.plain(results), self.stages)
        errors = [Rounding.of(r.settings).gap * (r.horizon + stage.k0) for r, stage in pairs]
        return MeanGap.of_gaps(self._last_gaps(results), known, np.array(errors))

    def _is_rounded(self, results: Mapping[str, Any]) -> bool:
        """Whether the last gaps of a stage are near their rounding error."""
        return any(Rounding.of(result.settings).is_reached for result in self.plain(results))

    def _sups(self, results: Mapping[str, Any]) -> np.ndarray:
        return np.stack([result.sup(_RATE) for result in self.plain(results)], 1)

    def _tails(self, results: Mapping[str, Any]) -> list[DeepTail]:
        """One for each stage, or none while a batch lacks any."""
        tails = [tail for deep in self._deep for tail in deep.found_in(results).values()]
        return tails if len(tails) == len(self.stages) else []

    def _resampled_exponents(self, results: Mapping[str, Any]) -> dict[tuple[str, str], Estimate]:
        """From the plain runs, by statistic and suffix."""
        last_gaps = self._last_gaps(results)
        sups = self._sups(results)
        fits = [(statistic, suffix) for statistic in ("mean", "quantile") for suffix in _WINDOWS]

        def exponents(rows: np.ndarray) -> list[float]:
            logs = {
                "mean": np.log(last_gaps[rows].mean(axis=0)),
                "quantile": np.log(interpolate(np.sort(sups[rows], 0), np.array(1 - self._delta))),
            }
            return [
                slope(np.log(self.ts[_WINDOWS[suffix]]), logs[statistic][_WINDOWS[suffix]])
                for statistic, suffix in fits
            ]

        return dict(zip(fits, map(Estimate, *resample(exponents, len(sups))(CONFIDENCE))))
