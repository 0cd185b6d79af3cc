"""Threads that work in short stretches, so that Ctrl-C and the progress bar stay live."""

import collections
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager

from mcjax._util.jax_helpers import in_this_setting
from mcjax._util.progress import is_watched, progress_bar

_STRETCH_SECONDS = 0.2
_QUIET_SECONDS = 2.0


class _Stopped(Exception):
    pass


class Workers:
    """Runs tasks on threads. `total` is the work to do, in run-steps."""

    def __init__(
        self, threads: int, total: int, progress: bool | None, label: str = "Simulating"
    ) -> None:
        self._label = label
        self._threads = threads
        self._total = total
        self._shows_progress = is_watched() if progress is None else progress
        self._stop = threading.Event()
        self._lock = threading.Lock()
        self._done = 0
        self._stride = 1

    def stretches(self, start: int, stop: int, runs: int) -> Iterator[int]:
        """Cut the steps from `start` to `stop` into pieces that each take a moment.

        Yields the step at which each piece ends.
        """
        while start < stop:
            self._check()
            length = min(self._stride, stop - start)
            began = time.perf_counter()
            yield start + length
            fitting = int(length * _STRETCH_SECONDS / (time.perf_counter() - began + 1e-9))
            with self._lock:
                self._stride = max(1, min(fitting, max(self._stride, 8 * length)))
                self._done += length * runs
            start += length

    def count(self, run_steps: int) -> None:
        """Take note of work that was done in one piece."""
        self._check()
        with self._lock:
            self._done += run_steps

    def _check(self) -> None:
        if self._stop.is_set():
            raise _Stopped

    def run(self, task: Callable[[int], None], items: Iterable[int]) -> None:
        @in_this_setting
        def work(item: int) -> None:
            self._check()
            task(item)

        with ThreadPoolExecutor(self._threads) as pool, ExitStack() as stack:
            try:
                pending = {pool.submit(work, item) for item in items}
                show = None
                began = time.perf_counter()
                while pending:
                    done, pending = wait(pending, 0.1, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    if self._shows_progress and time.perf_counter() - began > _QUIET_SECONDS:
                        show = show or stack.enter_context(progress_bar(self._label, self._total))
                        show(self._done)
            finally:
                self._stop.set()


@contextmanager
def in_background(most_waiting: int) -> Iterator[Callable[[Callable[[], None]], None]]:
    """Give a function that queues tasks for one thread, which has done them all at the end.

    It waits while more than `most_waiting` tasks do, and raises what an earlier task has raised.
    With 0 there is no thread, and each task is done at once.
    """
    waiting: collections.deque[Future[None]] = collections.deque()

    def queue(task: Callable[[], None]) -> None:
        if not most_waiting:
            return task()
        waiting.append(thread.submit(in_this_setting(task)))
        while waiting and (waiting[0].done() or len(waiting) > most_waiting):
            waiting.popleft().result()

    with ThreadPoolExecutor(1) as thread:
        yield queue
        for future in waiting:
            future.result()
