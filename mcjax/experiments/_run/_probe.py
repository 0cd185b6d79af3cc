"""Recognising a batch's job, so that its runs are never mixed with those of another problem.

Equal fingerprints settle it. But an upgrade may trace the same job to other equations, and another
processor may round its numbers differently. So a batch keeps a probe of each job, a few runs for a
few steps, which must then come out the same again. A directory of format version 1 has no probes,
and the first steps of its chunks stand in for them.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from mcjax import engine
from mcjax.engine import DeepTail, Match, Result
from mcjax.experiments._run._job_files import Chunk, JobFiles
from mcjax.experiments._run._manifest import ENSEMBLE_RUNS
from mcjax.experiments._run._task import TailTask, Task
from mcjax.stats import Histogram
from mcjax.studies import Outcome, Summary

_RUNS = 64
_RECORDED = (0, 1, 4, 16, 64)
_MOST_STRAYS = 1e-3  # the share of a histogram's values that rounding may move far


class RerunTooLongError(Exception):
    """Only a rerun could recognise the job, and it would take more run-steps than are allowed."""


class Probe:
    """Compares a job, as it is now, with what a batch has stored of it.

    Args:
        most_run_steps: The longest rerun that a comparison may take.
    """

    def __init__(self, task: Task, files: JobFiles, most_run_steps: float) -> None:
        self._task = task
        self._files = files
        self._most_run_steps = most_run_steps

    def allows_resuming(self) -> bool:
        """Whether new runs of the job may be put beside the stored ones."""
        if self._stored is None:
            return self._reproduces_all(self._files.read_chunks_and_checkpoints())
        columns = self._task.columns.digest
        has_same_columns = self._stored.settings.get("columns", columns) == columns
        return has_same_columns and self._reproduces_result(self._stored)

    def confirms(self, chunks: Sequence[Chunk]) -> bool:
        """Whether the job is still the one that made these chunks."""
        if not all(map(self._has_its_columns, chunks)):
            return False
        if all(map(self._has_made, chunks)):
            return True
        return self._reproduces_all(chunks) if self._stored is None else self.allows_resuming()

    def save_if_missing(self) -> None:
        """Run and store the probe of a job that was recognised."""
        if self._stored is not None:
            return
        cut = self._task.cut
        runs = self._runs()
        steps = min(cut.steps, engine.EARLY_STEPS)
        record = [*(k for k in _RECORDED if k < steps), steps]
        result = self._task.run(runs=runs, steps=steps, record=record)
        result = engine.take_runs(result, np.arange(min(len(runs), _RUNS)))
        result = result.with_settings(columns=self._task.columns.digest)
        self._files.stamped(result).save(self._files.probe_path)

    @functools.cached_property
    def _stored(self) -> Result | None:
        return self._files.read_probe()

    def _runs(self) -> range:
        """A piece, so that XLA compiles nothing more."""
        cut = self._task.cut
        return range(min(cut.piece_runs, cut.runs))

    def _has_its_columns(self, chunk: Chunk) -> bool:
        return self._task.columns.are_those_of(cast(Outcome, chunk))

    def _has_made(self, chunk: Chunk) -> bool:
        return self._task.has_made(chunk)

    def _reproduces_all(self, outcomes: Iterable[Chunk]) -> bool:
        """One outcome speaks for all that share its fingerprint."""
        confirmed = set()
        for outcome in outcomes:
            if not self._has_its_columns(outcome):
                return False
            fingerprint = outcome.settings["fingerprint"]
            needs_a_check = fingerprint not in confirmed or _may_be_permuted(outcome)
            if needs_a_check and not self._reproduces(outcome):
                return False
            confirmed.add(fingerprint)
        return True

    def _reproduces(self, outcome: Chunk) -> bool:
        if isinstance(outcome, Result):
            return self._reproduces_result(outcome)
        match = engine.compare(outcome.settings, self._task.settings)
        if match.differs:
            return False
        return match == Match.SAME or self._reproduces_histograms(cast(Summary, outcome))

    def _reproduces_result(self, result: Result) -> bool:
        return engine.confirm(result, self._task.settings, self._rerun) == Match.SAME

    def _reproduces_histograms(self, stored: Summary) -> bool:
        """A histogram keeps no single run, so all of the chunk's are run again."""
        cut = self._task.cut
        record = engine.early_steps(stored.steps, cut.steps)
        steps = max(record, default=0) or cut.steps
        runs = range(stored.first, stored.first + stored.count)
        self._check_length(runs, steps)
        results = (self._rerun(piece, steps, record) for piece in cut.pieces(runs))
        again = functools.reduce(operator.add, map(Summary.of, results))

        pairs = list(zip(stored.gaps, again.gaps))
        if steps == cut.steps:  # the stored suprema all reach to the horizon
            for name in stored.sups:
                pairs += zip(stored.sups[name], again.sups[name])
        return all(_are_alike(old, new) for old, new in pairs)

    def _rerun(self, runs: range, steps: int, record: list[int]) -> Result:
        self._check_length(runs, steps)
        return self._task.run(runs=runs, steps=steps, record=record)

    def _check_length(self, runs: range, steps: int) -> None:
        if len(runs) * steps > self._most_run_steps:
            raise RerunTooLongError


class TailProbe(Probe):
    """A deep tail's probe is plain runs of its problem, against its envelope."""

    def __init__(self, task: TailTask, files: JobFiles, most_run_steps: float) -> None:
        super().__init__(task.for_first_steps(), files, most_run_steps)
        self._tail_task = task

    def _runs(self) -> range:
        return range(_RUNS)

    def _has_its_columns(self, chunk: Chunk) -> bool:
        return True  # its window and depth were checked as it was read

    def _has_made(self, chunk: Chunk) -> bool:
        return self._tail_task.plain.has_made(chunk)

    def _reproduces(self, outcome: Chunk) -> bool:
        match = engine.compare(outcome.settings, self._tail_task.plain.settings)
        if match.differs:
            return False
        return match == Match.SAME or self._reproduces_counts(cast(DeepTail, outcome))

    def _reproduces_counts(self, stored: DeepTail) -> bool:
        """Rounding may change which runs are split, so only the plain runs are compared."""
        self._check_length(range(len(stored.ensembles) * ENSEMBLE_RUNS), stored.horizon)
        old = stored.passages
        new = self._tail_task.run(stored.ensembles).passages
        _, ours, theirs = np.intersect1d(old.levels, new.levels, return_indices=True)
        strays = np.abs(old.plain_counts[ours] - new.plain_counts[theirs]).max()
        return bool(strays < _MOST_STRAYS * old.plain_runs)


def _may_be_permuted(outcome: Chunk) -> bool:
    """Whether mcjax 0.1.0 may have mixed up its state on resuming, which no fingerprint shows."""
    return isinstance(outcome, Result) and engine.has_renamed_keys(outcome.final)


def _are_alike(one: Histogram, other: Histogram) -> bool:
    """Whether two histograms are equal, but for values that rounding moved to the next bucket."""
    ours = np.repeat(one.buckets, one.counts)
    theirs = np.repeat(other.buckets, other.counts)
    if len(ours) != len(theirs):
        return False
    return bool(np.mean(np.abs(ours - theirs) > 1) < _MOST_STRAYS)
