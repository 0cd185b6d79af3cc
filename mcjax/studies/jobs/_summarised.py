"""Plain runs that are reduced to histograms as they are computed, as a job."""

import functools
import operator
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import jax
import numpy as np

from mcjax import backends, engine
from mcjax.stats import Histogram
from mcjax.studies.evidence._summary import Summary
from mcjax.studies.jobs._contract import Checkpoints, Extent, Options, TracedJob
from mcjax.studies.jobs._plain import Job, PlainRuns

_COPIES_ON_A_DEVICE = 8  # of a range's result, while its batches are joined and counted
_RERUN_BYTES = 2**28
_MOST_MOVED = 1e-3  # the share of a histogram's values that rounding may move far
_BUCKETS_TO_ZERO = 30 * 128  # from the median down to 1e-9 of it
_HISTOGRAM_BUCKETS = 4000
_BUCKET_BYTES = 8


class SummarisedRuns(TracedJob[Summary]):
    """Neither its outcome nor the number of its files grows with the runs."""

    kind = "summary"
    most_chunks = 64
    has_checkpoints = True

    def __init__(self, job: Job, key: jax.Array, options: Options) -> None:
        self._plain = PlainRuns(job, key, options)
        super().__init__(self._plain.simulation, self._plain.extent, options)

    def run(self, runs: range, checkpoints: Checkpoints | None = None) -> Summary:
        """A batch hands over pieces that fit in memory; a whole chunk is run only to compare."""
        size = len(runs) if checkpoints else max(_RERUN_BYTES // self.bytes_per_run, 1)
        pieces = (runs[first : first + size] for first in range(0, len(runs), size))
        return self.merge([self._summary(piece, checkpoints) for piece in pieces])

    def _summary(self, runs: range, checkpoints: Checkpoints | None) -> Summary:
        """Runs on an accelerator stay there, or it would wait for the host to count them."""
        size = _COPIES_ON_A_DEVICE * len(runs) * self.bytes_per_run
        stays = not backends.on_cpu() and size <= backends.free_bytes()
        with engine.results_on_devices() if stays else nullcontext():
            return Summary.of(self._plain.run(runs, checkpoints))

    @staticmethod
    def merge(outcomes: Sequence[Summary]) -> Summary:
        return functools.reduce(operator.add, outcomes)

    @staticmethod
    def load(path: Path) -> Summary:
        return Summary.load(path)

    @staticmethod
    def extent_of(outcome: Summary) -> Extent:
        return Extent(range(outcome.first, outcome.first + outcome.count), outcome.edges[-1], {})

    def probe_job(self) -> PlainRuns:
        return self._plain

    def has_columns_of(self, outcome: Summary) -> bool:
        has_its_envelopes = sorted(outcome.sups) == sorted(self.simulation.envelopes)
        return has_its_envelopes and outcome.steps.tolist() == self._plain.record

    @staticmethod
    def agree(one: Summary, other: Summary) -> bool:
        pairs = list(zip(one.gaps, other.gaps))
        for name in one.sups:
            pairs += zip(one.sups[name], other.sups[name])
        return all(_are_alike(*pair) for pair in pairs)

    def warnings(self) -> list[str]:
        return self._plain.warnings()

    @property
    def bytes_per_run(self) -> int:
        return self._plain.bytes_per_run

    def stored_bytes(self, runs: int) -> float:
        histograms = len(self._plain.record) * (1 + len(self.simulation.envelopes))
        return histograms * min(runs, _HISTOGRAM_BUCKETS) * _BUCKET_BYTES


def _are_alike(one: Histogram, other: Histogram) -> bool:
    """Whether two histograms are equal, but for values that rounding moved to the next bucket."""
    ours = np.repeat(one.buckets, one.counts)
    theirs = np.repeat(other.buckets, other.counts)
    if len(ours) != len(theirs):
        return False
    # A gap that cancels to 0 on one processor leaves any tiny remainder on another.
    zero = np.median(ours) - _BUCKETS_TO_ZERO
    moves = np.maximum(ours, zero) - np.maximum(theirs, zero)
    return bool(np.mean(np.abs(moves) > 1) < _MOST_MOVED)
