"""Computing the chunks of one job, with checkpoints on the way."""

import time
from contextlib import nullcontext
from typing import Protocol

from mcjax import backends
from mcjax.engine import Result, results_on_devices
from mcjax.experiments._run._job_files import JobFiles
from mcjax.experiments._run._manifest import ensembles_of
from mcjax.experiments._run._task import TailTask, Task
from mcjax.studies import Summary

_RUN_STEPS_PER_SECOND = 10**8  # a first guess, which suits a small step
_MOST_GROWTH = 100  # from one stretch to the next
_OVERHEAD_SECONDS = 5  # a shorter call is mostly overhead, which fewer steps would not reduce
_MOST_DEVICE_BYTES = 2**30  # of a piece; a device holds a few copies while they are joined


class Worker(Protocol):
    def finish(self, chunk: int) -> bool:
        """Compute and store what is missing of a chunk. False if nothing was."""
        ...


class TailWorker:
    """Computes a deep tail's chunks, each in one go."""

    def __init__(self, task: TailTask, files: JobFiles) -> None:
        self._task = task
        self._files = files

    def finish(self, chunk: int) -> bool:
        was_missing = self._files.read_tail(chunk) is None
        if was_missing:
            tail = self._task.run(ensembles_of(self._files.cut.chunks[chunk]))
            self._files.stamped_tail(tail).save(self._files.chunk_path(chunk))
        self._files.remove_temporary_files(chunk)
        return was_missing


class RunWorker:
    """Completes chunks of plain runs from wherever they stand.

    Runs advance in stretches of steps, after which they can be saved. The clock sizes the
    stretches; where they end has no effect on any number.

    Args:
        checkpoint_seconds: About how much work a kill may cost.
    """

    def __init__(self, task: Task, files: JobFiles, checkpoint_seconds: float) -> None:
        self._task = task
        self._files = files
        self._checkpoint_seconds = checkpoint_seconds
        steps_per_second = _RUN_STEPS_PER_SECOND // min(task.cut.piece_runs, task.cut.runs)
        self._stretch_steps = max(steps_per_second * min(checkpoint_seconds, 1), 1)

    def finish(self, chunk: int) -> bool:
        if self._files.keeps_summaries:
            was_missing = self._finish_summary(chunk)
        else:
            was_missing = self._finish_result(chunk)
        self._files.remove_temporary_files(chunk)
        return was_missing

    def _finish_result(self, chunk: int) -> bool:
        if self._files.read_result(chunk) is not None:
            return False
        result = self._simulate(chunk, self._task.cut.chunks[chunk])
        result.save(self._files.chunk_path(chunk))
        return True

    def _finish_summary(self, chunk: int) -> bool:
        summary = self._files.read_summary(chunk)
        done = 0 if summary is None else summary.count
        missing = self._task.cut.chunks[chunk][done:]
        for piece in self._task.cut.pieces(missing):
            added = self._summarise(chunk, piece)
            summary = added if summary is None else summary + added
            summary.save(self._files.chunk_path(chunk))
        return len(missing) > 0

    def _summarise(self, chunk: int, runs: range) -> Summary:
        """Runs on an accelerator stay there, or it would wait for the host to count them."""
        fits_on_a_device = len(runs) * self._task.bytes_per_run <= _MOST_DEVICE_BYTES
        stays = fits_on_a_device and not backends.on_cpu()
        with results_on_devices() if stays else nullcontext():
            return Summary.of(self._simulate(chunk, runs))

    def _simulate(self, chunk: int, runs: range) -> Result:
        """Take some runs of a chunk to the horizon, from their checkpoint if they have one."""
        result = self._files.read_checkpoint(chunk, runs)
        last_saved = time.perf_counter()
        while True:
            result = self._advance(runs, result)
            if result.horizon == self._task.cut.steps:
                return result
            if time.perf_counter() - last_saved > self._checkpoint_seconds / 2:
                result.save(self._files.checkpoint_path(chunk))
                last_saved = time.perf_counter()

    def _advance(self, runs: range, earlier: Result | None) -> Result:
        """The runs, one stretch further on."""
        start = 0 if earlier is None else earlier.horizon
        stop = min(start + int(self._stretch_steps), self._task.cut.steps)
        record = self._task.columns.steps_until(stop)
        began = time.perf_counter()
        result = self._task.run(runs=runs, steps=stop, record=record, resume=earlier, progress=None)
        self._resize_stretch(steps=stop - start, seconds=time.perf_counter() - began)
        return self._files.stamped(result)

    def _resize_stretch(self, steps: int, seconds: float) -> None:
        """Aim the next stretch at the time between checkpoints, given what the last one took."""
        wanted = steps / seconds * self._checkpoint_seconds
        longest = _MOST_GROWTH * self._stretch_steps
        may_shrink = seconds > _OVERHEAD_SECONDS
        shortest = self._stretch_steps / 2 if may_shrink else self._stretch_steps
        self._stretch_steps = max(min(wanted, longest), shortest, 1)
